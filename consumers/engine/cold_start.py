"""The engine's time without a model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.on_arrival import decide_early
from eddywatch.consumers.alerts.policy import Alerted
from eddywatch.consumers.engine.passes import Passes
from eddywatch.consumers.engine.result import Arrivals
from eddywatch.consumers.engine.warm_up import WarmUp
from eddywatch.stream.erasure import ErasureFilter
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.order import in_arrival_order
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.transactions import Transactions, Window


class ColdStart:
    """The windows that wait for a first model, and the rules' alerts in the meantime.

    Rules read features, and the engine's store must stay empty until a model can score what goes
    in. So screening has a store of its own, which ends with the cold start.
    """

    def __init__(self, passes: Passes) -> None:
        self.warm_up, self._passes = WarmUp(), passes
        self._store: GraphStore | None = None
        self._ahead: list[Transactions] = []  # those that were screened before they were pushed
        self._screened_windows = 0  # of the warm-up's

    def to_train_on(self, following: Sequence[Window]) -> list[Window]:
        """`WarmUp.to_train_on`, in the base currency."""
        windows, convert = self.warm_up.to_train_on(following), self._passes.rates.convert
        return [replace(each, transactions=convert(each.transactions)) for each in windows]

    def screen(self, transactions: Transactions, alerted: Alerted | None) -> Arrivals:
        """See `Engine.screen`."""
        policy, none = self._passes.policy, Arrivals.join([])
        decisions = (
            decide_early(policy, *each, alerted) for each in self._unscreened(transactions)
        )
        return Arrivals.join([*map(none.decided, decisions)])

    def rewind(self) -> None:
        """The next `screen` begins again with the first transaction, as it must with new rules."""
        self._store, self._screened_windows = None, 0

    def erase(self, erased: ErasureFilter) -> tuple[NDArray[np.int64], Counter[int]]:
        """As in `GraphStore.erase`."""
        held = Transactions.concat([*(w.transactions for w in self.warm_up.windows), *self._ahead])
        theirs = held.take(erased.covers(held))
        waiting = Counter[int]()
        for window in self.warm_up.unscored:
            waiting[window.index] += int(erased.covers(window.transactions).sum())
        self._passes.policy.screener.forget_early(theirs.payment_keys)
        self.warm_up = self.warm_up.without(erased)
        self._ahead = [*map(erased.remove_from, self._ahead)]
        self.rewind()
        return np.intersect1d(erased.keys, [theirs["src_key"], theirs["dst_key"]]), waiting

    def state(self) -> State:
        store = self._store and self._store.begin_state()()
        ahead = Transactions.concat(self._ahead).to_bytes() if self._ahead else None
        screening = [store, self._screened_windows, ahead]
        return {"warm_up": self.warm_up.state(), "screening": screening}

    @classmethod
    def restored(cls, passes: Passes, state: State) -> Self:
        cold_start = cls(passes)
        cold_start.warm_up = WarmUp.restored(state["warm_up"])
        store, cold_start._screened_windows, ahead = state["screening"]
        cold_start._ahead = [] if ahead is None else [Transactions.from_bytes(ahead)]
        if store:
            cold_start._store = passes.new_store()
            cold_start._store.restore(store)
        return cold_start

    def _unscreened(self, transactions: Transactions) -> Iterator[tuple[int, Batch]]:
        """Those that are held and then these, each with its window. History is only stored."""
        windows, primed = self.warm_up.windows, len(self.warm_up.primed)
        first, self._screened_windows = self._screened_windows, len(windows)
        if not self._store:
            transactions, self._ahead = Transactions.concat([*self._ahead, transactions]), []
        for place, window in enumerate(windows[first:], first):
            batches = self._add(window.transactions, window.index)
            yield from batches if place >= primed else []
        batches = self._add(transactions, None)
        self._ahead += [batch.transactions for _, batch in batches if len(batch)]
        yield from batches

    def _add(self, transactions: Transactions, index: int | None) -> list[tuple[int, Batch]]:
        store = self._store = self._store or self._passes.new_store()
        pieces = store.split(in_arrival_order(self._passes.rates.convert(transactions)), index)
        return [(piece.index, store.add(piece)) for piece in pieces]
