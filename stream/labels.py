"""Labels and analysts' verdicts, and the one queue in which they wait until they mature."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eddywatch.stream.io.arrow import from_ipc, to_ipc
from eddywatch.stream.keys import payment_key
from eddywatch.stream.transactions import NO_TIME, Transactions, Window, keys_of

if TYPE_CHECKING:  # it imports torch, which a command that only reads labels need not wait for
    from eddywatch.stream.state import State

MOST_EARLY = 1_000_000
"""Reading stops this many labels ahead of the windows, shared out among the partitions."""

MOST_WAITING = 5_000_000
"""And at this many in all, even if they have matured."""

MOST_VERDICTS = 5000
"""From a topic, for one window. Any may turn out to be a reject, and a commit must end in time."""

MOST_REMEMBERED = 50_000
"""A verdict can be given on this many of the models' latest alerts, and as many of the rules'."""

DIRECT = ""
"""The source of labels that come from no partition: from a history's rows, or from a caller."""

SCHEMA = pa.schema(
    {
        "known_us": pa.int64(),
        "fraud": pa.bool_(),
        **dict.fromkeys(("id", "src", "dst"), pa.int64()),  # keys, null where it names none
        "alert_id": pa.string(),  # only in a verdict
        "id_text": pa.string(),  # only in a label whose payment has to be found by its id
        "erase": pa.string(),  # the account, only in a request to erase it
        "position": pa.string(),  # in those three, which may turn out to match nothing
    }
)
_MOST_CHUNKS = 64  # of an Arrow table, each of which costs a call whenever it is read


def known_us(transactions: Transactions, delay_us: int) -> NDArray[np.int64]:
    """When each row's label becomes known: at its `label_ts`, or else after the delay."""
    stated_us = transactions["label_ts_us"]
    return np.where(stated_us == NO_TIME, transactions["ts_us"] + delay_us, stated_us)


def matures_in(known_us: NDArray[np.int64], window_us: int) -> NDArray[np.int64]:
    """The first window that may use each label: the first that begins after it became known."""
    return known_us // window_us + 1


@dataclass(frozen=True)
class Labels:
    """Transactions that were found to be fraud or clean, and when that became known.

    Args:
        ids: `[n]`, the key of each transaction's id, as in `transactions["id_key"]`. A label on
            an account has `NO_KEY` here, and the account at both ends.
        ends: `[2, n]`, the keys of its sender and its receiver.
        fraud: `[n]`, true for fraud. A later label on a transaction replaces an earlier one.
        known_us: `[n]`, when each became known, in microseconds since 1970.

    Example:
        >>> paid = Transactions.of(id=["t-1"], src=["A"], dst=["B"], ts_us=0)
        >>> ends = np.stack([paid["src_key"], paid["dst_key"]])
        >>> chargeback = Labels(paid["id_key"], ends, np.array([True]), np.array([5_000_000]))
        >>> len(chargeback), len(Labels.none())
        (1, 0)
    """

    NO_KEY: ClassVar[int] = 0

    ids: NDArray[np.int64]
    ends: NDArray[np.int64]
    fraud: NDArray[np.bool_]
    known_us: NDArray[np.int64]

    @classmethod
    def none(cls) -> Self:
        """No labels, for a call that has only verdicts."""
        nothing = np.zeros(0, np.int64)
        return cls(nothing, nothing.reshape(2, 0), nothing.astype(bool), nothing)

    @classmethod
    def of_history(cls, window: Window, window_us: int, delay_us: int) -> Self:
        """The fraud among a window's own rows. None of it matures before the next window.

        Only fraud moves a feature: a transaction that was found clean and one that nobody looked
        at are the same to the graph, as they must be where only chargebacks are reported.
        """
        fraud = window.transactions.take(window.transactions["label"] == 1)
        known = np.maximum(known_us(fraud, delay_us), window.index * window_us)
        ends = np.stack([fraud["src_key"], fraud["dst_key"]])
        return cls(fraud["id_key"], ends, np.ones(len(fraud), bool), known)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def payment_keys(self) -> NDArray[np.int64]:
        return payment_key(self.ids, *self.ends)

    def take(self, rows: NDArray[np.bool_] | NDArray[np.int64]) -> Self:
        return type(self)(self.ids[rows], self.ends[:, rows], self.fraud[rows], self.known_us[rows])

    def latest(self) -> Self:
        """The last word on each payment or account, in the order of their `payment_keys`."""
        labels = self.take(self.known_us.argsort(kind="stable")[::-1])
        return labels.take(np.unique(labels.payment_keys, return_index=True)[1])


@dataclass(frozen=True)
class IdLabel:
    """A label that names a transaction by its id alone, as a chargeback often does.

    If no payment has the id, it waits for one for as long as the horizon. If none comes, or if
    several have it, it is among a result's `unmatched_labels`.

    Args:
        id: The transaction's.
        fraud: Whether it was fraud. A later label on it, of any form, replaces this one.
        known_us: When that became known, in microseconds since 1970.
        position: Where it was read, in any form. It only helps to trace an unmatched label.

    Example:
        >>> len(LabelBatch.of([IdLabel("t-81", True, 1_772_366_400_000_000)]))
        1
    """

    id: str
    fraud: bool
    known_us: int
    position: str = ""

    def row(self) -> dict[str, Any]:
        """In the columns of `SCHEMA`."""
        return asdict(self) | {"id": keys_of([self.id])[0], "id_text": self.id}


@dataclass(frozen=True)
class AccountLabel:
    """A label on an account. It counts as one finding of fraud as a sender, and one as a receiver.

    Args:
        account: As in a transaction. It need not have had one yet.
        fraud: False withdraws an earlier label on the account, but none on its transactions.
        known_us: When that became known, in microseconds since 1970.

    Example:
        >>> LabelBatch.of([AccountLabel("A", True, 1_772_366_400_000_000)]).labels().ids.tolist()
        [0]
    """

    account: str
    fraud: bool
    known_us: int

    def row(self) -> dict[str, Any]:
        """In the columns of `SCHEMA`."""
        ends = dict.fromkeys(("src", "dst"), keys_of([self.account])[0])
        return ends | {"fraud": self.fraud, "known_us": self.known_us}


@dataclass(frozen=True)
class Verdict:
    """An analyst's judgement of an alert. It labels the alert's transaction, and teaches GraphUCB.

    Args:
        alert_id: The alert's.
        fraud: Whether the alert was right.
        known_us: When the verdict was given, in microseconds since 1970.
        position: Where it was read, in any form. It only helps to trace an unmatched verdict.

    Example:
        >>> Verdict("9ff2e15cb73b273e0df31deb", True, 1_772_366_400_000_000, "cases.csv:7").fraud
        True
    """

    alert_id: str
    fraud: bool
    known_us: int
    position: str


@dataclass(frozen=True)
class LabelBatch:
    """Labels and verdicts in the columns of `SCHEMA`, in the order in which they came."""

    table: pa.Table = field(default_factory=SCHEMA.empty_table)

    @classmethod
    def of(
        cls, labels: Labels | Sequence[IdLabel | AccountLabel], verdicts: Sequence[Verdict] = ()
    ) -> Self:
        if isinstance(labels, Labels):
            texts = [pa.nulls(len(labels), pa.string())] * 4
            columns = [labels.known_us, labels.fraud, labels.ids, *labels.ends, *texts]
            of_labels = pa.table(columns, schema=SCHEMA)
        else:
            of_labels = pa.Table.from_pylist([each.row() for each in labels], SCHEMA)
        of_verdicts = pa.Table.from_pylist([*map(asdict, verdicts)], SCHEMA)
        return cls(pa.concat_tables([of_labels, of_verdicts]))

    @classmethod
    def from_bytes(cls, data: NDArray[np.uint8]) -> Self:
        return cls(from_ipc(data))

    def to_bytes(self) -> NDArray[np.uint8]:
        return to_ipc(self.table.combine_chunks())

    def __len__(self) -> int:
        return self.table.num_rows

    def __add__(self, later: Self) -> Self:
        if not (self and later):
            return self or later
        table = pa.concat_tables([self.table, later.table])
        return type(self)(table.combine_chunks() if table[0].num_chunks > _MOST_CHUNKS else table)

    @property
    def known_us(self) -> NDArray[np.int64]:
        return self.table["known_us"].to_numpy()

    @property
    def is_verdict(self) -> NDArray[np.bool_]:
        return self.table["alert_id"].is_valid().to_numpy()

    @property
    def is_erasure(self) -> NDArray[np.bool_]:
        """Whether each is a request to erase an account. Take those out before any other use."""
        return self.table["erase"].is_valid().to_numpy()

    @property
    def ids(self) -> NDArray[np.int64]:
        """This and `ends` are as in `Labels`, with `NO_KEY` where it names none."""
        return self._keys("id")

    @property
    def ends(self) -> NDArray[np.int64]:
        return np.stack([self._keys("src"), self._keys("dst")])

    @property
    def lacks_accounts(self) -> NDArray[np.bool_]:
        """Whether each is a label whose payment has yet to be found by its id."""
        return (self.ends == Labels.NO_KEY).any(0) & ~self.is_verdict

    @property
    def is_on_account(self) -> NDArray[np.bool_]:
        return (self.ids == Labels.NO_KEY) & ~self.is_verdict

    def take(self, mask: NDArray[np.bool_]) -> Self:
        return type(self)(self.table.filter(mask))

    def with_columns(self, **columns: NDArray[np.int64]) -> Self:
        own = dict(zip(SCHEMA.names, self.table.columns, strict=True))
        return type(self)(pa.table(own | columns, schema=SCHEMA))

    def labels(self) -> Labels:
        """Those that name their accounts."""
        rows = self.take(~(self.is_verdict | self.lacks_accounts))
        return Labels(rows.ids, rows.ends, rows.table["fraud"].to_numpy(), rows.known_us)

    def verdicts(self) -> list[Verdict]:
        rows = self.table.filter(self.is_verdict).select(Verdict.__match_args__)
        return [Verdict(**row) for row in rows.to_pylist()]

    def _keys(self, column: str) -> NDArray[np.int64]:
        return self.table[column].fill_null(Labels.NO_KEY).to_numpy()


_NO_LABELS = LabelBatch()


class LabelQueue:
    """The labels and verdicts that no window has used yet.

    They are kept by source, which is a partition or `DIRECT`, so that their order does not depend
    on how polls interleaved.

    Args:
        by_id: Whether a label may name only an id. While so, the store indexes payments by theirs.
    """

    def __init__(self, window_us: int, *, by_id: bool = False) -> None:
        self._window_us, self.by_id = window_us, by_id
        self._waiting: dict[str, LabelBatch] = {}

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    @property
    def has_verdicts(self) -> bool:
        return any(batch.is_verdict.any() for batch in self._waiting.values())

    def add(self, batch: LabelBatch, source: str = DIRECT) -> None:
        if len(batch):
            before = self._waiting.get(source)
            self._waiting[source] = before + batch if before else batch

    def add_history(self, window: Window, delay_us: int) -> None:
        """Queues the labels in a window's own rows."""
        if (window.transactions["label"] == 1).any():
            self.add(LabelBatch.of(Labels.of_history(window, self._window_us, delay_us)))

    def pop_matured(self, index: int) -> LabelBatch:
        """Gives up the labels that have matured by this window.

        `DIRECT` ones come last, so a verdict overrules a topic's label of the same instant.
        """
        in_order = sorted(self._waiting.items(), key=lambda each: (each[0] == DIRECT, each[0]))
        due = [
            self._pop(source, self._has_matured(batch, index) & ~batch.is_verdict)
            for source, batch in in_order
        ]
        return sum(due, _NO_LABELS)

    def pop_verdicts(self, index: int) -> list[Verdict]:
        """Gives up the verdicts that have matured by this window, earliest first."""
        verdicts: list[Verdict] = []
        for source, batch in sorted(self._waiting.items()):
            if (due := self._has_matured(batch, index) & batch.is_verdict).any():
                if source != DIRECT:
                    due &= due.cumsum() + len(verdicts) <= MOST_VERDICTS
                verdicts += self._pop(source, due).verdicts()
        return sorted(verdicts, key=lambda verdict: verdict.known_us)

    def discard(self, chosen: Callable[[LabelBatch], NDArray[np.bool_]]) -> None:
        for source, batch in [*self._waiting.items()]:
            self._pop(source, chosen(batch))

    def full_partitions(self, index: int, partitions: int) -> set[str]:
        """Which of so many partitions to read no further for the sake of this window."""
        return {
            source
            for source, batch in self._waiting.items()
            if len(batch) * partitions >= MOST_WAITING
            or (~self._has_matured(batch, index)).sum() * partitions >= MOST_EARLY
        } - {DIRECT}

    def state(self) -> "State":
        return {source: batch.to_bytes() for source, batch in sorted(self._waiting.items())}

    def restore(self, state: "State") -> None:
        self._waiting = {source: LabelBatch.from_bytes(data) for source, data in state.items()}

    def _has_matured(self, batch: LabelBatch, index: int) -> NDArray[np.bool_]:
        return matures_in(batch.known_us, self._window_us) <= index

    def _pop(self, source: str, due: NDArray[np.bool_]) -> LabelBatch:
        batch = self._waiting[source]
        if due.all():
            return self._waiting.pop(source)
        if not due.any():
            return _NO_LABELS
        self._waiting[source] = batch.take(~due)
        return batch.take(due)
