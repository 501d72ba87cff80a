"""The history with schemes planted in it, from which models learn what no label tells them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eddywatch.models.arrival.model import scheme_finder
from eddywatch.models.base_detector import BaseDetector
from eddywatch.models.training.plan import Plan, without_duplicates
from eddywatch.models.training.recipe import Recipe, Windows
from eddywatch.stream.keys import mix
from eddywatch.stream.store.store import BLOCK
from eddywatch.stream.transactions import UNLABELLED, Transactions, Window
from eddywatch.stream.typologies.background import Floats
from eddywatch.stream.typologies.planting import Planter, merged
from eddywatch.stream.typologies.registry import typologies
from eddywatch.stream.typologies.roles import PaymentKind

PLANTED_SHARE = 0.04
"""Of a history, in one round. With more, schemes would change what is usual in the stream."""

FEWEST_TO_FUSE = 1000
"""A shorter history says too little of what is normal for a fusion to be learned from it."""

WINDOW_ROWS = 500
"""In the window pass, a window's overhead takes as long as so many transactions."""

_FEWEST_PLANTED, _ENOUGH_PLANTED = 100, 30_000  # in one round: a few schemes, and two thousand
_BACKGROUND_ROWS = 200_000  # that casts and amounts are drawn from, which bounds the memory
_BUSY_SHARE = 0.01  # of the traffic, from one sender
_HELD_OUT = 4  # one real transaction in so many validates, and teaches nothing


class Course(NamedTuple):
    """How much to plant for one purpose. The first limit that is reached ends the rounds.

    More rounds teach a little more and take longer in proportion, so the limits are a compromise.
    """

    validates: bool
    share: float
    """Planted payments in all, for each transaction of the history."""

    payments: int
    rows: int
    """Passed over in all, which is what takes the time."""


class Lessons:
    """Rounds of the same history, each with other schemes planted in it.

    Planted payments have the label 1. The real ones that teach, or else those that validate, have
    0, and the others have none. All go together through a store and a graph of their own: were the
    planted ones only shown to a model, being absent from the graph would give them away.

    Attributes:
        finder: The name of the detector that learns from them to score on arrival.
        kinds: As in `Planted`, for all that has been planted so far.
    """

    def __init__(self, windows: Windows, recipe: Recipe, plan: Plan) -> None:
        self._windows, self._recipe, self._plan = windows, recipe, plan
        self._random = np.random.default_rng(recipe.seed)
        self.finder = scheme_finder(plan.labelled)
        self.kinds: dict[int, PaymentKind] = {}

    def fused(self, detectors: Sequence[BaseDetector]) -> list[BaseDetector]:
        """Those whose scores are fused on planted schemes, if any of them learns from those.

        Labels say nothing of planted payments, so a detector that labels taught is left out.
        """
        if self._plan.labelled:
            finders = [each for each in detectors if self.finder in (each.name, *each.reads)]
            detectors = [each for each in detectors if each in finders or each.kind == "evidence"]
        has_learned = any(each.learns_from_schemes for each in detectors)
        return [*detectors] if has_learned and self._plan.transactions >= FEWEST_TO_FUSE else []

    def in_windows(self, course: Course, start: int) -> list[Iterator[Window]]:
        """For the window pass, which learns from window `start` on. Schemes fall all over the
        history, so a long one takes more of them. Each round is drawn as it is read."""
        plan = self._plan
        enough = course.payments * plan.transactions / max(plan.transactions_from(start), 1)
        rounds = self._rounds(course, max(enough, _ENOUGH_PLANTED), WINDOW_ROWS * len(plan.indexes))
        return [self._round(self._windows(), course, payments) for payments in rounds]

    def in_blocks(self, course: Course) -> list[Iterator[Window]]:
        """The same for the arrival pass, to which a window's length is nothing but overhead."""
        rounds = self._rounds(course, _ENOUGH_PLANTED, 0)
        drawn = [self._round(_in_blocks(self._windows()), course, payments) for payments in rounds]
        return drawn if course.validates else [map(self._sparing_validation, r) for r in drawn]

    def _rounds(self, course: Course, enough: float, overhead: int) -> list[int]:
        """The payments to plant in each."""
        real = self._plan.transactions
        payments = int(np.clip(PLANTED_SHARE * real, _FEWEST_PLANTED, enough))
        needed = math.ceil(min(course.share * real, course.payments) / payments)
        return [payments] * max(min(needed, course.rows // (real + overhead)), 1)

    def _round(self, windows: Iterable[Window], course: Course, payments: int) -> Iterator[Window]:
        planted = self._planter.draw(self._random, payments=payments)
        self.kinds |= planted.kinds
        real = (self._with_clean_labels(each, course.validates) for each in windows)
        yield from merged(real, planted.transactions, self._recipe.window_us)

    def _with_clean_labels(self, window: Window, validates: bool) -> Window:
        transactions = window.transactions
        is_clean = (transactions.payment_keys % _HELD_OUT == 0) == validates
        if self._plan.labelled:
            is_clean &= transactions["label"] != 1
        labels = np.where(is_clean, 0, UNLABELLED).astype(np.int8)
        return replace(window, transactions=transactions.with_columns(label=labels))

    def _sparing_validation(self, window: Window) -> Window:
        """Nothing teaches where labels validate. A model would learn the clean rows there and not
        the fraud, and so look better than it is."""
        transactions, plan = window.transactions, self._plan
        index = transactions["ts_us"] // self._recipe.window_us
        is_spared = (plan.validation_from <= index) & (index < plan.unsettled_from)
        labels = np.where(is_spared, UNLABELLED, transactions["label"]).astype(np.int8)
        return replace(window, transactions=transactions.with_columns(label=labels))

    @cached_property
    def _planter(self) -> Planter:
        recipe, share = self._recipe, _BACKGROUND_ROWS / self._plan.transactions
        real = (each.transactions for each in without_duplicates(_in_blocks(self._windows())))
        sample = [each.take(self._lots(each) < share) for each in real]
        chosen = {name: each for name, each in typologies().items() if name not in recipe.left_out}
        return recipe.planter(Transactions.concat(sample), chosen)

    def _lots(self, block: Transactions) -> Floats:
        """A number from 0 to 1 for each, by which they are sampled.

        Only an account's whole past shows which devices it has, so with attributes or entities a
        sender's payments share one. Those of a very busy sender do not, or they could be too many.
        """
        lots = self._random.random(len(block))
        if not block.fields:
            return lots
        senders, sender, counts = np.unique(
            block["src_key"], return_inverse=True, return_counts=True
        )
        own = mix(senders, np.full_like(senders, self._recipe.seed % 2**63)) / 2**64 + 0.5
        return np.where(counts[sender] > _BUSY_SHARE * len(block), lots, own[sender])


def _in_blocks(windows: Iterable[Window]) -> Iterator[Window]:
    """Small windows are joined, under the index of the last."""
    parts, count = list[Transactions](), 0
    for window in windows:
        parts.append(window.transactions)
        if (count := count + len(window.transactions)) >= BLOCK:
            yield Window(window.index, Transactions.concat(parts))
            parts, count = [], 0
    if count:
        yield Window(window.index, Transactions.concat(parts))
