"""The windows that a cold start holds until it has enough to train on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from eddywatch.models.model import Model
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan, without_duplicates
from eddywatch.models.training.recipe import Recipe, Track
from eddywatch.stream.erasure import ErasureFilter
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window

ENOUGH_TRANSACTIONS = 3_000
"""A cold start trains on the stream's first so many, wherever its windows end. That takes seconds,
and refits follow as the stream grows."""


class WarmUp:
    """The windows that a cold start holds: first any of history, which never alert."""

    def __init__(self) -> None:
        self.windows: list[Window] = []
        self._primed = 0
        self._payments = np.zeros(0, np.int64)

    @property
    def primed(self) -> list[Window]:
        return self.windows[: self._primed]

    @property
    def unscored(self) -> list[Window]:
        """Those that are still to be scored."""
        return self.windows[self._primed :]

    @property
    def progress(self) -> float:
        """From 0 to 1, which is enough to train on. Duplicates do not count."""
        return min(len(self._payments) / ENOUGH_TRANSACTIONS, 1.0)

    def is_enough_with(self, more: Transactions) -> bool:
        return len(np.union1d(self._payments, more.payment_keys)) >= ENOUGH_TRANSACTIONS

    def to_train_on(self, following: Sequence[Window] = ()) -> list[Window]:
        """The first `ENOUGH_TRANSACTIONS` of its windows and these, in the order of arrival."""
        chosen, room = [], ENOUGH_TRANSACTIONS
        for window in without_duplicates([*self.windows, *following]):
            if len(first := window.transactions[:room]):
                chosen.append(replace(window, transactions=first))
                room -= len(first)
        return chosen

    def hold(self, window: Window, *, primed: bool = False) -> None:
        if len(window.transactions):
            self.windows.append(window)
            self._primed += primed
            self._payments = np.union1d(self._payments, window.transactions.payment_keys)

    def without(self, erased: ErasureFilter) -> Self:
        rest = type(self)()
        for place, window in enumerate(self.windows):
            rest.hold(erased.remove_from_window(window), primed=place < self._primed)
        return rest

    def state(self) -> State:
        held = [[w.index, w.transactions.to_bytes(), w.stragglers] for w in self.windows]
        return {"windows": held, "primed": self._primed}

    @classmethod
    def restored(cls, state: State) -> Self:
        warm_up = cls()
        for place, (index, data, stragglers) in enumerate(state["windows"]):
            window = Window(index, Transactions.from_bytes(data), stragglers)
            warm_up.hold(window, primed=place < state["primed"])
        return warm_up


def train_without_labels(windows: Sequence[Window], recipe: Recipe, track: Track) -> Model:
    return train(lambda: windows, recipe, Plan.of(lambda: windows, use_labels=False), track)
