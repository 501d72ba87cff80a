"""Several workers, under torchrun: joining their group, and starting them on this machine."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import torch
import torch.distributed as dist

from eddywatch.consumers.setup import device_of
from eddywatch.consumers.tuning import tune_process
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.group import ALONE, Group
from eddywatch.stream.sharded.group import TorchGroup, WorkerLost

Work: TypeAlias = Callable[[Group], None]
"""What each worker runs. It must pickle."""

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

logger = logging.getLogger(__name__)


def run_workers(work: Work, count: int, device: str, timeout_us: int, restarts: int) -> None:
    """In the group that torchrun has started, or else in `count` workers on this machine."""
    if dist.is_torchelastic_launched():
        if count > 1:
            raise EddywatchError("Under torchrun, its --nproc-per-node takes --workers' place.")
        with joined("env://", device, timeout_us) as group:
            work(group)
    elif count == 1:
        work(ALONE)
    else:
        _launch(work, count, device, timeout_us, restarts)


@contextmanager
def joined(meeting_place: str, device: str, timeout_us: int) -> Iterator[TorchGroup]:
    """As the worker that torchrun's variables describe. Leaving, the leader dismisses the rest."""
    rank, size, local_rank, local_size = (
        int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    )
    backend = "gloo"
    if device_of(device).type == "cuda":
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
        if local_size <= torch.cuda.device_count():  # NCCL lets no two workers share a GPU
            backend = "cpu:gloo,cuda:nccl"
    with _threads_that_do_not_preempt():
        timeout = timedelta(microseconds=timeout_us)
        dist.init_process_group(backend, meeting_place, timeout, size, rank)
    group = TorchGroup()
    try:
        yield group
    finally:
        if not rank:
            with suppress(WorkerLost):
                group.dismiss()
        dist.destroy_process_group()


@contextmanager
def all_or_none(group: Group) -> Iterator[None]:
    """An error that one worker meets in here, all of them raise. So none waits for it in vain."""
    error = None
    try:
        yield
    except EddywatchError as own:
        error = own
    for each in filter(None, group.all(error)):
        raise each


def _launch(work: Work, count: int, device: str, timeout_us: int, restarts: int) -> None:
    """torchrun's own agent. Its usual store listens on every address, so they meet in a folder."""
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    os.environ.setdefault("OMP_NUM_THREADS", str(max(torch.get_num_threads() // count, 1)))
    os.environ.update(GLOO_SOCKET_IFNAME=_LOOPBACK, NCCL_SOCKET_IFNAME=_LOOPBACK)
    os.environ.update(TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    with TemporaryDirectory(prefix="eddywatch-workers-") as folder:
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=count,
            run_id="eddywatch",
            logs_specs=DefaultLogsSpecs(folder),
            rdzv_backend="c10d",
            rdzv_endpoint=f"{folder}/agent",
            rdzv_configs={"store_type": "file"},
            local_addr="127.0.0.1",
            max_restarts=restarts,
        )
        try:
            errors = elastic_launch(config, _work)(work, Path(folder), device, timeout_us)
        except SignalException:  # it has passed the signal on, and waited for them
            return
        except ChildFailedError as failed:
            rank, failure = failed.get_first_failure()
            raise EddywatchError(
                f"Worker {rank} ended with status {failure.exitcode}, after {restarts} restarts."
            ) from failed
    for _, error in sorted(errors.items()):
        if error:
            raise error


def _work(work: Work, folder: Path, device: str, timeout_us: int) -> Exception | None:
    """An error that a restart would not cure is returned, since the agent restarts on any exit."""
    tune_process()
    meeting_place = (folder / os.environ["TORCHELASTIC_RESTART_COUNT"]).as_uri()
    try:
        with joined(meeting_place, device, timeout_us) as group:
            work(group)
    except WorkerLost as error:
        logger.error("%s", error)
        sys.exit(1)
    except (EddywatchError, OSError) as error:
        return error
    return None


@contextmanager
def _threads_that_do_not_preempt() -> Iterator[None]:
    """gloo's network thread spins on a lock. If it has just preempted the holder, that is a whole
    time slice for each message. Threads started in here inherit the batch policy."""
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
