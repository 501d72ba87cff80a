"""The live graph: windows that were cut from the store go in, and snapshots come out."""

from collections import deque
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from eddywatch.stream.edges import SENDER, Edges
from eddywatch.stream.features import EDGE_FEATURES, ON_ARRIVAL
from eddywatch.stream.features.accounts import AccountFeatures
from eddywatch.stream.features.pairs import pair_features
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.closed import ClosedWindow
from eddywatch.stream.graph.frames import FrameRing, Frames
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State
from eddywatch.stream.store.known_fraud import FraudChanges
from eddywatch.stream.store.open_windows import Cut
from eddywatch.stream.tensors import pick, which
from eddywatch.stream.transactions import EDGE_LIFETIME, Transactions

COMMON_NEIGHBOUR_LIMIT = 32
"""Only this many of an account's neighbours are tried, so that a hub costs no more."""

STRAGGLER_LIMIT = 1_000_000
"""Stragglers never age the graph, so past this many for one window the oldest edges make room."""

_OF_ACCOUNTS = ("amount_for_sender", "sender_pause", "amount_for_receiver", "receiver_pause")


class LiveGraph:
    """The edges of the last ten windows as tensors on a device, and their accounts' features.

    Example:
        >>> from eddywatch.stream.store.store import GraphStore
        >>> from eddywatch.stream.transactions import Window
        >>> store, graph = GraphStore(60_000_000), LiveGraph(60_000_000, torch.device("cpu"))
        >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "C"], [1, 2], 50.0)
        >>> snapshot = graph.advance(store.push(Window(0, paid)))
        >>> len(snapshot.keys), snapshot.edge_feature("first_contact")
        (3, tensor([1., 1.]))
    """

    def __init__(self, window_us: int, device: torch.device) -> None:
        self.index: int | None = None
        self._window_us, self._device = window_us, device
        self._accounts = AccountFeatures(window_us, device)
        self._frames = FrameRing(device)
        self._edges = Edges.of(Transactions.concat([]), device)
        self._rows = self._edges.ends  # [2, live]: each end's row among the accounts
        self._admitted = 0  # ever; a step's edges have as their `arrival` what it was before them
        self._arrivals: deque[tuple[int, int]] = deque()  # of each live step, with its window
        self._limit = STRAGGLER_LIMIT

    def advance(self, cut: Cut) -> Snapshot:
        """Moves on to this window, over any gap."""
        return replace(self.take(ClosedWindow.of(cut)), batch=cut.batch)

    def take(self, window: ClosedWindow) -> Snapshot:
        """The same, on a worker that has no store. The snapshot has no `batch`."""
        now, elapsed, arrived = window.index, self._move_to(window), len(window.edges)
        window = window.part(self._own_rows(window.edges), self._device)
        edges = self._count_in(window.edges, arrived, now, elapsed)
        edge_features = self._admit(replace(window, edges=edges))
        keys, ends, graph, features, frames = self._draw(now, again=not elapsed)

        first_new, own = len(self._edges) - len(edges), len(graph.nodes)
        latest = ends[:, first_new:]
        common = graph.common_neighbours(latest, COMMON_NEIGHBOUR_LIMIT)
        edge_features["common_neighbours"] = self._with_twins(edges.ends, common).log1p()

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
            keys=keys,
            graph=graph,
            features=features,
            frames=frames,
            edges=self._edges,
            ends=ends,
            new=at_home + first_new,
            window_rows=pick(window.rows, at_home),
            touched=which(is_end[:own]),
            new_ends=pick(is_end.cumsum(0), new_ends) - 1,
            edge_features=by_edge.index_select(0, at_home),
            profiles={c: each.index_select(0, at_home) for c, each in window.profiles.items()},
            arrived=arrived,
            live=self._admitted - self._oldest,
            batch=None,
        )
        return self._connected(snapshot, is_end)

    def erase(self, keys: Tensor) -> None:
        """Forgets these accounts and their edges. Until those would have expired, they still count
        in a snapshot's `live`."""
        kept = which(~torch.isin(self._edges.ends, keys).any(0))
        self._edges, self._rows = self._edges[kept], self._rows[:, kept]
        self._frames.erase(keys)
        self._accounts.erase(keys)

    def state(self) -> State:
        counts = [self.index, self._limit, self._admitted]
        return {
            "replicated": {"counts": counts, "arrivals": [*self._arrivals]},
            "accounts": self._accounts.state(),
            "frames": self._frames.state(),
            "edges": self._edges.state(),
        }

    def restore(self, state: State) -> None:
        self.index, self._limit, self._admitted = state["replicated"]["counts"]
        self._arrivals = deque(map(tuple, state["replicated"]["arrivals"]))
        self._accounts.restore(state["accounts"])
        rows_of = partial(self._accounts.rows_of, now=self.index or 0)
        self._frames.restore(state["frames"], rows_of)
        self._edges = Edges.from_state(state["edges"], self._device)
        self._rows = rows_of(self._edges.ends)

    @property
    def _oldest(self) -> int:
        return self._arrivals[0][0] if self._arrivals else self._admitted

    def _move_to(self, window: ClosedWindow) -> int:
        """Gives the number of windows that have passed."""
        if not window.moves_on:
            return 0
        now, changes = window.index, window.changes
        before = now - 1 if self.index is None else self.index
        for empty in range(max(before + 1, now - EDGE_LIFETIME + 1), now):
            self._begin(empty, changes[changes.due <= empty])
            self._draw(empty, again=False)
            changes = changes[changes.due > empty]
        self._begin(now, changes)
        return now - before

    def _begin(self, now: int, changes: FraudChanges) -> None:
        """Over a gap, a label finds its accounts as they were when the gap began."""
        since, self.index = now if self.index is None else self.index + 1, now
        while self._arrivals and self._arrivals[0][1] <= now - EDGE_LIFETIME:
            self._arrivals.popleft()
        self._drop_expired()
        if changes:
            ours = self._owns(torch.tensor(changes.ends, device=self._device))
            self._accounts.learn(changes, which(ours.T), since, now)

    def _count_in(self, edges: Edges, arrived: int, now: int, elapsed: int) -> Edges:
        """Makes room for all workers' new edges, and gives ours their window and their step."""
        window, arrival = (torch.full_like(edges.ids, each) for each in (now, self._admitted))
        if arrived:
            self._arrivals.append((self._admitted, now))
            self._admitted += arrived
        if elapsed:
            self._limit = self._admitted - self._oldest + STRAGGLER_LIMIT
        while self._admitted - self._oldest > self._limit and len(self._arrivals) > 1:
            self._arrivals.popleft()
            self._drop_expired()
        return replace(edges, window=window, arrival=arrival)

    def _drop_expired(self) -> None:
        if count := int(torch.searchsorted(self._edges.arrival, self._oldest)):
            self._edges, self._rows = self._edges[count:], self._rows[:, count:]

    def _admit(self, window: ClosedWindow) -> dict[str, Tensor]:
        """Adds new edges to the graph and to their accounts' sums, and gives their features."""
        edges = replace(window.edges, amount=window.tried)
        legs = which(self._owns(edges.ends).T)
        strangers, of_pairs = pair_features(
            edges, window.numbers, window.pair_past, self._window_us
        )
        memory = max(window.account_windows, 2 * EDGE_LIFETIME)  # an account outlasts its frames
        rows, of_ends = (
            each.new_zeros(2 * len(edges), *each.shape[1:]).index_copy_(0, legs, each)
            for each in self._accounts.record(
                edges, strangers & ~window.retried, window.failed, legs, window.index, memory
            )
        )
        of_accounts = self._with_twins(edges.ends, of_ends.view(-1, 4)).unbind(1)
        self._edges = Edges.concat([self._edges, window.edges])
        self._rows = torch.cat([self._rows, rows.view(-1, 2).T], 1)
        return {
            "amount": edges.size.log1p().float(),
            "refund": (edges.amount < 0).float(),
            "self_transfer": torch.eq(*edges.ends).float(),
            **of_pairs,
            **dict(zip(ON_ARRIVAL, window.on_arrival.T, strict=True)),
            **dict(zip(_OF_ACCOUNTS, of_accounts, strict=True)),
        }

    def _draw(self, now: int, *, again: bool) -> tuple[Tensor, Tensor, Graph, Tensor, Frames]:
        """Number the live accounts, and work out their adjacency, X and S."""
        keys, ends, graph = self._connect(self._edges.ends)
        own = len(graph.nodes)
        rows = torch.empty_like(keys).scatter_(0, ends.flatten(), self._rows.flatten())[:own]
        totals = _totals(ends, self._edges, len(keys), now)[..., :own]
        features = graph.reach(self._accounts.features(rows, totals, graph.degrees(), now))
        frames = self._frames.push(keys[:own], rows, graph.sum(features, zeros=1), replace=again)
        return keys, ends, graph, features, frames

    # The steps that `distributed.live.ShardedLiveGraph` takes differently.

    def _own_rows(self, edges: Edges) -> Tensor | slice:
        return slice(None)

    def _owns(self, keys: Tensor) -> Tensor:
        return torch.ones_like(keys, dtype=torch.bool)

    def _with_twins(self, ends: Tensor, values: Tensor) -> Tensor:
        """A row for each edge between these keys, plus that of any other worker who has it."""
        return values

    def _connect(self, ends: Tensor) -> tuple[Tensor, Tensor, Graph]:
        """The keys at these ends, the ends by their place among those, and their graph."""
        keys, ends = ends.unique(return_inverse=True)
        return keys, ends, Graph.of(ends, len(keys))

    def _connected(self, snapshot: Snapshot, is_end: Tensor) -> Snapshot:
        return snapshot


def _totals(ends: Tensor, edges: Edges, nodes: int, now: int) -> Tensor:
    """[4, 2, nodes] by role: transactions in this window and in all ten, then their amounts."""
    current, size = (edges.window == now).float(), edges.size.float()
    values = torch.stack([current, torch.ones_like(size), current * size, size])
    totals = values.new_zeros(4, 2, nodes)
    return totals.scatter_add_(2, ends.expand(4, -1, -1), values[:, None].expand(-1, 2, -1))
