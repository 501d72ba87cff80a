"""When a model that the engine has trained by itself is trained anew, and on which windows."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from eddywatch.consumers.engine.warm_up import ENOUGH_TRANSACTIONS
from eddywatch.stream.state import State
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window

MOST_TRANSACTIONS = 1_000_000
"""A refit learns from the latest whole windows with up to so many."""

DEFAULT_EVERY_US = 7 * DAY_US


@dataclass
class RefitSchedule:
    """The stream's length now, and when the newest model was trained or asked for.

    A young stream changes quickly, as strangers become regulars. So a refit is due whenever the
    stream has doubled, until it has `MOST_TRANSACTIONS`. It is due after --refit-every too. By
    default that also takes half as many new transactions as the model learned from, which bounds
    the time spent on training for each.
    """

    windows: int = 0
    transactions: int = 0
    windows_then: int = 0
    transactions_then: int = 0

    def count(self, transactions: int, *, is_new_window: bool) -> None:
        self.windows += is_new_window
        self.transactions += transactions

    def restart(self, more_windows: int = 0, more_transactions: int = 0) -> None:
        """For a model that has learned from the stream so far, and from so much that is to come."""
        self.windows_then = max(self.windows + more_windows, self.windows_then)
        self.transactions_then = max(self.transactions + more_transactions, self.transactions_then)

    def is_due(self, every_us: int | None, window_us: int) -> bool:
        """`every_us` is as --refit-every."""
        new, then = self.transactions - self.transactions_then, self.transactions_then
        if every_us == 0 or not new or self.transactions < ENOUGH_TRANSACTIONS:
            return False
        if then < MOST_TRANSACTIONS and new >= then:
            return True
        is_old = (self.windows - self.windows_then) * window_us >= (every_us or DEFAULT_EVERY_US)
        return is_old and (every_us is not None or 2 * new >= min(then, MOST_TRANSACTIONS))


class RecentWindows:
    """The windows that a refit learns from, without their labels."""

    def __init__(self, windows: Iterable[Window] = ()) -> None:
        self.windows, self._count = deque[Window](), 0
        for each in windows:
            self.add(each)

    def add(self, window: Window) -> None:
        if len(window.transactions) and not window.stragglers:
            self.windows.append(window)
            self._count += len(window.transactions)
        while self._count > MOST_TRANSACTIONS and len(self.windows) > 1:
            self._count -= len(self.windows.popleft().transactions)

    def state(self) -> State:
        return {"windows": [[each.index, each.transactions.to_bytes()] for each in self.windows]}

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(Window(at, Transactions.from_bytes(data)) for at, data in state["windows"])
