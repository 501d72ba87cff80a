"""The live graph: windows go in, snapshots come out."""

from collections import deque
from functools import partial

import torch
from torch import Tensor

from eddywatch.stream.edges import SENDER, Edges
from eddywatch.stream.features import EDGE_FEATURES
from eddywatch.stream.features.accounts import AccountFeatures
from eddywatch.stream.features.known_fraud import FraudLedger
from eddywatch.stream.features.memory import GraphMemory
from eddywatch.stream.features.pairs import PairFeatures
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.duplicates import SeenPayments
from eddywatch.stream.graph.frames import FrameRing, Frames
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.labels import Labels, matures_in
from eddywatch.stream.state import State
from eddywatch.stream.tensors import pick, which
from eddywatch.stream.transactions import EDGE_LIFETIME, Transactions, Window

COMMON_NEIGHBOUR_LIMIT = 32
"""Only this many of an account's neighbours are tried, so that a hub costs no more."""

STRAGGLER_LIMIT = 1_000_000
"""Stragglers never age the graph, so past this many for one window the oldest edges make room."""

_OF_ACCOUNTS = ("amount_for_sender", "sender_pause", "amount_for_receiver", "receiver_pause")


class LiveGraph:
    """The edges of the last ten windows, and what is remembered of their accounts."""

    def __init__(
        self, window_us: int, device: torch.device, memory: GraphMemory | None = None
    ) -> None:
        self.index: int | None = None
        self._watched = 0
        self._window_us, self._device, self._memory = window_us, device, memory or GraphMemory()
        self._accounts = AccountFeatures(window_us, device)
        self._pairs = PairFeatures(window_us, device)
        self._ledger = FraudLedger(window_us, device)
        self._frames = FrameRing(device)
        self._seen = SeenPayments()
        self._live = Transactions.concat([])
        self._edges = Edges.of(self._live, 0, 0, device)
        self._rows = self._edges.ends  # [2, live]: each end's row among the accounts
        self._admitted = 0  # ever; a step's edges have as their `arrival` what it was before them
        self._arrivals: deque[tuple[int, int]] = deque()  # of each live step, with its window
        self._limit = STRAGGLER_LIMIT

    def wait_for_labels(self, delay_us: int | None) -> None:
        """From now on, accounts are remembered for as long as labels take. None is for none."""
        self._memory = self._memory.waiting_for_labels(delay_us, self._window_us)

    def moves_on(self, window: Window) -> bool:
        """Whether this window will age the graph. If not, its transactions join the current one."""
        return self.index is None or (window.index > self.index and not window.stragglers)

    def advance(self, window: Window, labels: Labels | None = None) -> Snapshot:
        """Moves on to this window, over any gap.

        `labels` are those that have matured by it. They count only if the graph `moves_on`.
        """
        now, elapsed = self._move_to(window, labels or Labels.none())
        transactions, edges, novel_keys, duplicates = self._receive(window.transactions, now)
        arrived = self._count_in(edges, now, elapsed)
        shortfall = self._remember(novel_keys, now)
        edge_features = self._admit(transactions, edges, now)
        keys, ends, graph, features, ages, frames = self._draw(now, again=not elapsed)

        first_new, own = len(self._edges) - len(edges), len(graph.nodes)
        latest = ends[:, first_new:]
        common = graph.common_neighbours(latest, COMMON_NEIGHBOUR_LIMIT)
        common = self._with_twins(edges.ends, common)
        edge_features["common_neighbours"] = common.log1p()
        self._edges.acquainted[first_new:] = common > 0

        at_home = which(self._owns(edges.ends[SENDER]))
        new_ends = latest.index_select(1, at_home)
        # Our own accounts in any new transaction, and others' in those that are scored here.
        is_end = torch.zeros_like(keys, dtype=torch.bool)
        is_end.index_fill_(0, latest.flatten(), True)[own:] = False
        is_end.index_fill_(0, new_ends.flatten(), True)
        by_edge = torch.stack([edge_features[name] for name in EDGE_FEATURES], 1)
        snapshot = Snapshot(
            index=now,
            window_us=self._window_us,
            elapsed=elapsed,
            watched=self._watched,
            account_memory=self._memory.least_for_accounts,
            keys=keys,
            graph=graph,
            features=features,
            ages=ages,
            frames=frames,
            live=self._live,
            edges=self._edges,
            ends=ends,
            first_new=first_new,
            new=at_home + first_new,
            touched=which(is_end[:own]),
            new_ends=pick(is_end.cumsum(0), new_ends) - 1,
            edge_features=by_edge.index_select(0, at_home),
            arrived=arrived,
            duplicates=duplicates,
            payment_memory_shortfall=shortfall,
        )
        return self._connected(snapshot, is_end)

    def state(self) -> State:
        return {
            "replicated": {
                "counts": [self.index, self._watched, self._limit, self._admitted],
                "arrivals": [*self._arrivals],
                "ledger": self._ledger.state(),
            },
            "accounts": self._accounts.state(),
            "pairs": self._pairs.state(),
            "frames": self._frames.state(),
            "seen": self._seen.state(),
            "live": {"transactions": self._live.to_bytes(), "edges": self._edges.state()},
        }

    def restore(self, state: State) -> None:
        replicated = state["replicated"]
        self.index, self._watched, self._limit, self._admitted = replicated["counts"]
        self._arrivals = deque(map(tuple, replicated["arrivals"]))
        self._ledger.restore(replicated["ledger"])
        self._accounts.restore(state["accounts"])
        self._pairs.restore(state["pairs"])
        rows_of = partial(self._accounts.rows_of, now=self.index or 0)
        self._frames.restore(state["frames"], rows_of)
        self._live = Transactions.from_bytes(state["live"]["transactions"])
        self._edges = Edges.from_state(state["live"]["edges"], self._device)
        self._rows = rows_of(self._edges.ends)
        self._seen.restore(state["seen"] or {})
        if state["seen"] is None and self.index is not None:  # format 1 knew only live payments
            self._remember(self._live_keys(), self.index)

    @property
    def _oldest(self) -> int:
        return self._arrivals[0][0] if self._arrivals else self._admitted

    @property
    def _per_window(self) -> float:
        """All workers' transactions in an average live window."""
        return (self._admitted - self._oldest) / min(self._watched, EDGE_LIFETIME)

    def _remember(self, payment_keys: Tensor, now: int) -> int:
        """For as long as accounts, less the windows that it gives."""
        memory, _ = self._memory.spans(self._window_us, self._per_window)
        return self._seen.add(payment_keys.cpu().numpy(), now, memory, self._per_window)

    def _move_to(self, window: Window, labels: Labels) -> tuple[int, int]:
        """Gives the index that the window is scored under, and how many have passed."""
        before = window.index - 1 if self.index is None else self.index
        if not self.moves_on(window):
            return before, 0
        now = window.index
        for empty in range(max(before + 1, now - EDGE_LIFETIME + 1), now):
            is_due = matures_in(labels.known_us, self._window_us) <= empty
            self._begin(empty, labels.take(is_due))
            self._draw(empty, again=False)
            labels = labels.take(~is_due)
        self._begin(now, labels)
        self._watched += min(now - before, EDGE_LIFETIME)
        return now, now - before

    def _begin(self, now: int, labels: Labels) -> None:
        """Over a gap, a label finds its accounts as they were when the gap began."""
        since, self.index = now if self.index is None else self.index + 1, now
        while self._arrivals and self._arrivals[0][1] <= now - EDGE_LIFETIME:
            self._arrivals.popleft()
        self._drop_before(self._oldest)
        self._seen.expire(now)
        if labels:
            changes = self._ledger.enter(labels, now)
            ours = self._owns(changes.ends)
            self._accounts.learn(changes, which(ours.T), since, now)
            self._pairs.learn(changes[ours.any(0)], since, now)

    def _count_in(self, edges: Edges, now: int, elapsed: int) -> int:
        """Makes room for all workers' new edges, and gives their number."""
        arrived = self._count(int(self._owns(edges.ends[SENDER]).sum()))
        if arrived:
            self._arrivals.append((self._admitted, now))
            self._admitted += arrived
        if elapsed:
            self._limit = self._admitted - self._oldest + STRAGGLER_LIMIT
        while self._admitted - self._oldest > self._limit and len(self._arrivals) > 1:
            self._arrivals.popleft()
            self._drop_before(self._oldest)
        return arrived

    def _admit(self, transactions: Transactions, edges: Edges, now: int) -> dict[str, Tensor]:
        """Adds new edges to the graph and to what is remembered, and gives their features."""
        account_memory, pair_memory = self._memory.spans(self._window_us, self._per_window)
        edges, of_pairs = self._pairs.record(edges, now, pair_memory)
        legs = which(self._owns(edges.ends).T)
        rows, of_ends = (
            each.new_zeros(2 * len(edges), *each.shape[1:]).index_copy_(0, legs, each)
            for each in self._accounts.record(edges, legs, now, account_memory)
        )
        of_accounts = self._with_twins(edges.ends, of_ends.view(-1, 4)).unbind(1)
        self._live = Transactions.concat([self._live, transactions])
        self._edges = Edges.concat([self._edges, edges])
        self._rows = torch.cat([self._rows, rows.view(-1, 2).T], 1)
        return {
            "amount": edges.size.log1p().float(),
            "refund": (edges.amount < 0).float(),
            "self_transfer": torch.eq(*edges.ends).float(),
            **of_pairs,
            **dict(zip(_OF_ACCOUNTS, of_accounts, strict=True)),
        }

    def _draw(
        self, now: int, *, again: bool
    ) -> tuple[Tensor, Tensor, Graph, Tensor, Tensor, Frames]:
        """Number the live accounts, and work out their adjacency, X, ages and S."""
        keys, ends, graph = self._connect(self._edges.ends)
        own = len(graph.nodes)
        rows = torch.empty_like(keys).scatter_(0, ends.flatten(), self._rows.flatten())[:own]
        totals = _totals(ends, self._edges, len(keys), now)[..., :own]
        features = graph.reach(self._accounts.features(rows, totals, graph.degrees(), now))
        frames = self._frames.push(keys[:own], rows, graph.sum(features), replace=again)
        return keys, ends, graph, features, self._accounts.ages(rows, now), frames

    # The steps that `distributed.live.ShardedLiveGraph` takes differently.

    def _receive(
        self, transactions: Transactions, now: int
    ) -> tuple[Transactions, Edges, Tensor, int]:
        """Those that are not duplicates, in time order; the payment keys that this worker is to
        remember; and the number of duplicates."""
        arrived = Edges.of(transactions, now, self._admitted, self._device)
        edges = arrived[novel := self._seen.novel(arrived)]
        duplicates = len(arrived) - len(edges)
        return transactions.take(novel.cpu().numpy()), edges, edges.payment_keys, duplicates

    def _live_keys(self) -> Tensor:
        """The live payments that this worker is to remember."""
        return self._edges.payment_keys

    def _drop_before(self, arrival: int) -> None:
        if count := int(torch.searchsorted(self._edges.arrival, arrival)):
            self._live = Transactions(self._live.table.slice(count))
            self._edges, self._rows = self._edges[count:], self._rows[:, count:]

    def _owns(self, keys: Tensor) -> Tensor:
        return torch.ones_like(keys, dtype=torch.bool)

    def _with_twins(self, ends: Tensor, values: Tensor) -> Tensor:
        """A row for each edge between these keys, plus that of any other worker who has it."""
        return values

    def _connect(self, ends: Tensor) -> tuple[Tensor, Tensor, Graph]:
        """The keys at these ends, the ends by their place among those, and their graph."""
        keys, ends = ends.unique(return_inverse=True)
        return keys, ends, Graph.of(ends, len(keys))

    def _count(self, number: int) -> int:
        return number

    def _connected(self, snapshot: Snapshot, is_end: Tensor) -> Snapshot:
        return snapshot


def _totals(ends: Tensor, edges: Edges, nodes: int, now: int) -> Tensor:
    """[4, 2, nodes] by role: transactions in this window and in all ten, then their amounts."""
    current, size = (edges.window == now).float(), edges.size.float()
    values = torch.stack([current, torch.ones_like(size), current * size, size])
    totals = values.new_zeros(4, 2, nodes)
    return totals.scatter_add_(2, ends.expand(4, -1, -1), values[:, None].expand(-1, 2, -1))
