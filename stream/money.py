"""The amounts of transactions in several currencies, and of attempts that failed.

A transaction has up to three amounts. Its *original* amount is in its own currency. Its `amount` is
in its *unit*: the base currency if a rate has converted it, and else its own. Only amounts of one
unit can be compared or summed. Its *scaled* amount is on a scale that all units share, which is
good enough for statistics: see `store.scales`.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eddywatch.stream.transactions import Transactions

NEAR_THE_DOLLAR = ("$", "AUD", "CAD", "CHF", "EUR", "GBP", "NZD", "SGD", "USD")
"""The currencies in which a number means about the same, whatever the day's rate."""


def currencies_in(transactions: Transactions) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct currencies, with "" for none, and each transaction's place among them."""
    return _distinct(transactions, "currency")


def units_in(transactions: Transactions) -> tuple[list[str], NDArray[np.int32]]:
    """Likewise for the units of their `amount`."""
    return _distinct(transactions, "base_currency", "currency")


def original_amounts(transactions: Transactions) -> NDArray[np.float64]:
    """Each amount in its own currency."""
    return _filled(transactions, "original_amount", transactions["amount"])


def scales_of(transactions: Transactions) -> NDArray[np.float64]:
    """What the store has multiplied each amount by, to put it on the stream's scale."""
    return _filled(transactions, "scale", np.ones(len(transactions)))


def scaled_amounts(transactions: Transactions) -> NDArray[np.float64]:
    """Each amount on the stream's scale, once the store has taken it in."""
    amount = transactions["amount"]
    return amount * scales_of(transactions) if "scale" in transactions else amount


def money_moved(transactions: Transactions) -> NDArray[np.float64]:
    """`scaled_amounts`, and 0 for an attempt that failed."""
    amount = scaled_amounts(transactions)
    return np.where(transactions.failed, 0, amount) if "failed" in transactions else amount


def _filled(transactions: Transactions, column: str, otherwise: NDArray[Any]) -> NDArray[Any]:
    if column not in transactions:
        return otherwise
    return np.where(np.isnan(values := transactions[column]), otherwise, values)


def _distinct(transactions: Transactions, *names: str) -> tuple[list[str], NDArray[np.int32]]:
    """Of the first of these columns that has a value."""
    columns = [transactions.table[name] for name in names if name in transactions]
    if not columns:
        return [""], np.zeros(len(transactions), np.int32)
    texts = pc.coalesce(*columns, pa.scalar("", pa.large_string()))
    encoded = texts.combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
