"""How long silent accounts, and pairs of them, are remembered."""

from dataclasses import dataclass

from eddywatch.stream.times import DAY_US

LEAST_ACCOUNT_MEMORY, LEAST_PAIR_MEMORY = 100, 40
WANTED_US = 35 * DAY_US
"""Long enough to know a monthly payment when it comes again."""

AFFORDABLE_TRANSACTIONS = 500_000


@dataclass(frozen=True)
class GraphMemory:
    """In silent windows. Where one is not given, it is 35 days, or less if 500,000 transactions
    pass sooner, but never less than 100 windows for accounts and 40 for pairs."""

    accounts: int | None = None
    pairs: int | None = None
    label_wait: int = 0
    """An account outlasts this, whatever else is set."""

    def spans(self, window_us: int, per_window: float) -> tuple[int, int]:
        """For accounts and for pairs, where windows hold so many transactions."""
        wanted = int(min(WANTED_US / window_us, AFFORDABLE_TRANSACTIONS / max(per_window, 1)))
        accounts = self.accounts or max(wanted, LEAST_ACCOUNT_MEMORY)
        return max(accounts, self.label_wait), self.pairs or max(wanted, LEAST_PAIR_MEMORY)

    @property
    def least_for_accounts(self) -> int:
        return max(self.accounts or LEAST_ACCOUNT_MEMORY, self.label_wait)
