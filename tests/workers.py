"""Groups of workers that the test's own process leads. The others' processes serve every test."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import get_context

import pytest
import torch

from eddywatch.consumers.engine.runner import ModelRunner
from eddywatch.consumers.workers.joining import joined
from eddywatch.stream.distributed.resharding import reshard
from eddywatch.stream.distributed.shards import shards_of
from eddywatch.stream.errors import WorkerLost
from eddywatch.stream.group import ALONE
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.transactions import Transactions, Window
from tests.streams import CPU

MOST_WORKERS = 4


class Porter:
    """Does for the other workers' shards what the service would: brings records, and state."""

    def __init__(self, shard=None):
        self._shard = shard

    def stage(self, index, stragglers, parts):
        if self._shard:
            part = Transactions.from_bytes(parts[self._shard.group.rank])
            self._shard.stage([Window(index, part, stragglers)])

    def save(self):
        return self._shard and pack(self._shard.state())

    def load(self, saved):
        if self._shard:
            self._shard.saved = resharded(saved, self._shard.group)


def resharded(saved, group):
    return reshard([unpack(each) for each in saved], shards_of(group.rank, group.size))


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
            with joined(store.as_uri(), "cpu", 90 * SECOND_US) as group:
                yield group
        finally:
            torch.set_num_threads(threads)


def _follow(store, rank, size):
    with _joined(store, rank, size) as group:
        shard = ModelRunner(CPU, group)
        group.follow(shard, Porter(shard))


@pytest.fixture(scope="session")
def group_of(tmp_path_factory):
    @contextmanager
    def group_of(size):
        if size == 1:
            yield ALONE
            return
        store = tmp_path_factory.mktemp("group") / "store"
        others = [pool.submit(_follow, store, rank, size) for rank in range(1, size)]
        try:
            with _joined(store, 0, size) as group:
                yield group
        finally:
            for each in others:
                with suppress(WorkerLost):  # the cause is the leader's error, or another's
                    each.result()

    with ProcessPoolExecutor(MOST_WORKERS - 1, get_context("spawn")) as pool:
        yield group_of
