"""One worker's share of the records: decoded, and held until their window closes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.engine.runner import ModelRunner
from eddywatch.consumers.kafka.interface import topic_of
from eddywatch.consumers.kafka.outcomes import RecordOutcomes, account
from eddywatch.consumers.kafka.reader import Batch
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import MEANING, flag
from eddywatch.stream.group import ALONE, Group
from eddywatch.stream.holding import Closing, Holding, held_in
from eddywatch.stream.reading import Decoder, Survey
from eddywatch.stream.reading.label_messages import LabelBatch, LabelDecoder
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.windowing.buffer import RecordTimes


@dataclass(frozen=True)
class BatchSummary:
    """All that the leader needs to know of a batch: of transactions, or else of labels."""

    partition: str
    outcomes: RecordOutcomes
    arrivals: RecordTimes | None = None
    survey: Survey = field(default_factory=Survey)
    findings: LabelBatch | None = None


class PartitionProcessor:
    """The leader's `Pipeline` calls its methods on all workers. All but the leader have a shard to
    hand their windows to."""

    def __init__(
        self, settings: Settings, group: Group = ALONE, shard: ModelRunner | None = None
    ) -> None:
        self.settings, self.group, self._shard = settings, group, shard
        self.saved: list[State] = []
        """The holdings in a checkpoint that fall to this worker."""

        self._decoder, self._label_decoder = Decoder(settings), LabelDecoder(settings)

    @property
    def common_settings(self) -> dict[str, Any]:
        """Those that a worker uses for itself, and that must be the leader's too."""
        return self.settings.model_dump(include={*MEANING, "name", "transactions_topic"})

    def reads(self, partition: str) -> int:
        """The worker whose share it is. Labels are the leader's."""
        topic, _, number = partition.rpartition(":")
        return 0 if topic != self.settings.transactions_topic else int(number) % self.group.size

    def begin(self, window_us: int, leaders: Mapping[str, Any]) -> None:
        for name, own in self.common_settings.items():
            if own != leaders[name]:
                raise EddywatchError(
                    f"Worker {self.group.rank} has {flag(name)} {own}, and worker 0 has"
                    f" {leaders[name]}. Give all workers the same settings."
                )
        self._window_us, self._holding = window_us, Holding(window_us)

    def take(
        self, batch: Batch, closed: int, now_us: int, from_future: Collection[int] | None
    ) -> BatchSummary:
        """Windows up to `closed` have closed. A replay gives `from_future` from the journal."""
        outcomes, partition = RecordOutcomes(), batch.partition
        latest_us = now_us + self.settings.max_clock_skew
        if topic_of(partition) != self.settings.transactions_topic:
            labels = self._label_decoder.decode(*batch.messages)
            usable = account(outcomes, batch, labels, latest_us, from_future)
            return BatchSummary(partition, outcomes, findings=labels.findings.take(usable))
        decoded = batch.decoded or self._decoder.decode(*batch.messages)
        usable = account(outcomes, batch, decoded, latest_us, from_future)
        self._holding.add(transactions := decoded.transactions.take(usable), closed)
        kinds = decoded.is_update[usable], decoded.is_snapshot[usable]
        return BatchSummary(
            partition, outcomes, RecordTimes(transactions["ts_us"], *kinds), decoded.survey
        )

    def close(self, closings: Sequence[Closing], *, to_leader: bool) -> list[Window]:
        """Its part of each window, unless that goes straight to its shard."""
        windows = [self._holding.take(each) for each in closings]
        if to_leader or not self._shard:
            return windows
        self._shard.stage(windows)
        return []

    def state(self) -> State:
        return self._holding.state()

    def resume(self) -> None:
        self._holding = Holding(self._window_us)
        self._holding.restore(self.saved)
        self.saved = []

    def inherit(self, closed: int) -> NDArray[np.int64]:
        """Takes over what is `saved`, whatever windows it was waiting for."""
        saved, self.saved = self.saved, []
        return self.adopt(held_in(saved), closed)

    def adopt(self, transactions: Transactions, closed: int) -> NDArray[np.int64]:
        """Holds records that were waiting elsewhere, and gives their timestamps."""
        self._holding.add(transactions, closed)
        return transactions["ts_us"]
