"""The windows that a cold start holds until it has enough to train on."""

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

        self._transactions = 0

    @property
    def progress(self) -> float:
        return progress_of(len(self.windows), self._transactions)

    def hold(self, window: Window, *, primed: bool = False) -> None:
        if len(window.transactions):
            self.windows.append(window)
            self.primed += primed
            self._transactions += len(window.transactions)

    def state(self) -> State:
        held = [[w.index, w.transactions.to_bytes(), w.stragglers] for w in self.windows]
        return {"windows": held, "primed": self.primed}

    def restore(self, state: State) -> None:
        self.windows = [
            Window(index, Transactions.from_bytes(data), stragglers)
            for index, data, stragglers in state["windows"]
        ]
        self.primed = state["primed"]
        self._transactions = sum(len(window.transactions) for window in self.windows)
