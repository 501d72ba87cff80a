"""Which windows train a model, and which validate it."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from eddywatch.models.training.recipe import Windows
from eddywatch.stream.edges import Edges
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.graph.duplicates import SeenPayments
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.transactions import UNLABELLED, Window

log = logging.getLogger(__name__)

VALIDATION_SHARE = 15 / 85
FEWEST_TO_TEACH, FEWEST_TO_VALIDATE = 10, 5
"""Of each class. With fewer, a model learns better without the labels."""

MOST_WINDOWS = 1200
"""Windows before the last so many only fill the graph."""


@dataclass(frozen=True)
class Plan:
    """The split of a history into windows that train and, with labels, windows that validate.

    `Plan.of` makes one. The last 15/85 of the labels validate.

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
    """Of every window."""

    labelled: bool
    """Whether there are labels enough to train with them."""

    only_fraud_is_labelled: bool
    validation_from: int
    unsettled_from: int
    """From this window on, clean labels have yet to come. Its fraud only feeds the features."""

    @classmethod
    def of(cls, windows: Windows, *, use_labels: bool) -> Self:
        """Plans from one pass over the windows.

        Args:
            windows: A function that gives the windows afresh, in order.
            use_labels: If not, or if there are too few, the model is trained without labels.

        Raises:
            EddywatchError: If there is no transaction.
        """
        counts = list(_label_counts(windows()))
        if not any(each.unknown + each.clean + each.fraud for each in counts):
            raise EddywatchError("There are no transactions to train on.")
        indexes = [each.window for each in counts]
        index, unknown, clean, fraud = np.array(counts[-MOST_WINDOWS:]).T
        end = indexes[-1] + 1
        unlabelled = cls(indexes, False, False, end, end)
        if not use_labels or not (clean.any() or fraud.any()):
            return unlabelled
        if only_fraud := not clean.any():
            log.warning("Only fraud is labelled, so training takes the other rows for clean.")
            clean = unknown
        past_last_clean = clean[::-1].cumsum()[::-1] == 0
        unsettled_from = int(index[past_last_clean & (unknown > 0)].min(initial=end))
        fraud = fraud * (index < unsettled_from)
        labels = (clean + fraud).cumsum()
        validation_from = int(index[labels.searchsorted(labels[-1] * (1 - VALIDATION_SHARE))])
        later = index >= validation_from
        teach, validate = (min(clean[part].sum(), fraud[part].sum()) for part in (~later, later))
        if teach >= FEWEST_TO_TEACH and validate >= FEWEST_TO_VALIDATE:
            return cls(indexes, True, only_fraud, validation_from, unsettled_from)
        log.warning(
            f"Training without labels. Of the rarer class there are {teach} to learn from and "
            f"{validate} in the last windows to validate on; {FEWEST_TO_TEACH} and "
            f"{FEWEST_TO_VALIDATE} are needed."
        )
        return unlabelled

    @property
    def studied(self) -> list[int]:
        return self.indexes[-MOST_WINDOWS:]

    def spread(self, count: int) -> set[int]:
        """Up to this many training windows, evenly spaced and ending with the last."""
        teaching = [index for index in self.studied if index < self.validation_from]
        return {teaching[round(at)] for at in np.linspace(len(teaching) - 1, 0, count)}

    def labels_of(self, snapshot: Snapshot) -> Tensor:
        """[new]: 1 for fraud, 0 for clean, and -1 for a transaction that is not to be learned."""
        labels = torch.tensor(snapshot.transactions["label"], device=snapshot.keys.device).long()
        if snapshot.index >= self.unsettled_from:
            return labels.fill_(UNLABELLED)
        return labels.clamp(min=0) if self.only_fraud_is_labelled else labels


def without_duplicates(windows: Iterable[Window]) -> Iterator[Window]:
    """For what reads windows before the graph has dropped their duplicates."""
    seen = SeenPayments()
    for window in windows:
        seen.expire(window.index)
        arrived = Edges.of(window.transactions, window.index, 0, torch.device("cpu"))
        novel = window.transactions.take(seen.novel(arrived).numpy())
        seen.add(novel.payment_keys, window.index, MOST_WINDOWS, len(novel))
        yield replace(window, transactions=novel)


class _WindowLabels(NamedTuple):
    """The number of one window's rows with each label."""

    window: int
    unknown: int
    clean: int
    fraud: int


def _label_counts(windows: Iterable[Window]) -> Iterator[_WindowLabels]:
    for window in without_duplicates(windows):
        labels = window.transactions["label"]
        yield _WindowLabels(window.index, *((labels == each).sum() for each in (UNLABELLED, 0, 1)))
