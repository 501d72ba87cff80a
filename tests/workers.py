"""Groups of workers that the test's own process leads. The others' processes serve every test."""

import gc
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import get_context

import pytest
import torch

from eddywatch.consumers.engine.sharded import ShardedRunner
from eddywatch.consumers.workers.joining import joined
from eddywatch.models.scored_window import ScoredWindow
from eddywatch.stream.distributed.procedures import remote
from eddywatch.stream.distributed.resharding import reshard
from eddywatch.stream.distributed.shards import shards_of
from eddywatch.stream.errors import WorkerLost
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import SECOND_US

MOST_WORKERS = 4


class Worker:
    """Does for a runner what the service would: saves its state, and brings it back."""

    def __init__(self, comm):
        self.comm, self.runner = comm, ShardedRunner(comm, "cpu")
        comm.expose(self)

    def save(self):
        return self.comm.call_followers(self._save)

    def load(self, saved):
        """Gives the leader's runner's state."""
        self.comm.call_followers(self._load, saved)
        return {}

    @remote("test.scored_windows")
    def scored_windows(self) -> int:
        """How many are in this worker's memory."""
        (scorer,) = self.runner._scorers.values()
        scored = (each for each in gc.get_objects() if type(each) is ScoredWindow)
        return sum(each.ensemble is scorer.ensemble for each in scored)

    @remote("test.save")
    def _save(self) -> bytes:
        return pack(self.runner.state())

    @remote("test.load")
    def _load(self, saved: list[bytes]) -> None:
        own = shards_of(self.comm.rank - 1, self.comm.size - 1)
        self.runner.saved = reshard([unpack(each) for each in saved], own)


@contextmanager
def _joined(store, rank, size):
    threads = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        for name, value in ("RANK", rank), ("WORLD_SIZE", size):
            patch.setenv(name, str(value))
            patch.setenv(f"LOCAL_{name}", str(value))
        torch.set_num_threads(1)
        try:
            with joined(store.as_uri(), "cpu", 90 * SECOND_US) as comm:
                yield Worker(comm)
        finally:
            torch.set_num_threads(threads)


def _follow(store, rank, size):
    with _joined(store, rank, size) as worker:
        worker.comm.serve()


@pytest.fixture(scope="session")
def group_of(tmp_path_factory):
    """`with group_of(3) as leader: ...`. A single process has no leader."""

    @contextmanager
    def group_of(size):
        if size == 1:
            yield None
            return
        store = tmp_path_factory.mktemp("group") / "store"
        others = [pool.submit(_follow, store, rank, size) for rank in range(1, size)]
        try:
            with _joined(store, 0, size) as leader:
                yield leader
        finally:
            for each in others:
                with suppress(WorkerLost):  # the cause is the leader's error, or another's
                    each.result()

    with ProcessPoolExecutor(MOST_WORKERS - 1, get_context("spawn")) as pool:
        yield group_of
