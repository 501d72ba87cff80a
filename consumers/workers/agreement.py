"""The kind of device and the backend that all workers of a group use."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.distributed as dist
from pydantic import BaseModel

from eddywatch.consumers.engine.devices import failure_of_gpu, gpu_fault, refusal_of_cuda


class Capabilities(BaseModel, frozen=True):
    """One worker's capabilities: the device that it was asked to use, and what it can use."""

    device: str
    """Its --device."""

    why_not_gpu: str | None = None
    has_nccl: bool = False

    @classmethod
    def of(cls, device: str, local_rank: int, local_followers: int) -> Self:
        """Takes this worker's GPU, if it may and its machine has any, and tries it."""
        if device == "cpu":
            return cls(device=device, why_not_gpu="--device is cpu")
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        try:
            if gpus:
                torch.cuda.set_device(local_rank % gpus)
        except RuntimeError as error:
            return cls(device=device, why_not_gpu=failure_of_gpu(error))
        has_nccl = local_followers <= gpus and dist.is_nccl_available()  # none may share a GPU
        return cls(device=device, why_not_gpu=gpu_fault(), has_nccl=has_nccl)


class Agreement(NamedTuple):
    """The followers' backend, and the reason if all workers must use the CPU."""

    backend: str
    why_not_gpu: str | None = None


def agree(workers: Sequence[Capabilities]) -> Agreement:
    """What all can use, from each rank's capabilities. Workers that differed would hang.

    If one cannot use a GPU, none does, and if any was told to, all raise the same error.
    """
    for rank, worker in enumerate(workers):
        if worker.why_not_gpu:
            cause = f"on worker {rank}, {worker.why_not_gpu}"
            if any(each.device == "cuda" for each in workers):
                raise refusal_of_cuda(cause)
            return Agreement("gloo", cause)
    return Agreement("cpu:gloo,cuda:nccl" if all(each.has_nccl for each in workers) else "gloo")
