"""The windows that a cold start holds until it has enough to train on."""

from typing import Self

import numpy as np

from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window

ENOUGH_TRANSACTIONS = 3_000
"""To train on. Refits follow as the stream grows."""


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
        """From 0 to 1, which is enough to train on."""
        return min(self.transactions / ENOUGH_TRANSACTIONS, 1.0)

    @property
    def transactions(self) -> int:
        """Duplicates do not count."""
        return len(self._payments)

    def hold(self, window: Window, *, primed: bool = False) -> None:
        if len(window.transactions):
            self.windows.append(window)
            self._primed += primed
            self._payments = np.union1d(self._payments, window.transactions.payment_keys)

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
