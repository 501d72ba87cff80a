"""Finding the payment that a label means, where it names only an id."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.keys import involve
from eddywatch.stream.labels import LabelBatch, Labels
from eddywatch.stream.payment_index import ERASED, PaymentIndex
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions

UNKNOWN_ID, AMBIGUOUS_ID = "unknown_id", "ambiguous_id"

MOST_AHEAD = 1_000_000
"""Labels that wait for their payment. Past this many, the oldest give up."""

_ENDS = "src_key", "dst_key"


@dataclass(frozen=True)
class UnmatchedLabel:
    """A label that named a transaction by its id, and that counts for nothing.

    Attributes:
        id: The id.
        fraud: What it said.
        position: Where it was read.
        code: `unknown_id` if no payment was found with that id, or `ambiguous_id` if several were.
    """

    id: str
    fraud: bool
    position: str
    code: str


class PaymentIds(PaymentIndex):
    """Each payment's sender and receiver by its id, at 24 bytes each."""

    def add(self, transactions: Transactions, latest_us: int) -> None:
        self.append(transactions["id_key"], {end: transactions[end] for end in _ENDS}, latest_us)


def completed(
    batch: LabelBatch, payments: PaymentIds, since: int = 0
) -> tuple[LabelBatch, NDArray[np.bool_]]:
    """Gives each label that lacks an account those of its payment, if exactly one fits it.

    To mark every payment with an id would mark strangers as fraud, so several are as good as none.

    Args:
        since: As in `PaymentIndex.find`.

    Returns:
        The labels, and a mask of those that several payments fit.
    """
    rows, ends = np.flatnonzero(batch.lacks_accounts), batch.ends
    matches = payments.find(batch.ids[rows], since)
    at = rows[matches.asked]
    theirs = np.stack([matches.columns.get(end, at[:0]) for end in _ENDS])
    fits = ((ends[:, at] == theirs) | (ends[:, at] == Labels.NO_KEY)).all(0)
    is_ambiguous = np.bincount(at[fits], minlength=len(batch)) > 1
    is_ambiguous[rows] |= matches.is_common
    fits &= ~is_ambiguous[at] & (theirs[0] != ERASED)
    ends[:, at[fits]] = theirs[:, fits]
    return batch.with_columns(src=ends[0], dst=ends[1]), is_ambiguous


def _completed_by_each_other(batch: LabelBatch) -> LabelBatch:
    """A whole label names its payment for those with only the id, so that the last word counts.

    Were those to wait for the payment, they would overrule a label that came after them.
    """
    if not (batch.lacks_accounts.any() and (whole := batch.labels())):
        return batch
    named = PaymentIds(len(whole))
    named.append(whole.ids, dict(zip(_ENDS, whole.ends, strict=True)), 0)
    return completed(batch, named)[0]


class LabelMatcher:
    """The payments by their ids, and the labels that have matured before their payment came.

    Args:
        capacity: The most payments.
    """

    def __init__(self, window_us: int, capacity: int) -> None:
        self.payments, self._window_us = PaymentIds(capacity), window_us
        self._ahead, self._until_us = LabelBatch(), np.zeros(0, np.int64)
        self._searched = 0  # the payments among which none of those labels has one
        self._unmatched: list[UnmatchedLabel] = []

    def __len__(self) -> int:
        """The number of labels that wait for their payment."""
        return len(self._ahead)

    def match(self, matured: LabelBatch, until_us: int) -> LabelBatch:
        """Those that have their payment. Any whose payment may yet come waits until this time."""
        if not matured:
            return matured
        if matured.lacks_accounts.any():
            matured, is_ambiguous = completed(matured, self.payments)
            self._give_up(matured.take(is_ambiguous), AMBIGUOUS_ID)
            matured = matured.take(~is_ambiguous)
        if not self._ahead:
            self._searched = self.payments.added
        labels = _completed_by_each_other(self._ahead + matured)
        until = np.append(self._until_us, np.full(len(matured), until_us))
        is_ahead = labels.lacks_accounts
        self._ahead, self._until_us = labels.take(is_ahead), until[is_ahead]
        self._keep(np.arange(len(self)) >= len(self) - MOST_AHEAD)
        return labels.take(~is_ahead)

    def catch_up(self, index: int, now_us: int) -> LabelBatch:
        """As this window opens: the labels whose payment has come since the last one did.

        They count from this window. Those that have waited long enough give up.
        """
        if not self._ahead:
            return self._ahead
        labels, is_ambiguous = completed(self._ahead, self.payments, self._searched)
        self._searched, is_ahead = self.payments.added, labels.lacks_accounts & ~is_ambiguous
        self._give_up(labels.take(is_ambiguous), AMBIGUOUS_ID)
        self._ahead, self._until_us = labels.take(is_ahead), self._until_us[is_ahead]
        self._keep(self._until_us > now_us)
        found = labels.take(~labels.lacks_accounts)
        found = LabelBatch(found.table.sort_by("known_us"))  # stable, so the last word stays last
        known_us = np.maximum(found.known_us, (index - 1) * self._window_us)
        return found.with_columns(known_us=known_us)

    def erase(self, accounts: NDArray[np.int64]) -> None:
        self.payments.erase(accounts)
        is_kept = ~involve(self._ahead.ends, accounts)
        self._ahead, self._until_us = self._ahead.take(is_kept), self._until_us[is_kept]

    def pop_unmatched(self) -> list[UnmatchedLabel]:
        unmatched, self._unmatched = self._unmatched, []
        return unmatched

    def state(self) -> State:
        return {
            "payments": self.payments.state(),
            "ahead": self._ahead.to_bytes(),
            "until_us": self._until_us,
            "searched": self._searched,
            "unmatched": [*map(astuple, self._unmatched)],
        }

    def restore(self, state: State) -> None:
        self.payments.restore(state["payments"])
        self._ahead, self._until_us = LabelBatch.from_bytes(state["ahead"]), state["until_us"]
        self._searched = state["searched"]
        self._unmatched = [UnmatchedLabel(*each) for each in state["unmatched"]]

    def _keep(self, waits: NDArray[np.bool_]) -> None:
        self._give_up(self._ahead.take(~waits), UNKNOWN_ID)
        self._ahead, self._until_us = self._ahead.take(waits), self._until_us[waits]

    def _give_up(self, labels: LabelBatch, code: str) -> None:
        columns = (labels.table[name].to_pylist() for name in ("id_text", "fraud", "position"))
        for id, fraud, position in zip(*columns, strict=True):
            self._unmatched.append(UnmatchedLabel(id, fraud, position, code))
