"""The order in which to take transactions that are at hand together."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import compiled
from eddywatch.stream.keys import mix
from eddywatch.stream.transactions import Transactions

Keys: TypeAlias = NDArray[np.int64]


def in_arrival_order(transactions: Transactions) -> Transactions:
    """By time, and the same whatever order they came in.

    Of those with one time the larger amount goes first. Money shrinks as it is passed on, so where
    times are only dates, that keeps the hops of a trail in their order. Of those with one amount
    too, each is followed by one that its receiver sent.
    """
    ts_us = transactions["ts_us"]
    if (ts_us[1:] > ts_us[:-1]).all():
        return transactions
    order = ts_us.argsort()
    if (np.diff(ts_us[order]) == 0).any():
        amount = np.nan_to_num(transactions["amount"], nan=-np.inf)
        order = np.lexsort([keys := transactions.payment_keys, -amount, ts_us])
        ts_us, amount, keys = ts_us[order], amount[order], keys[order]
        if (is_tied := (ts_us[1:] == ts_us[:-1]) & (amount[1:] == amount[:-1])).any():
            ties = np.append(0, np.cumsum(~is_tied))
            is_first = np.append(True, ~is_tied | (keys[1:] != keys[:-1]))  # copies steer nothing
            firsts, ties = order[is_first], ties[is_first]
            ends = (mix(transactions[name][firsts], ties) for name in ("src_key", "dst_key"))
            places = _along_paths(ties, *ends).argsort()
            order = order[places[is_first.cumsum() - 1].argsort(kind="stable")]
    return transactions.take(order)


def _along_paths(ties: Keys, senders: Keys, receivers: Keys) -> Keys:
    """An order within each run of `ties`. An account has another key in each run."""
    by_sender = senders.argsort(kind="stable")
    onward = senders[by_sender].searchsorted(receivers)
    starts = np.lexsort([np.isin(senders, receivers), ties])  # first those that nothing funded
    return _follow(starts, by_sender, onward, senders, receivers)


@compiled
def _follow(starts: Keys, by_sender: Keys, onward: Keys, senders: Keys, receivers: Keys) -> Keys:
    """`onward` is where the payments of each one's receiver begin in `by_sender`, if it has any."""
    order, is_taken, count = np.empty_like(starts), np.zeros(len(starts), np.bool_), 0
    untried = np.arange(len(starts) + 1)  # for each such beginning, the next place to try
    for at in starts:
        while not is_taken[at]:
            order[count], is_taken[at], count = at, True, count + 1
            place, account = onward[at], receivers[at]
            while is_taken[at] and untried[place] < len(starts):
                if senders[by_sender[untried[place]]] != account:
                    break
                at = by_sender[untried[place]]
                untried[place] += 1
    return order
