"""The history with schemes planted in it, from which models learn where there are no labels."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eddywatch.models.training.plan import Plan, without_duplicates
from eddywatch.models.training.recipe import Recipe, Windows
from eddywatch.stream.store.store import BLOCK
from eddywatch.stream.transactions import UNLABELLED, Transactions, Window
from eddywatch.stream.typologies.planting import Planter, merged
from eddywatch.stream.typologies.registry import typologies

PLANTED_SHARE = 0.04
"""Of a history, in one round. With more, schemes would change what is usual in the stream."""

FEWEST_TO_FUSE = 1000
"""A shorter history says too little of what is normal for a fusion to be learned from it."""

_FEWEST_PLANTED, _MOST_PLANTED = 100, 30_000  # payments in one round
_BACKGROUND_ROWS = 200_000
_HELD_OUT = 4  # one real transaction in so many validates, and teaches nothing
_WINDOW_ROWS = 500  # in the window pass, a window's overhead costs as much as so many transactions


class Course(NamedTuple):
    """How much to plant for one purpose. The first limit that is reached ends the rounds."""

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
    """

    def __init__(self, windows: Windows, recipe: Recipe, plan: Plan) -> None:
        self._windows, self._recipe, self._plan = windows, recipe, plan
        self._random = np.random.default_rng(recipe.seed)
        wanted = PLANTED_SHARE * plan.transactions
        self._planted = int(np.clip(wanted, _FEWEST_PLANTED, _MOST_PLANTED))

    @property
    def can_fuse(self) -> bool:
        return self._plan.transactions >= FEWEST_TO_FUSE

    def in_windows(self, course: Course) -> list[Iterator[Window]]:
        """For the window pass. Each round is drawn as it is read."""
        rounds = self._rounds(course, _WINDOW_ROWS * len(self._plan.indexes))
        return [self._round(self._windows(), course) for _ in range(rounds)]

    def in_blocks(self, course: Course) -> list[Iterator[Window]]:
        """The same for the arrival pass, to which a window's length is nothing but overhead."""
        rounds = self._rounds(course, 0)
        return [self._round(_in_blocks(self._windows()), course) for _ in range(rounds)]

    def _rounds(self, course: Course, overhead: int) -> int:
        real = self._plan.transactions
        needed = math.ceil(min(course.share * real, course.payments) / self._planted)
        return max(min(needed, course.rows // (real + overhead)), 1)

    def _round(self, windows: Iterable[Window], course: Course) -> Iterator[Window]:
        planted = self._planter.draw(self._random, payments=self._planted).transactions
        real = (_with_clean_labels(each, course.validates) for each in windows)
        yield from merged(real, planted, self._recipe.window_us)

    @cached_property
    def _planter(self) -> Planter:
        recipe, share = self._recipe, _BACKGROUND_ROWS / self._plan.transactions
        real = (each.transactions for each in without_duplicates(_in_blocks(self._windows())))
        sample = [each.take(self._random.random(len(each)) < share) for each in real]
        chosen = {name: each for name, each in typologies().items() if name not in recipe.left_out}
        return recipe.planter(Transactions.concat(sample), chosen)


def _with_clean_labels(window: Window, validates: bool) -> Window:
    is_clean = (window.transactions.payment_keys % _HELD_OUT == 0) == validates
    labels = np.where(is_clean, 0, UNLABELLED).astype(np.int8)
    return replace(window, transactions=window.transactions.with_columns(label=labels))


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
