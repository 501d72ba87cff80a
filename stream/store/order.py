"""The order in which to take transactions that are at hand together."""

import numpy as np

from eddywatch.stream.transactions import Transactions


def in_arrival_order(transactions: Transactions) -> Transactions:
    """By time, and the same whatever order they came in.

    Of those with one time the larger amount goes first. Money shrinks as it is passed on, so where
    times are only dates, that keeps the hops of a trail in their order.
    """
    ts_us = transactions["ts_us"]
    if (ts_us[1:] > ts_us[:-1]).all():
        return transactions
    order = ts_us.argsort()
    if (np.diff(ts_us[order]) == 0).any():
        order = np.lexsort([transactions.payment_keys, -transactions["amount"], ts_us])
    return transactions.take(order)
