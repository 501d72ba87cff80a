"""Which windows train a model, and which validate it."""

import logging
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.models.fingerprint import Fingerprint
from eddywatch.models.training.recipe import Windows
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.store.duplicates import SeenPayments
from eddywatch.stream.store.memory import DEFAULT_CAPACITY, PAYMENT_KEYS_EACH
from eddywatch.stream.store.order import in_arrival_order
from eddywatch.stream.transactions import UNLABELLED, Transactions, Window

log = logging.getLogger(__name__)

VALIDATION_SHARE = 15 / 85
FEWEST_TO_TEACH, FEWEST_TO_VALIDATE = 10, 5
"""Of each class. With fewer, a model learns better without the labels."""

MOST_WINDOWS, MOST_PLANTED_WINDOWS = 1200, 200
"""The window pass learns from the last so many, with labels and without, and the arrival pass from
all."""


@dataclass(frozen=True)
class Plan:
    """The split of a history into windows that train and, with labels, windows that validate.

    `Plan.of` makes one. The last 15/85 of the labels validate, or more if those have too few of a
    class.

    Example:
        >>> from eddywatch.stream.transactions import Transactions
        >>> def windows():
        ...     for day in range(20):
        ...         ids = [f"{day}.{number}" for number in range(4)]
        ...         yield Window(day, Transactions.of(ids, ids, ["B"] * 4, 0, label=[0, 0, 1, 1]))
        >>> plan = Plan.of(windows, use_labels=True)
        >>> plan.labelled, plan.validation_from
        (True, 16)
    """

    indexes: list[int]
    sizes: list[int]
    """These two are of every window."""

    labelled: bool
    """Whether there are labels enough to train with them."""

    only_fraud_is_labelled: bool
    validation_from: int
    unsettled_from: int
    """From this window on, clean labels have yet to come. Its fraud only feeds the features."""

    clean: int
    fraud: int
    """The transactions to learn from. Without labels, all count as clean."""

    fingerprint: Fingerprint = field(compare=False, repr=False)
    """Of the whole history."""

    fields: tuple[str, ...] = ()
    """The `Transactions.fields` of the last window. The model reads these."""

    latest: "Plan | None" = None
    """The window pass's own, where the history has more windows than that can study."""

    @classmethod
    def of(cls, windows: Windows, *, use_labels: bool) -> Self:
        """Plans from one pass over the windows.

        Args:
            windows: A function that gives the windows afresh, in order.
            use_labels: If not, or if there are too few, the model is trained without labels.

        Raises:
            EddywatchError: If there is no transaction.
        """
        counts, fingerprint, fields = _survey(windows())
        sizes = [int(each.unknown + each.clean + each.fraud) for each in counts]
        if not any(sizes):
            raise EddywatchError("There are no transactions to train on.")
        split = partial(cls._split, [each.window for each in counts], sizes, fingerprint)
        only_fraud = not any(each.clean for each in counts)
        use_labels &= any(each.clean + each.fraud for each in counts)
        if use_labels and only_fraud:
            log.warning("Only fraud is labelled, so training takes the other rows for clean.")
        plan, shortage = split(counts, use_labels, only_fraud)
        plan = replace(plan, fields=fields)
        if shortage:
            log.warning("Training without labels. %s", shortage)
        if not plan.labelled or len(counts) <= MOST_WINDOWS:
            return plan
        latest, shortage = split(counts[-MOST_WINDOWS:], True, only_fraud)
        if shortage:
            log.warning(
                f"The window pass trains without labels, since it studies only the"
                f" last {MOST_WINDOWS:,} windows. {shortage} A longer --window takes in more."
            )
        return replace(plan, latest=replace(latest, fields=fields))

    @classmethod
    def _split(
        cls,
        indexes: list[int],
        sizes: list[int],
        fingerprint: Fingerprint,
        counts: "list[_WindowLabels]",
        use_labels: bool,
        only_fraud: bool,
    ) -> tuple[Self, str | None]:
        """The plan for the windows with these counts, and why it has no labels, if they are few."""
        index, unknown, clean, fraud = np.array(counts).T
        end = indexes[-1] + 1
        count = int((unknown + clean + fraud).sum())
        unlabelled = cls(indexes, sizes, False, False, end, end, count, 0, fingerprint)
        if not use_labels:
            return unlabelled, None
        clean = unknown if only_fraud else clean
        past_last_clean = clean[::-1].cumsum()[::-1] == 0
        unsettled_from = int(index[past_last_clean & (unknown > 0)].min(initial=end))
        fraud = fraud * (index < unsettled_from)
        labels = (clean + fraud).cumsum()
        validation_from = int(index[labels.searchsorted(labels[-1] * (1 - VALIDATION_SHARE))])
        to_come = np.minimum(clean[::-1].cumsum(), fraud[::-1].cumsum())[::-1]
        validation_from = min(
            validation_from, int(index[to_come >= FEWEST_TO_VALIDATE].max(initial=index[0]))
        )
        later = index >= validation_from
        teach, validate = (min(clean[part].sum(), fraud[part].sum()) for part in (~later, later))
        if teach >= FEWEST_TO_TEACH and validate >= FEWEST_TO_VALIDATE:
            rest = validation_from, unsettled_from, int(clean.sum()), int(fraud.sum()), fingerprint
            return cls(indexes, sizes, True, only_fraud, *rest), None
        return unlabelled, (
            f"Of the rarer class there are {teach} to learn from and {validate} in the last windows"
            f" to validate on; {FEWEST_TO_TEACH} and {FEWEST_TO_VALIDATE} are needed."
        )

    @cached_property
    def transactions(self) -> int:
        return sum(self.sizes)

    def transactions_from(self, start: int) -> int:
        """Those in this window and the later ones."""
        return sum(self.sizes[bisect_left(self.indexes, start) :])

    @property
    def of_latest(self) -> "Plan":
        """The window pass's plan."""
        return self.latest or self

    @property
    def studied(self) -> list[int]:
        return self.indexes[-(MOST_WINDOWS if self.labelled else MOST_PLANTED_WINDOWS) :]

    def spread(self, count: int) -> set[int]:
        """Up to this many training windows, evenly spaced and ending with the last."""
        teaching = [index for index in self.studied if index < self.validation_from]
        return {teaching[round(at)] for at in np.linspace(len(teaching) - 1, 0, count)}

    def targets(self, index: int, transactions: Transactions) -> NDArray[np.int64]:
        """For one window: 1 for fraud, 0 for clean, and -1 for what is not to be learned."""
        labels = transactions["label"].astype(np.int64)
        if index >= self.unsettled_from:
            return np.full_like(labels, UNLABELLED)
        return labels.clip(0) if self.only_fraud_is_labelled else labels

    def labels_of(self, snapshot: Snapshot) -> Tensor:
        """[new]: the `targets` of its window."""
        targets = self.targets(snapshot.index, snapshot.transactions)
        return torch.from_numpy(targets).to(snapshot.keys.device)


def without_duplicates(windows: Iterable[Window]) -> Iterator[Window]:
    """For what reads windows before the store has dropped their duplicates."""
    seen = SeenPayments(DEFAULT_CAPACITY * PAYMENT_KEYS_EACH)
    for window in windows:
        arrived = in_arrival_order(window.transactions)
        novel = arrived.take(seen.novel(arrived.payment_keys))
        yield replace(window, transactions=novel)
        seen.add(novel.payment_keys, latest_us=0)
        seen.expire(0, memory_us=1)  # time stands still, so only its capacity makes it forget


class _WindowLabels(NamedTuple):
    """The number of one window's rows with each label."""

    window: int
    unknown: int
    clean: int
    fraud: int


def _survey(windows: Iterable[Window]) -> tuple[list[_WindowLabels], Fingerprint, tuple[str, ...]]:
    counts, fingerprint, fields = [], Fingerprint(), list[str]()
    for window in without_duplicates(windows):
        labels = window.transactions["label"]
        by_label = ((labels == each).sum() for each in (UNLABELLED, 0, 1))
        counts.append(_WindowLabels(window.index, *by_label))
        fingerprint.add(window.transactions)
        fields = window.transactions.fields if len(window.transactions) else fields
    return counts, fingerprint.folded(), (*fields,)
