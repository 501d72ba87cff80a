"""The input partitions, shared out among the workers. Records stay where they were read."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.engine.sharded import LocalData
from eddywatch.consumers.kafka.connecting import open_consumer
from eddywatch.consumers.kafka.consumer import PartitionConsumer
from eddywatch.consumers.kafka.interface import Consumer, Offsets
from eddywatch.consumers.kafka.reader import Read
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.processor import BatchSummary, PartitionProcessor, PollResult
from eddywatch.consumers.settings import Settings
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.procedures import remote
from eddywatch.stream.errors import EddywatchError, WorkerLost
from eddywatch.stream.fields import MEANING, flag
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.windowing.buffer import Trigger, WindowBuffer, held_in


class ShardedProcessor(PartitionProcessor):
    """One worker's partitions: partition n is worker n % size's, and all labels are the leader's.

    The leader's passes each call on, about all partitions, and each worker picks its own.
    """

    def __init__(
        self,
        settings: Settings,
        metrics: Metrics,
        now_us: Callable[[], int],
        read_ahead: Callable[[], AbstractContextManager[Read]] | None,
        comm: Communicator,
        local: LocalData,
    ) -> None:
        super().__init__(settings, metrics, now_us, read_ahead)
        self._comm, self._local, self._has_partitions = comm, local, False
        comm.expose(self)

    def connect(self, consumer: Consumer) -> None:
        self._comm.call_each(self._follow_connect, own=partial(super().connect, consumer))

    def disconnect(self) -> None:
        self.disconnect_own()  # even if the group is lost
        with suppress(WorkerLost):
            self._comm.call_each(self.disconnect_own)

    def new_buffer(self, window_us: int) -> WindowBuffer:
        self._comm.call_each(self._new_buffer, window_us, self._common_settings)
        return self._buffer

    def poll(self, added: Offsets, paused: set[str], lagging: set[str]) -> PollResult:
        replies = self._comm.call_each(self._poll, added, paused, lagging, self._buffer.closed)
        if any(is_stopping for _, is_stopping in replies):
            self._comm.stop.set()
        summaries = [summary for each, _ in replies for summary in each.summaries]
        return PollResult(
            summaries, {k: v for each, _ in replies for k, v in each.positions.items()}
        )

    def close_windows(self, trigger: Trigger, *, whole: bool) -> list[Window]:
        def place(window: Window) -> tuple[int, bool]:
            return window.index, window.stragglers

        parts = self._comm.call_each(self._close_windows, trigger, whole)
        windows = sorted((window for part in parts for window in part), key=place)
        return [
            Window(index, Transactions.concat([each.transactions for each in same]), stragglers)
            for (index, stragglers), same in groupby(windows, place)
        ]

    def rewind(self, start: Offsets) -> None:
        self._comm.call_each(self._rewind, start)

    def fetch_towards(self, offsets: Offsets) -> bool:
        return all(self._comm.call_each(self._fetch_towards, offsets))

    def replay(self, offsets: Offsets, from_future: dict[str, list[int]]) -> list[BatchSummary]:
        parts = self._comm.call_each(self._replay, offsets, from_future, self._buffer.closed)
        return [summary for part in parts for summary in part]

    def restore(self, state: State) -> None:
        with self._comm.in_step(self._follow_restore):
            super().restore(state)

    def inherit(self, state: State, others: list[Transactions]) -> None:
        super().inherit(state, others)
        for ts_us in self._comm.call_each(self._inherit, self._buffer.closed):
            self._buffer.count(ts_us)

    def held(self) -> list[Any]:
        """This worker's records, for its part of a checkpoint."""
        return self._buffer.state()["held"]

    @remote("partitions.disconnect")
    def disconnect_own(self) -> None:
        self._has_partitions = False
        super().disconnect()

    @property
    def _common_settings(self) -> dict[str, Any]:
        """Those that a worker uses for itself, and that must be the leader's too."""
        return self._settings.model_dump(include={*MEANING, "name", "transactions_topic"})

    def _reader_of(self, partition: str) -> int:
        topic, _, number = partition.rpartition(":")
        return int(number) % self._comm.size if topic == self._settings.transactions_topic else 0

    def _own(self, offsets: Offsets) -> Offsets:
        return {
            name: at for name, at in offsets.items() if self._reader_of(name) == self._comm.rank
        }

    @remote("partitions.connect")
    def _follow_connect(self) -> None:
        consumer = self._resources.enter_context(open_consumer(self._settings))
        super().connect(PartitionConsumer(self._settings, consumer))

    @remote("partitions.new_buffer")
    def _new_buffer(self, window_us: int, leaders: dict[str, Any]) -> None:
        for name, own in self._common_settings.items():
            if own != leaders[name]:
                raise EddywatchError(
                    f"Worker {self._comm.rank} has {flag(name)} {own}, and worker 0 has"
                    f" {leaders[name]}. Give all workers the same settings."
                )
        self._local.windows = []
        super().new_buffer(window_us)

    @remote("partitions.poll")
    def _poll(
        self, added: Offsets, paused: set[str], lagging: set[str], closed: int
    ) -> tuple[PollResult, bool]:
        """Also gives whether this worker has been told to stop, so that all should."""
        self._buffer.closed, self._metrics.health.ready = closed, True
        self._local.results = []  # any that are left will never be committed
        self._local.checkpoint = {}  # a start may have loaded one, and then gone on without it
        self._has_partitions |= bool(added := self._own(added))
        # A poll that finds nothing waits, and the workers that have a backlog must not.
        is_idle = lagging and self._comm.rank not in map(self._reader_of, lagging)
        should_poll = added or (self._has_partitions and not is_idle)
        result = super().poll(added, paused, lagging) if should_poll else PollResult()
        return result, self._comm.stop.is_set()

    @remote("partitions.close_windows")
    def _close_windows(self, trigger: Trigger, whole: bool) -> list[Window]:
        windows = super().close_windows(trigger, whole=whole)
        if whole or not self._comm.rank:
            return windows
        self._local.windows = windows
        return []

    @remote("partitions.rewind")
    def _rewind(self, start: Offsets) -> None:
        super().rewind(self._own(start))

    @remote("partitions.fetch_towards")
    def _fetch_towards(self, offsets: Offsets) -> bool:
        return super().fetch_towards(offsets)

    @remote("partitions.replay")
    def _replay(
        self, offsets: Offsets, from_future: dict[str, list[int]], closed: int
    ) -> list[BatchSummary]:
        self._buffer.closed = closed
        self._local.results = []  # only the last entry's can still be counted
        return super().replay(offsets, from_future)

    @remote("partitions.restore")
    def _follow_restore(self) -> None:
        self._buffer.restore(self._buffer.state() | {"held": self._local.checkpoint.pop("held")})

    @remote("partitions.inherit")
    def _inherit(self, closed: int) -> NDArray[np.int64]:
        """Gives the timestamps of what a follower has taken over, for the leader to count."""
        saved, self._local.checkpoint = self._local.checkpoint, {}
        self._buffer.closed = closed
        self._buffer.hold(transactions := held_in({"held": []} | saved))
        return transactions["ts_us"]
