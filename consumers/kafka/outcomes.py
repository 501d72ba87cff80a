"""Records to transactions and labels, with an account of what could not be used."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.kafka.batch import Batch
from eddywatch.stream.reading import DecodedTransactions, Reject
from eddywatch.stream.reading.label_messages import DecodedLabels
from eddywatch.stream.times import format_instant

FUTURE_TIME = "future_time"
MAX_QUOTED_BYTES = 8 * 1024


class RejectedRecord(NamedTuple):
    """A record that cannot be used, for the topic of rejects."""

    reject: Reject
    value: bytes
    """The start of the record."""


@dataclass
class TopicOutcomes:
    """The counts of one topic's records, and those that were rejected."""

    read: int = 0
    skipped: int = 0
    rejected: list[RejectedRecord] = field(default_factory=list)

    def add(self, more: "TopicOutcomes") -> None:
        self.read += more.read
        self.skipped += more.skipped
        self.rejected += more.rejected


@dataclass
class RecordOutcomes:
    """The outcomes of the records that have been read since the last commit."""

    transactions: TopicOutcomes = field(default_factory=TopicOutcomes)
    labels: TopicOutcomes = field(default_factory=TopicOutcomes)
    from_future: dict[str, list[int]] = field(default_factory=dict)

    def add(self, more: "RecordOutcomes") -> None:
        self.transactions.add(more.transactions)
        self.labels.add(more.labels)
        for partition, offsets in more.from_future.items():
            self.from_future.setdefault(partition, []).extend(offsets)

    @property
    def read(self) -> int:
        return self.transactions.read + self.labels.read

    @property
    def rejected(self) -> list[RejectedRecord]:
        return self.transactions.rejected + self.labels.rejected


def account(
    outcomes: RecordOutcomes,
    batch: Batch,
    decoded: DecodedTransactions | DecodedLabels,
    limit_us: int,
    from_future: Collection[int] | None,
) -> NDArray[np.bool_]:
    """Enters a batch in the outcomes, and says which of the decoded are not from the future."""
    if isinstance(decoded, DecodedTransactions):
        counts, ts_us = outcomes.transactions, decoded.transactions["ts_us"]
    else:
        counts, ts_us = outcomes.labels, decoded.batch.known_us
    offsets = batch.offsets[decoded.kept]
    ahead = ts_us > limit_us if from_future is None else np.isin(offsets, list(from_future))
    if ahead.any():
        outcomes.from_future.setdefault(batch.partition, []).extend(offsets[ahead].tolist())

    rejects = dict(zip(decoded.rejected.tolist(), decoded.rejects, strict=True))
    for row, time_us in zip(decoded.kept[ahead].tolist(), ts_us[ahead].tolist(), strict=True):
        rejects[row] = _from_future(batch.position(row), time_us, limit_us)
    for row, reject in sorted(rejects.items()):
        counts.rejected.append(RejectedRecord(reject, batch.quote(row, MAX_QUOTED_BYTES)))
    counts.read += len(batch)
    counts.skipped += len(decoded.skipped)
    return ~ahead


def _from_future(position: str, ts_us: int, limit_us: int) -> Reject:
    return Reject(
        position,
        FUTURE_TIME,
        f"expected a time up to {format_instant(limit_us)}, got {format_instant(ts_us)};"
        " check the sender's clock and --timezone, or raise --max-clock-skew",
    )
