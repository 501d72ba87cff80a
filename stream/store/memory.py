"""How long the graph remembers, and how much."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from eddywatch.stream.times import DAY_US

DEFAULT_HORIZON_US = 10 * DAY_US
"""Long enough for layering that takes a week."""

MONTH_US = 35 * DAY_US
"""Long enough to know a monthly payment when it comes again."""

ACCOUNT_MEMORY, PAIR_MEMORY = 100, 40
"""In days, or in windows if those are longer. A forgotten account looks new, which is a sign of
fraud, so accounts get a season. A pair gets a month, with room for a payment that comes late."""

DEFAULT_CAPACITY = 10_000_000
PAIRS_EACH, PAYMENT_KEYS_EACH = 5, 10
"""The capacity is in accounts, and in transactions. These are smaller, so more of them are kept."""


class Spans(NamedTuple):
    """A `GraphMemory` under one length of window, with its defaults filled in."""

    account_windows: int
    pair_windows: int
    horizon_us: int


@dataclass(frozen=True)
class GraphMemory:
    """The settings of what the graph remembers. Features depend on them, so a model saves them.

    Args:
        accounts: The silent windows after which an account is forgotten. Default: 100 days, 100
            windows or the horizon, whichever is longest.
        pairs: The same for a pair of accounts, with 40 in place of 100.
        horizon_us: How far the arrival pass looks back. Default: ten days, or ten longer windows.
        label_wait: An account outlasts this many windows whatever else is set, so that its labels
            find it.
        days: Those of the defaults, for accounts and for pairs.
        fraud_keeps_pairs: Whether a pair's dealings last as long as its known fraud, as a model of
            format 1 expects.

    Example:
        >>> GraphMemory(pairs=200).spans(window_us=DAY_US)
        Spans(account_windows=100, pair_windows=200, horizon_us=864000000000)
    """

    accounts: int | None = None
    pairs: int | None = None
    horizon_us: int | None = None
    label_wait: int = 0
    days: tuple[int, int] = ACCOUNT_MEMORY, PAIR_MEMORY
    fraud_keeps_pairs: bool = False

    def spans(self, window_us: int) -> Spans:
        horizon_us = self.horizon_us or max(DEFAULT_HORIZON_US, 10 * window_us)
        accounts, pairs = (
            max(windows, max(days * DAY_US, horizon_us) // window_us)
            for windows, days in zip((ACCOUNT_MEMORY, PAIR_MEMORY), self.days, strict=True)
        )
        accounts = max(self.accounts or accounts, self.label_wait)
        return Spans(accounts, self.pairs or pairs, horizon_us)

    def waiting_for_labels(self, delay_us: int | None, window_us: int) -> "GraphMemory":
        """The memory under a model whose labels take this long, or None if it uses none."""
        return replace(self, label_wait=0 if delay_us is None else delay_us // window_us + 2)
