"""A stream with false transactions in it, which a model without labels learns to pick out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from eddywatch.stream.transactions import Transactions, Window

_OTHER_RECEIVER, _OTHER_AMOUNT = 0.10, 0.05


def corrupted(windows: Iterable[Window], random: np.random.Generator) -> Iterator[Window]:
    """The windows, with label 1 where a transaction took another's receiver or amount, else 0.

    The false transactions go through the graph in place of the real ones. Were they only shown to
    the model beside it, being absent from the snapshot would give them away.
    """
    for window in windows:
        yield replace(window, transactions=_corrupt(window.transactions, random))


def _corrupt(transactions: Transactions, random: np.random.Generator) -> Transactions:
    content = [transactions[name] for name in ("id_key", "amount", "dst_key", "src_key", "ts_us")]
    real = transactions.take(np.lexsort(content))
    own, other, lot = np.arange(len(real)), random.permutation(len(real)), random.random(len(real))
    receivers = real.take(np.where(lot < _OTHER_RECEIVER, other, own))
    amount = real["amount"][np.where(lot > 1 - _OTHER_AMOUNT, other, own)]
    changed = receivers["dst_key"] != real["dst_key"]
    changed |= np.nan_to_num(amount) != np.nan_to_num(real["amount"])
    receiver = {name: receivers.table[name] for name in ("dst", "dst_key")}
    return real.with_columns(**receiver, amount=amount, label=changed.astype(np.int8))
