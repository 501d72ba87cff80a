"""The windows that a cold start holds until it has enough to train on."""

import numpy as np

from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window

ENOUGH_WINDOWS, ENOUGH_TRANSACTIONS = 20, 3_000
PLENTY_OF_TRANSACTIONS = 300_000


def progress_of(windows: int, transactions: int) -> float:
    """From 0 to 1, which is enough to train on."""
    both = min(windows / ENOUGH_WINDOWS, transactions / ENOUGH_TRANSACTIONS)
    return min(max(both, transactions / PLENTY_OF_TRANSACTIONS), 1.0)


class WarmUp:
    def __init__(self) -> None:
        self.windows: list[Window] = []
        self.primed = 0
        """How many of the first windows are history, which never alerts."""

        self._payments = np.zeros(0, np.int64)
        self._useful_windows = 0

    @property
    def progress(self) -> float:
        """Duplicates do not count, nor do windows that hold nothing else."""
        return progress_of(self._useful_windows, len(self._payments))

    def hold(self, window: Window, *, primed: bool = False) -> None:
        if len(window.transactions):
            self.windows.append(window)
            self.primed += primed
            before = len(self._payments)
            self._payments = np.union1d(self._payments, window.transactions.payment_keys)
            self._useful_windows += len(self._payments) > before

    def state(self) -> State:
        held = [[w.index, w.transactions.to_bytes(), w.stragglers] for w in self.windows]
        return {"windows": held, "primed": self.primed}

    def restore(self, state: State) -> None:
        """For one that holds nothing."""
        for index, data, stragglers in state["windows"]:
            self.hold(Window(index, Transactions.from_bytes(data), stragglers))
        self.primed = state["primed"]
