"""Workers on unlike machines choose one kind of device and one backend."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
import torch
import torch.distributed as dist

from eddywatch.consumers.engine import devices
from eddywatch.consumers.workers import agreement
from eddywatch.consumers.workers.agreement import Capabilities, agree
from eddywatch.consumers.workers.joining import joined
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import SECOND_US

OWN, SHARED = Capabilities(device="auto", has_nccl=True), Capabilities(device="auto")
NONE = Capabilities(device="auto", why_not_gpu="torch finds no CUDA GPU")


@pytest.mark.parametrize(
    ("offers", "agreed"),
    [
        ([OWN, OWN], ("cpu:gloo,cuda:nccl", None)),
        ([OWN, SHARED, SHARED], ("gloo", None)),
        ([OWN, NONE], ("gloo", "on worker 1, torch finds no CUDA GPU")),
        ([Capabilities.of("cpu", 0, 1), OWN], ("gloo", "on worker 0, --device is cpu")),
    ],
)
def test_all_do_what_the_least_can(offers, agreed):
    assert agree(offers) == agreed


def test_each_worker_tries_the_gpu_that_it_will_use(monkeypatch):
    taken = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    monkeypatch.setattr(dist, "is_nccl_available", lambda: True)
    monkeypatch.setattr(agreement, "gpu_fault", lambda: "it is old" if taken[-1] else None)
    assert Capabilities.of("auto", local_rank=0, local_followers=2) == OWN
    assert Capabilities.of("auto", local_rank=2, local_followers=3) == SHARED
    assert Capabilities.of("auto", local_rank=1, local_followers=2).why_not_gpu == "it is old"


def join(store, rank, name):
    """Worker 0's machine has a sound GPU, and worker 1's has none."""
    with pytest.MonkeyPatch.context() as patch:
        variables = {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        for variable, value in (variables | {"GLOO_SOCKET_IFNAME": "lo"}).items():
            patch.setenv(variable, str(value))
        patch.setattr(
            Capabilities, "of", lambda *_: [OWN, NONE][rank].model_copy(update={"device": name})
        )
        patch.setattr(devices, "gpu_fault", lambda: [OWN, NONE][rank].why_not_gpu)
        try:
            with joined(store.as_uri(), name, 90 * SECOND_US) as comm:
                if rank:
                    comm.serve()
                return devices.device_of(name).type, dist.get_backend()
        except EddywatchError as error:
            return str(error)


def test_a_real_group_agrees_or_refuses_as_one(tmp_path):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:

        def outcomes(*names):
            other = pool.submit(join, store := tmp_path / names[0], 1, names[1])
            return [join(store, 0, names[0]), other.result()]

        assert outcomes("auto", "auto") == [("cpu", "gloo")] * 2
        refusal = "--device is cuda, but on worker 1, torch finds no CUDA GPU. Use auto or cpu."
        assert outcomes("cuda", "auto") == [refusal] * 2
