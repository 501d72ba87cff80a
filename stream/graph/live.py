"""The live graph: windows that were cut from the store go in, and snapshots come out."""

from collections import deque
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from eddywatch.stream.edges import Edges
from eddywatch.stream.features import BEFORE_FRAUD, EDGE_FEATURES, ON_ARRIVAL
from eddywatch.stream.features.accounts import AccountFeatures
from eddywatch.stream.features.pairs import PAIR_PAST, pair_features
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.closed import ClosedWindow
from eddywatch.stream.graph.frames import FrameRing, Frames
from eddywatch.stream.graph.nodes import Nodes
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.groups import Groups
from eddywatch.stream.state import State
from eddywatch.stream.store.known_fraud import FraudChanges
from eddywatch.stream.store.open_windows import Cut
from eddywatch.stream.tensors import asinh, which
from eddywatch.stream.transactions import EDGE_LIFETIME, Transactions

COMMON_NEIGHBOUR_LIMIT = 32
"""Only this many of an account's neighbours are tried, so that a hub costs no more."""

STRAGGLER_LIMIT = 1_000_000
"""Stragglers never age the graph, so past this many for one window the oldest edges make room."""

_OF_ACCOUNTS = ("amount_for_sender", "amount_for_receiver", "sender_pause", "receiver_pause")
_OF_WINDOW = EDGE_FEATURES[: -len(ON_ARRIVAL)]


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
        self._nodes = self._nobody = Nodes(self._edges.ids, self._edges.ids, self._edges.ends)
        self._admitted = 0  # ever; a step's edges have as their `arrival` what it was before them
        self._arrivals: deque[tuple[int, int]] = deque()  # of each live step, with its window
        self._limit = STRAGGLER_LIMIT
        self._knows_fraud = False  # of any account, on any worker

    def advance(self, cut: Cut) -> Snapshot:
        """Moves on to this window, over any gap."""
        return replace(self.take(ClosedWindow.of(cut)), batch=cut.batch)

    def skip(self, cut: Cut) -> None:
        """The same with no snapshot, which is most of the work. This window gets no frame, so the
        snapshots of the next nine windows have the wrong `frames`."""
        _, _, new, _ = self._enter(ClosedWindow.of(cut))
        self._nodes = self._nodes.merged(new)

    def take(self, window: ClosedWindow) -> Snapshot:
        """`advance`, on a worker that has no store. The snapshot has no `batch`."""
        now, arrived = window.index, len(window)
        window, elapsed, new, by_name = self._enter(window)
        keys, ends, graph, features, frames = self._draw(new, now, again=not elapsed)

        first_new = len(self._edges) - len(window)
        latest = ends[:, first_new:]
        common = graph.common_neighbours(latest, COMMON_NEIGHBOUR_LIMIT)
        by_name["common_neighbours"] = self._with_twins(window.ends, common).log1p()
        of_window = torch.stack([by_name[name] for name in _OF_WINDOW]).T
        on_arrival = asinh(window.features[:, len(PAIR_PAST) :].nan_to_num(), torch.float32)
        touched = torch.empty_like(new.keys).scatter_(0, new.ends.flatten(), latest.flatten())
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
            new=torch.arange(first_new, len(self._edges), device=self._device),
            window_rows=window.rows,
            touched=touched,
            new_ends=new.ends,
            edge_features=torch.cat([of_window, on_arrival], 1),
            profiles=window.profiles,
            arrived=arrived,
            live=self._admitted - self._oldest,
            batch=None,
        )
        return self._divided(snapshot)

    def erase(self, keys: Tensor) -> None:
        """Forgets these accounts and their edges. Until those would have expired, they still count
        in a snapshot's `live`."""
        self._keep(which(~torch.isin(self._edges.ends, keys).any(0)))
        self._frames.erase(keys)
        self._accounts.erase(keys)

    def state(self) -> State:
        counts = [self.index, self._limit, self._admitted, self._knows_fraud]
        return {
            "replicated": {"counts": counts, "arrivals": [*self._arrivals]},
            "accounts": self._accounts.state(),
            "frames": self._frames.state(),
            "edges": self._edges.state(),
        }

    def restore(self, state: State) -> None:
        self.index, self._limit, self._admitted, self._knows_fraud = state["replicated"]["counts"]
        self._arrivals = deque(map(tuple, state["replicated"]["arrivals"]))
        self._accounts.restore(state["accounts"])
        rows_of = partial(self._accounts.rows_of, now=self.index or 0)
        self._frames.restore(state["frames"], rows_of, self._accounts.row_limit)
        self._edges = Edges.from_state(state["edges"], self._device)
        ends = Groups.of(self._edges.ends.flatten())
        self._nodes = Nodes(ends.keys, rows_of(ends.keys), ends.unsorted(ends.group).view(2, -1))

    @property
    def _oldest(self) -> int:
        return self._arrivals[0][0] if self._arrivals else self._admitted

    def _enter(self, window: ClosedWindow) -> tuple[ClosedWindow, int, Nodes, dict[str, Tensor]]:
        """Gives our part of it on the device, and what `_move_to` and `_admit` do."""
        elapsed, ours = self._move_to(window), self._own_part(window).to(self._device)
        edges = ours.edges(arrival=self._admitted)
        self._count_in(len(window), window.index, elapsed)
        return ours, elapsed, *self._admit(ours, edges)

    def _move_to(self, window: ClosedWindow) -> int:
        """Gives the number of windows that have passed."""
        if not window.moves_on:
            return 0
        now, changes = window.index, window.changes
        before = now - 1 if self.index is None else self.index
        for empty in range(max(before + 1, now - EDGE_LIFETIME + 1), now):
            self._begin(empty, changes[changes.due <= empty])
            self._draw(self._nobody, empty, again=False)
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
            self._knows_fraud = True
            legs = Groups.of(torch.tensor(changes.ends.T.ravel(), device=self._device))
            self._accounts.learn(legs[self._own(legs.keys)], changes, since, now)

    def _count_in(self, arrived: int, now: int, elapsed: int) -> None:
        """Makes room for all workers' new edges."""
        if arrived:
            self._arrivals.append((self._admitted, now))
            self._admitted += arrived
        if elapsed:
            self._limit = self._admitted - self._oldest + STRAGGLER_LIMIT
        while self._admitted - self._oldest > self._limit and len(self._arrivals) > 1:
            self._arrivals.popleft()
            self._drop_expired()

    def _drop_expired(self) -> None:
        if count := int(torch.searchsorted(self._edges.arrival, self._oldest)):
            self._keep(slice(count, None))

    def _keep(self, edges: Tensor | slice) -> None:
        self._edges, self._nodes = self._edges[edges], self._nodes.with_edges(edges)

    def _admit(self, window: ClosedWindow, edges: Edges) -> tuple[Nodes, dict[str, Tensor]]:
        """Adds new edges to the live ones and to their accounts' sums.

        Returns:
            Their accounts, and those of their features that do not need the adjacency.
        """
        now, (failed, retried) = window.index, window.flags.unbind()
        log_amount = window.tried.abs().nan_to_num_().log1p_().float()
        past = window.numbers, window.features[:, : len(PAIR_PAST)].T.contiguous()
        strangers, of_pairs = pair_features(edges, log_amount, *past, self._window_us)

        legs = Groups.of(edges.ends.T.flatten())
        own, rows = self._own(legs.keys), torch.zeros_like(legs.keys)
        ours, of_edges = legs[own], torch.stack([log_amount, strangers & ~retried, failed])
        memory = max(window.account_windows, 2 * EDGE_LIFETIME)  # an account outlasts its frames
        rows[own], of_ours = self._accounts.record(ours, edges.ts_us, of_edges, now, memory)
        of_legs = of_ours.new_zeros(2, 2 * len(edges))
        of_legs.scatter_(1, ours.order.expand(2, -1), of_ours)
        of_accounts = self._with_twins(edges.ends, of_legs.view(2, -1, 2).transpose(0, 1))

        self._edges = Edges.concat([self._edges, edges])
        new = Nodes(legs.keys, rows, legs.unsorted(legs.group).view(-1, 2).T.contiguous())
        return new, {
            "amount": log_amount,
            "refund": (window.tried < 0).float(),
            "self_transfer": torch.eq(*edges.ends.unbind()).float(),
            **of_pairs,
            **dict(zip(_OF_ACCOUNTS, of_accounts.flatten(1).unbind(1), strict=True)),
        }

    def _draw(
        self, new: Nodes, now: int, *, again: bool
    ) -> tuple[Tensor, Tensor, Graph, Tensor, Frames]:
        """Numbers the live accounts, and works out their adjacency, X and S."""
        self._frames.drop(newest=again)
        if not self._knows_fraud:
            self._frames.narrow(BEFORE_FRAUD)
        self._nodes = nodes = self._nodes.merged(new)
        keys, ends, graph = self._connect(nodes.keys, nodes.ends)
        rows = nodes.rows[self._own(nodes.keys)]
        totals = _totals(ends, self._edges, len(keys), now)[..., : len(rows)]
        own = self._accounts.features(rows, totals, graph.degrees(), now, self._knows_fraud)
        features = graph.reach(own)
        smoothed = graph.sum(features, zeros=1)
        frames = self._frames.push(keys[: len(rows)], rows, smoothed, self._accounts.row_limit)
        return keys, ends, graph, features, frames

    # The steps that `distributed.live.ShardedLiveGraph` takes differently.

    def _own_part(self, window: ClosedWindow) -> ClosedWindow:
        return window

    def _own(self, keys: Tensor) -> slice:
        """Of these keys in order, the run whose accounts are kept here."""
        return slice(None)

    def _with_twins(self, ends: Tensor, values: Tensor) -> Tensor:
        """A row for each edge between these keys, plus that of any other worker who has it."""
        return values

    def _connect(self, keys: Tensor, ends: Tensor) -> tuple[Tensor, Tensor, Graph]:
        """The keys and the ends as the snapshot numbers them, and their graph."""
        return keys, ends, Graph.of(ends, len(keys))

    def _divided(self, snapshot: Snapshot) -> Snapshot:
        """With only the rows that are scored here."""
        return snapshot


def _totals(ends: Tensor, edges: Edges, nodes: int, now: int) -> Tensor:
    """[2, 4, nodes], as `AccountFeatures.features` takes them."""
    size = edges.amount.float().abs_().nan_to_num_()
    current = int(torch.searchsorted(edges.window, now))
    values = torch.stack([torch.ones_like(size), size])[:, None].expand(-1, 2, -1)
    totals, ends = values.new_zeros(2, 4, nodes), ends.expand(2, -1, -1)
    totals[:, :2].scatter_add_(2, ends[..., current:], values[..., current:])
    totals[:, 2:].scatter_add_(2, ends, values)
    return totals
