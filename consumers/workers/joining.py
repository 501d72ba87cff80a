"""Several workers: joining their group, under torchrun or under `--workers`."""

import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import PrefixStore, Store  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from eddywatch.consumers.engine.devices import ruling_out_gpu
from eddywatch.consumers.workers import torchrun
from eddywatch.consumers.workers.agreement import Capabilities, agree
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.errors import EddywatchError, WorkerLost


@contextmanager
def joined_under_torchrun(device: str, timeout_us: int) -> Iterator[Communicator | None]:
    """None for a worker that is alone."""
    if os.environ["WORLD_SIZE"] == "1":
        yield None
        return
    if not os.environ.get("GLOO_SOCKET_IFNAME"):
        os.environ["GLOO_SOCKET_IFNAME"] = torchrun.interface()
    with joined("env://", device, timeout_us) as comm:
        yield comm


@contextmanager
def joined_on_this_machine(store: Path, device: str, timeout_us: int) -> Iterator[Communicator]:
    os.environ.update(GLOO_SOCKET_IFNAME=torchrun.LOOPBACK, NCCL_SOCKET_IFNAME=torchrun.LOOPBACK)
    # The leader's arrivals take one core. It uses more only to train, while the others wait.
    if int(os.environ["RANK"]) and "OMP_NUM_THREADS" not in os.environ:
        followers = int(os.environ["WORLD_SIZE"]) - 1
        torch.set_num_threads(max((torch.get_num_threads() - 1) // followers, 1))
    with joined(f"file://{store}", device, timeout_us) as comm:
        yield comm


@contextmanager
def joined(meeting_place: str, device: str, timeout_us: int) -> Iterator[Communicator]:
    """As the worker that torchrun's variables describe. Leaving, the leader dismisses the rest.

    Inside, `device_of` gives every worker the same kind of device.
    """
    rank, size, local_rank, local_size = (
        int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    )
    own = Capabilities.of(device, local_rank, local_size - (rank == local_rank))
    timeout = timedelta(microseconds=timeout_us)
    try:
        store, _, _ = next(rendezvous(meeting_place, rank, size, timeout=timeout))
        store.set_timeout(timeout)
        store = _unused_part(store, rank, size, timeout)
        agreed = agree(_exchanged(own, store, rank, size))
        with _threads_that_do_not_preempt():
            dist.init_process_group("gloo", None, timeout, size, rank, store)
            peers = _among_followers(size, agreed.backend, timeout)
    except (RuntimeError, TimeoutError) as error:
        cause = str(error).partition("\n")[0]
        raise WorkerLost(f"Worker {rank} could not join the others: {cause}") from error
    comm, farewell = Communicator(peers=peers), None
    try:
        with ruling_out_gpu(agreed.why_not_gpu):
            yield comm
    except Exception as error:
        farewell = error if isinstance(error, EddywatchError) else WorkerLost("Worker 0 failed.")
        raise
    finally:
        if not rank:
            with suppress(WorkerLost):
                comm.dismiss(farewell)
        dist.destroy_process_group()


def _among_followers(size: int, backend: str, timeout: timedelta) -> Communicator | None:
    """For a follower that is one of several. The leader must call it too."""
    group = dist.new_group(range(1, size), timeout, backend) if size > 2 else None
    return Communicator(group) if isinstance(group, dist.ProcessGroup) else None


def _unused_part(store: Store, rank: int, size: int, timeout: timedelta) -> Store:
    """torchrun's store may outlive a group, with the dead workers' addresses in it, and its restart
    counts differ between machines. So all agree on a prefix that has a random word from each."""
    words, prefixes = (
        [f"eddywatch/{kind}/{n}" for n in range(size)] for kind in ("word", "prefix")
    )
    store.set(words[rank], secrets.token_hex(8))
    deadline_s = time.monotonic() + timeout.total_seconds()
    while time.monotonic() < deadline_s:
        prefix = sha256(b"".join(map(store.get, words))).hexdigest()
        store.set(prefixes[rank], prefix)
        if store.check(prefixes) and {*map(store.get, prefixes)} == {prefix.encode()}:
            return PrefixStore(prefix, store)
        time.sleep(0.05)
    raise TimeoutError("not all of them came within --worker-timeout")


def _exchanged(own: Capabilities, store: Store, rank: int, size: int) -> list[Capabilities]:
    """Every worker's capabilities. Worker 0 waits until all have read them: the store may be
    its own, and it ends if they are refused."""
    store.set(f"capabilities/{rank}", own.model_dump_json())
    workers = [
        Capabilities.model_validate_json(store.get(f"capabilities/{n}")) for n in range(size)
    ]
    store.set(f"read/{rank}", "")
    if not rank:
        store.wait([f"read/{n}" for n in range(size)])
    return workers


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
