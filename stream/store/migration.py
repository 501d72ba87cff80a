"""A store, rebuilt from the graph of a released state, which had none."""

from collections.abc import Sequence

import numpy as np
import torch

from eddywatch.stream.keys import payment_key
from eddywatch.stream.state import State
from eddywatch.stream.store.features import COUNT, MONTH, STRANGERS, VOLUME
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import Transactions, Window

# The rows of an account's sums in format 1. They faded by 0.98 a window, or by 0.7.
_COUNT, _LOG_AMOUNT, _LOG_AMOUNT_SQUARED, _, _NEW, _, _, _FRAUD, _FRAUD_LATELY = range(9)


def rebuild(store: GraphStore, graphs: Sequence[State]) -> None:
    """Fills an empty store from the format 1 graphs of all the workers.

    Their live transactions arrive again. What the graphs remembered of the time before those is
    then written over the accounts and the pairs.
    """
    replicated = graphs[0]["replicated"]
    if (index := replicated["counts"][0]) is None:
        return
    for window in _live_windows([each["live"] for each in graphs]):
        store.push(window)
    store.cut(index)
    for graph in graphs:
        _recall_pairs(store, _arrays(graph["pairs"]))
        _recall_accounts(store, _arrays(graph["accounts"]))
    ledger = _arrays(replicated["labels"]["ledger"])
    keys = payment_key(ledger["keys"], *ledger["ends"].T)  # it had told payments apart by id alone
    with store.ledger.editing(keys, ledger["expires"] * store.window_us) as rows:
        rows["fraud"], rows["since"] = ledger["fraud"], ledger["since"]


def _live_windows(saved: Sequence[State]) -> list[Window]:
    """A transaction between two workers' accounts comes twice, and the store drops one."""
    live = Transactions.concat([Transactions.from_bytes(each["transactions"]) for each in saved])
    indexes = torch.cat([each["edges"]["window"] for each in saved]).numpy()
    live = live.without_labels()
    return [Window(int(index), live.take(indexes == index)) for index in np.unique(indexes)]


def _recall_pairs(store: GraphStore, saved: State) -> None:
    wanted = saved["last_us"] // store.window_us + store.spans.pair_windows + 1
    until_us = np.maximum(saved["expires"], wanted) * store.window_us
    with store.pairs.editing(saved["keys"], until_us) as rows:
        for name in "count", "log_amount", "fraud":
            rows[name] = saved[name]
        rows["last_us"] = np.where(saved["count"].any(1), saved["last_us"], NEVER)
        rows["dealings_until_us"] = until_us
        rows["largest"] = np.where(saved["count"].any(1), np.inf, 0)  # unknown, so nothing is novel


def _recall_accounts(store: GraphStore, saved: State) -> None:
    """Its sums by window stand in for those that halve in a week and in a month."""
    wanted = saved["seen"] + store.spans.account_windows + 1
    until_us, sums = np.maximum(saved["expires"], wanted) * store.window_us, saved["sums"]
    with store.accounts.editing(saved["keys"], until_us) as rows:
        summed_us = saved["summed"] * store.window_us
        rows["born_us"] = np.where(saved["active"], saved["born"] * store.window_us, summed_us)
        rows["last_us"] = np.where(saved["active"], saved["last_us"], summed_us)
        for kind, earlier in (COUNT, _COUNT), (STRANGERS, _NEW):
            rows["sums"][:, kind, :, MONTH] = sums[:, earlier]
        usual = np.expm1(sums[:, _LOG_AMOUNT] / (sums[:, _COUNT] + 1e-6))
        rows["sums"][:, VOLUME, :, MONTH] = sums[:, _COUNT] * usual
        rows["novel"][..., -1] = np.stack([sums[:, _NEW], sums[:, _NEW] * usual], 1)
        rows["moments"] = sums[:, [_COUNT, _LOG_AMOUNT, _LOG_AMOUNT_SQUARED]].swapaxes(1, 2)
        rows["fraud_us"], rows["dealings_until_us"] = summed_us, until_us
        rows["fraud"][..., 1:] = sums[:, [_FRAUD_LATELY, _FRAUD]].swapaxes(1, 2)


def _arrays(table: State) -> State:
    return {name: column.numpy() for name, column in table.items()}
