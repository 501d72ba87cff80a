"""How long silent accounts, and pairs of them, are remembered."""

from dataclasses import dataclass, replace

from eddywatch.stream.times import DAY_US

LEAST_ACCOUNT_MEMORY, LEAST_PAIR_MEMORY = 100, 40
WANTED_US = 35 * DAY_US
"""Long enough to know a monthly payment when it comes again."""

AFFORDABLE_TRANSACTIONS = 500_000


@dataclass(frozen=True)
class GraphMemory:
    """The numbers of silent windows for which an account, and a pair, are remembered.

    Where one is None, it is 35 days, or less if 500,000 transactions pass sooner, but never less
    than 100 windows for accounts and 40 for pairs.

    >>> GraphMemory(pairs=200).spans(window_us=DAY_US, per_window=1000)
    (100, 200)
    """

    accounts: int | None = None
    pairs: int | None = None
    label_wait: int = 0
    """An account outlasts this many windows whatever else is set, so that its labels find it."""

    def spans(self, window_us: int, per_window: float) -> tuple[int, int]:
        """For accounts and for pairs, where windows hold so many transactions."""
        wanted = int(min(WANTED_US / window_us, AFFORDABLE_TRANSACTIONS / max(per_window, 1)))
        accounts = self.accounts or max(wanted, LEAST_ACCOUNT_MEMORY)
        return max(accounts, self.label_wait), self.pairs or max(wanted, LEAST_PAIR_MEMORY)

    def waiting_for_labels(self, delay_us: int | None, window_us: int) -> "GraphMemory":
        """The memory under a model whose labels take this long, or None if it uses none."""
        return replace(self, label_wait=0 if delay_us is None else delay_us // window_us + 2)

    @property
    def least_for_accounts(self) -> int:
        return max(self.accounts or LEAST_ACCOUNT_MEMORY, self.label_wait)
