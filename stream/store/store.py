"""The graph store."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.edges import SENDER
from eddywatch.stream.erasure import ErasureFilter
from eddywatch.stream.keys import involve, payment_key
from eddywatch.stream.label_matching import LabelMatcher, completed
from eddywatch.stream.labels import LabelQueue, Labels
from eddywatch.stream.state import State
from eddywatch.stream.store.accounts import ACCOUNT, record_accounts, record_fraud
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.duplicates import SeenPayments
from eddywatch.stream.store.erasing import erase_edges, erase_pairs
from eddywatch.stream.store.features import new_features, pace_of
from eddywatch.stream.store.known_fraud import FINDING, FRAUD_MEMORY, enter
from eddywatch.stream.store.log import EdgeLog
from eddywatch.stream.store.memory import (
    DEFAULT_CAPACITY,
    PAIRS_EACH,
    PAYMENT_KEYS_EACH,
    GraphMemory,
)
from eddywatch.stream.store.open_windows import Cut, OpenWindows
from eddywatch.stream.store.order import in_arrival_order
from eddywatch.stream.store.pairs import PAIR, pair_keys, record_pair_fraud, record_pairs
from eddywatch.stream.store.profiles.features import Profiles
from eddywatch.stream.store.profiles.store import ProfileStore
from eddywatch.stream.store.profiles.usage import Moment
from eddywatch.stream.store.scales import with_scales
from eddywatch.stream.store.table import HashTable
from eddywatch.stream.store.trails import extend_trails
from eddywatch.stream.times import DAY_US, NEVER, SECOND_US
from eddywatch.stream.transactions import EDGE_LIFETIME, Transactions, Window

BLOCK = 4096
"""The store tidies up after each so many edges. So what it has forgotten follows from the order
of the transactions alone, and not from duplicates or from how they were cut into batches."""

_FEWEST_LOOKED_UP = 512  # so that duplicates at a block's end do not go one at a time
_LEDGER_US = 365 * DAY_US  # on top, since an account that stays active keeps its fraud
_CLOCK_EDGES = 65_536  # its clock is the median of so many times, which wrong clocks seldom move


@dataclass(frozen=True)
class Piece:
    """Some transactions that the store takes in at once."""

    index: int
    """That of the window which they join."""

    latest_us: int
    """A later time comes from a wrong clock, and must not age the store."""

    transactions: Transactions
    is_new: NDArray[np.bool_]
    """False for a duplicate."""


class GraphStore:
    """All that is remembered of the transactions so far: a log of edges, accounts and pairs.

    Transactions go in by `add`, wait in their window once they are given to `hold`, and come out
    for the window pass by `cut`. It holds no learned value, and so outlasts any model.

    Args:
        window_us: A window's length.
        memory: For how long it remembers.
        capacity: The most accounts, and the most edges. Past it, the oldest give way.
        labels: Where labels wait until they mature.

    Example:
        >>> store = GraphStore(window_us=60_000_000)
        >>> paid = Transactions.of(["t1", "t2", "t1"], [*"ABA"], [*"BAB"], [1, 2, 1], 50.0)
        >>> cut = store.push(Window(0, paid))
        >>> cut.duplicates, cut.batch.features["reverse_count"].tolist()
        (1, [0.0, 1.0])
    """

    def __init__(
        self,
        window_us: int,
        memory: GraphMemory | None = None,
        capacity: int = DEFAULT_CAPACITY,
        labels: LabelQueue | None = None,
    ) -> None:
        self.window_us, self.memory, self._capacity = window_us, memory or GraphMemory(), capacity
        self.labels = LabelQueue(window_us) if labels is None else labels
        self.wait_for_labels(None)
        self.log, self.windows = EdgeLog(), OpenWindows(self.spans.horizon_us)
        self._pace = pace_of(self.spans.horizon_us)
        self.accounts = HashTable(ACCOUNT, capacity)
        self.pairs = HashTable(PAIR, capacity * PAIRS_EACH)
        self.ledger = HashTable(FINDING, capacity)
        self._profiles = ProfileStore(capacity)
        self._seen = SeenPayments(capacity * PAYMENT_KEYS_EACH)
        self.matcher = LabelMatcher(window_us, capacity * PAYMENT_KEYS_EACH)
        self._clock_us, self._log_shortfall_us = NEVER, 0

    @property
    def shortfall_us(self) -> dict[str, int]:
        """By how much the capacity cuts each memory short."""
        return {
            "accounts": self.accounts.shortfall_us,
            "pairs": self.pairs.shortfall_us,
            "transactions": self._log_shortfall_us,
            "profiles": self._profiles.shortfall_us,
            "payments": max(self._seen.shortfall_us, self.matcher.payments.shortfall_us),
        }

    def wait_for_labels(self, delay_us: int | None) -> None:
        """From now on, labels in the transactions' own rows count after this delay, and accounts
        are remembered for as long. With None, those labels are ignored."""
        self._label_delay_us = delay_us
        self.spans = self.memory.waiting_for_labels(delay_us, self.window_us).spans(self.window_us)

    def split(self, transactions: Transactions, index: int | None = None) -> Iterator[Piece]:
        """The pieces in which to `add` these, each within one window and one block.

        `add` and `hold` each before asking for the next.

        A transaction joins window `index`, and no time after the end of that is believed.
        Without an index it joins its own window or, if that has closed, the next open one.
        """
        if not len(transactions):
            return
        closed, latest_us = self.windows.closed, -NEVER
        if index is None:
            indexes = np.maximum(transactions["ts_us"] // self.window_us, closed + 1)
        else:
            indexes = np.full(len(transactions), index := max(index, closed))
            latest_us = self._until_us(index, 1) - 1
        keys, start = transactions.payment_keys, 0
        for window_end in *((indexes[1:] != indexes[:-1]).nonzero()[0] + 1).tolist(), len(indexes):
            while start < window_end:
                room = BLOCK - (self.log.end - 1) % BLOCK
                is_new = self._seen.novel(keys[start:window_end][: max(room, _FEWEST_LOOKED_UP)])
                if len(is_new) > room:
                    is_new = is_new[: is_new.cumsum().searchsorted(room) + 1]
                part = transactions[start : start + len(is_new)]
                yield Piece(int(indexes[start]), latest_us, part, is_new)
                start += len(is_new)

    def add(self, piece: Piece) -> Batch:
        """Takes in a piece, and gives those of it that are not duplicates."""
        if not self.windows.is_open(piece.index):
            self._learn(piece.index)
        transactions = piece.transactions
        if self._label_delay_us is not None:
            self.labels.add_history(Window(piece.index, transactions), self._label_delay_us)
        if np.count_nonzero(piece.is_new) < len(transactions):
            transactions = transactions.take(piece.is_new)
        latest_us = min(int(transactions["ts_us"].max(initial=NEVER)), piece.latest_us)
        self._seen.add(transactions.payment_keys, latest_us)
        if self.labels.by_id:
            self.matcher.payments.add(transactions, latest_us)
        return self._record(transactions, piece)

    def hold(self, piece: Piece, batch: Batch) -> None:
        """Keeps what `add` gave for this piece, with any scores, until its window is cut."""
        self.windows.hold(piece.index, batch, len(piece.transactions) - len(batch))
        if ends_block(batch):
            self._tidy()

    def cut(self, index: int, sweep: int | None = None, *, preview: bool = False) -> Cut:
        """Closes a window, and gives all that waits in it or in any before it.

        With `sweep`, or if the window has closed before, they are stragglers: all that waits in
        windows up to `sweep` joins the last window that closed. A `preview` takes in the labels
        that are due, and leaves the transactions waiting.
        """
        if self.windows.moves_on(index, sweep):
            self._learn(index)
        account_windows = self.spans.account_windows - self.accounts.shortfall_us // self.window_us
        cut = (self.windows.copy() if preview else self.windows).cut(index, sweep, self.log)
        return replace(cut, account_windows=account_windows, shortfall_us=self.shortfall_us)

    def take_in(self, window: Window) -> None:
        """Adds and holds a window's transactions, with no arrival pass."""
        for piece in self.split(in_arrival_order(window.transactions), window.index):
            self.hold(piece, self.add(piece))

    def push(self, window: Window) -> Cut:
        """`take_in`, and then `cut`."""
        self.take_in(window)
        return self.cut(window.index, window.last_swept)

    def erase(self, erased: ErasureFilter) -> tuple[NDArray[np.int64], Counter[int]]:
        """Forgets these accounts, with their transactions, their pairs and their findings.

        The filter's times spare only labels that have yet to count.

        Returns:
            The keys of those that it knew, and their transactions that were waiting, by window.
        """
        keys, ends, payments = erased.keys, self.log.edges["ends"], self.matcher.payments
        is_erased = involve(ends.T, keys)
        sent = np.flatnonzero(np.isin(ends[:, SENDER], keys))
        self._profiles.erase(keys, ends[sent, SENDER], self.log.text.take(sent))
        erase_pairs(self.pairs, self.accounts, keys, ends[is_erased].flatten())
        if is_erased.any():
            self.log = erase_edges(self.log, self.accounts, is_erased)
        self.ledger.remove(payment_key(np.full_like(keys, Labels.NO_KEY), keys, keys))
        self.labels.discard(lambda batch: erased.covers(completed(batch, payments)[0]))
        self.matcher.erase(keys)
        return keys[self.accounts.remove(keys)], self.windows.erase(keys)

    def begin_state(self) -> Callable[[], State]:
        """Gives a function that saves the store as it is now. Call it once, on any thread."""
        tables = {name: table.begin_state() for name, table in self._tables.items()}
        log, windows, profiles = self.log, self.windows.begin_state(), self._profiles.begin_state()
        small = {
            "counts": [self._clock_us, self._log_shortfall_us],
            "seen": self._seen.state(),
            "matcher": self.matcher.state(),
        }
        return lambda: (
            {name: finish() for name, finish in tables.items()}
            | {"log": log.state(), "windows": windows(), "profiles": profiles()}
            | small
        )

    def restore(self, state: State) -> None:
        for name, table in self._tables.items():
            table.restore(state[name])
        self.log = EdgeLog.restored(state["log"])
        self.windows.restore(state["windows"])
        self._clock_us, self._log_shortfall_us = state["counts"]
        self._seen.restore(state["seen"])
        self._profiles.restore(state["profiles"])
        self.matcher.restore(state["matcher"])

    @property
    def _tables(self) -> dict[str, HashTable]:
        return {"accounts": self.accounts, "pairs": self.pairs, "ledger": self.ledger}

    def _record(self, transactions: Transactions, piece: Piece) -> Batch:
        first, number, count = self.log.length, self.log.end, len(transactions)
        self.log = log = self.log.extended(transactions, piece.latest_us)
        new = log.edges[first:]
        transactions = with_scales(transactions, new)
        features, keys = new_features(new), pair_keys(ends := new["ends"].T.copy())
        with self.pairs.open(count) as table:
            until_us = self._until_us(piece.index, self.spans.pair_windows + 1)
            record_pairs(table, keys, new, number, until_us, self._pace, features)
        with self.accounts.open(2 * count) as table:
            until_us = self._until_us(piece.index, self.spans.account_windows + 1)
            record_accounts(table, ends, new, number, until_us, self._pace, features)
        extend_trails(log.edges, first, self.spans.horizon_us, features)
        profiles: Profiles = {}
        if transactions.fields:
            moment = self._moment(piece.index)
            profiles = self._profiles.record(transactions, new, number, features["amount"], moment)
        columns = transactions, np.arange(number, log.end), features
        return Batch(*columns, log, self.spans.horizon_us, profiles=profiles)

    def _moment(self, index: int) -> Moment:
        spans = self.spans
        kept = spans.account_windows, spans.horizon_us // self.window_us + 1, spans.pair_windows
        untils_us = (self._until_us(index, windows + 1) for windows in kept)
        return Moment(self._pace, spans.horizon_us / SECOND_US, *untils_us)

    def _learn(self, index: int) -> None:
        """Takes in the labels that have matured by this window. After a gap in the windows, they
        find their accounts as those were when the gap began."""
        closed = self.windows.closed
        now_us = (index if closed == NEVER else min(index, closed + 1)) * self.window_us
        due = self.matcher.match(
            self.labels.pop_matured(index), self._until_us(index, 0) + self.spans.horizon_us
        )
        if not self.windows.is_open(index):
            due = self.matcher.catch_up(index, now_us) + due
        if not due:
            return
        labels = due.labels()
        until_us = self._until_us(index, max(FRAUD_MEMORY, self.spans.account_windows + 1))
        with self.ledger.open(len(labels)) as table:
            changes = enter(table, labels, self.window_us, now_us, until_us + _LEDGER_US)
        ends, signs, paid = changes.ends, changes.sign, changes.of_payments
        with self.pairs.open(len(paid)) as table:
            keys, keeps = pair_keys(paid.ends), self.memory.fraud_keeps_pairs
            record_pair_fraud(table, keys, paid.ends, paid.sign, now_us, until_us, keeps)
        with self.accounts.open(2 * len(changes)) as table:
            since_us = changes.since * self.window_us
            record_fraud(table, ends, signs, since_us, now_us, until_us, self._pace)
        findings = paid.keys, paid.sign, paid.since * self.window_us
        self._profiles.learn(*findings, now_us, until_us, self._pace)
        self.windows.note(changes)

    def _until_us(self, index: int, windows: int) -> int:
        return min((index + windows) * self.window_us, -NEVER)

    def _tidy(self) -> None:
        """Moves the clock, and drops what is too old or does not fit."""
        log, spans = self.log.sealed(), self.spans
        self._clock_us = now_us = int(np.median(log.edges["ts_us"][-_CLOCK_EDGES::16]))
        for table in self._tables.values():
            table.free_expired_by(now_us)
        self._seen.expire(now_us, spans.account_windows * self.window_us)
        self._profiles.tidy(now_us, spans.account_windows * self.window_us)
        self.matcher.payments.expire(now_us, spans.account_windows * self.window_us)
        since_us = now_us - max(spans.horizon_us, EDGE_LIFETIME * self.window_us)
        wanted = min(
            log.needed_from(since_us),
            self.windows.oldest_number(now_us // self.window_us) or log.end,
        )
        fitting = log.end - self._capacity - self.windows.waiting
        self.log = log.dropping_before(max(wanted, fitting))
        oldest_us = int(self.log.edges["ts_us"][0])
        self._log_shortfall_us = max(oldest_us - since_us, 0) if fitting > wanted else 0


def ends_block(batch: Batch) -> bool:
    """Whether a batch that `add` gave is the last of a `BLOCK`."""
    return bool(len(batch)) and batch.numbers[-1] % BLOCK == 0
