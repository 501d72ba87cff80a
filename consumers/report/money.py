"""Sums of money, in which each currency stays apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.transactions import Transactions

Money = dict[str | None, float]
"""An amount for each currency. None stands for records that name no currency."""


def moved(rows: Transactions) -> NDArray[np.float64]:
    """Each one's amount, or 0 if it has none or failed."""
    return np.where(rows.failed, 0, np.nan_to_num(rows["amount"]))


def total(parts: Iterable[Money]) -> Money:
    """The sum in each currency, with the most frequent currency first.

    >>> total([{"JPY": 9500.0}, {"EUR": 20.0}, {"EUR": 5.0, "USD": 0.0}])
    {'EUR': 25.0, 'JPY': 9500.0}
    """
    sums, uses = defaultdict[str | None, float](float), Counter[str | None]()
    for part in parts:
        for currency, amount in part.items():
            sums[currency] += amount
            uses[currency] += 1
    return {currency: sums[currency] for currency, _ in uses.most_common() if sums[currency]}


def largest_first(amounts: list[tuple[float, str | None]]) -> list[int]:
    """The positions of these amounts, from the largest down. Ties keep their order.

    Currencies cannot be compared. So each is ranked by itself, and they are interleaved by rank: an
    amount in the top tenth of its currency is in the top tenth of the whole.

    >>> largest_first([(5, "EUR"), (9500, "JPY"), (700, "EUR"), (100, "JPY"), (0, None)])
    [2, 1, 0, 3, 4]
    """
    by_currency = defaultdict[str | None, list[int]](list)
    for position in sorted(range(len(amounts)), key=lambda each: -amounts[each][0]):
        by_currency[amounts[position][1]].append(position)
    ranked = (
        (not amounts[position][0], rank / (len(group) + 1), -len(group), currency or "", position)
        for currency, group in by_currency.items()
        for rank, position in enumerate(group, 1)
    )
    return [position for *_, position in sorted(ranked)]
