"""The live graph: windows go in, snapshots come out."""

import torch
from torch import Tensor

from eddywatch.stream.accounts import Accounts
from eddywatch.stream.edges import Edges
from eddywatch.stream.features import EDGE_FEATURES
from eddywatch.stream.frames import FrameRing, Frames
from eddywatch.stream.graph import Graph
from eddywatch.stream.labels import LabelQueue, Labels
from eddywatch.stream.memory import Memory
from eddywatch.stream.pairs import Pairs
from eddywatch.stream.snapshot import Snapshot
from eddywatch.stream.state import State
from eddywatch.stream.transactions import EDGE_LIFETIME, Transactions, Window

COMMON_NEIGHBOUR_LIMIT = 32
STRAGGLER_LIMIT = 1_000_000
"""Stragglers never age the graph, so past this many for one window the oldest edges make room."""


class LiveGraph:
    """The edges of the last ten windows, and what is remembered of their accounts."""

    def __init__(self, window_us: int, device: torch.device, memory: Memory | None = None) -> None:
        self.index: int | None = None
        self._watched = 0
        self._window_us, self._device, self._memory = window_us, device, memory or Memory()
        self._accounts = Accounts(window_us, device)
        self._pairs = Pairs(window_us, device)
        self._labels = LabelQueue(window_us, device)
        self._frames = FrameRing(device)
        self._live = Transactions.concat([])
        self._edges = Edges.of(self._live, 0, device)
        self._rows = self._edges.ends  # [2, live]: each end's row among the accounts
        self._limit = STRAGGLER_LIMIT

    def learn(self, labels: Labels) -> None:
        """Take in labels. Each counts from the first window that begins after it is known."""
        self._labels.add(labels)

    def advance(self, window: Window) -> Snapshot:
        """Move on to this window, over any gap. Stragglers join the current one instead."""
        before = window.index - 1 if self.index is None else self.index
        now = before if window.stragglers and self.index is not None else max(window.index, before)
        for empty in range(max(before + 1, now - EDGE_LIFETIME + 1), now):
            self._begin(empty)
            self._draw(empty, again=False)
        if now > before:
            self._begin(now)
            self._watched += min(now - before, EDGE_LIFETIME)
        edge_features = self._admit(window.transactions, now)
        new = len(edge_features["amount"])
        if now > before:
            self._limit = len(self._edges) + STRAGGLER_LIMIT
        self._drop_oldest(len(self._edges) - max(self._limit, new))
        keys, ends, graph, features, frames = self._draw(now, again=now == before)

        new_ends = ends[:, len(self._edges) - new :]
        common = graph.common_neighbours(new_ends, COMMON_NEIGHBOUR_LIMIT)
        edge_features["common_neighbours"] = common.log1p()
        self._edges.acquainted[len(self._edges) - new :] = common > 0
        is_touched = torch.zeros_like(keys).index_fill_(0, new_ends.flatten(), 1)
        return Snapshot(
            index=now,
            window_us=self._window_us,
            elapsed=now - before,
            watched=self._watched,
            account_memory=self._memory.least_for_accounts,
            keys=keys,
            graph=graph,
            features=features,
            frames=frames,
            live=self._live,
            edges=self._edges,
            ends=ends,
            touched=is_touched.nonzero().flatten(),
            new_ends=is_touched.cumsum(0)[new_ends] - 1,
            edge_features=torch.stack([edge_features[name] for name in EDGE_FEATURES], 1),
            duplicates=len(window.transactions) - new,
        )

    def state(self) -> State:
        return {
            "index": self.index,
            "watched": self._watched,
            "limit": self._limit,
            "accounts": self._accounts.state(),
            "pairs": self._pairs.state(),
            "labels": self._labels.state(),
            "frames": self._frames.state(),
            "live": self._live.to_bytes(),
            "edges": self._edges.state(),
            "rows": self._rows,
        }

    def restore(self, state: State) -> None:
        self.index, self._watched, self._limit = state["index"], state["watched"], state["limit"]
        self._accounts.restore(state["accounts"])
        self._pairs.restore(state["pairs"])
        self._labels.restore(state["labels"])
        self._frames.restore(state["frames"])
        self._live = Transactions.from_bytes(state["live"])
        self._edges = Edges.from_state(state["edges"], self._device)
        self._rows = state["rows"].to(self._device)

    def _begin(self, now: int) -> None:
        """Over a gap, a label finds its accounts as they were when the gap began."""
        since, self.index = now if self.index is None else self.index + 1, now
        self._drop_oldest(int((self._edges.window <= now - EDGE_LIFETIME).sum()))
        if changes := self._labels.release(now):
            self._accounts.learn(changes, since, now)
            self._pairs.learn(changes, since, now)

    def _drop_oldest(self, count: int) -> None:
        if count > 0:
            self._live = Transactions(self._live.table.slice(count))
            self._edges, self._rows = self._edges[count:], self._rows[:, count:]

    def _admit(self, transactions: Transactions, now: int) -> dict[str, Tensor]:
        """Add the transactions that are not duplicates, and give their features."""
        arrived = Edges.of(transactions, now, self._device)
        novel = arrived.novel(self._edges)
        edges = arrived[novel]
        per_window = (len(self._edges) + len(edges)) / min(self._watched, EDGE_LIFETIME)
        account_memory, pair_memory = self._memory.spans(self._window_us, per_window)
        edges, of_pairs = self._pairs.record(edges, now, pair_memory)
        rows, of_accounts = self._accounts.record(edges, now, account_memory)
        self._live = Transactions.concat([self._live, transactions.take(novel.cpu().numpy())])
        self._edges, self._rows = self._edges + edges, torch.cat([self._rows, rows], 1)
        return {
            "amount": edges.size.log1p().float(),
            "refund": (edges.amount < 0).float(),
            "self_transfer": (edges.ends[0] == edges.ends[1]).float(),
            **of_pairs,
            **of_accounts,
        }

    def _draw(self, now: int, *, again: bool) -> tuple[Tensor, Tensor, Graph, Tensor, Frames]:
        """Number the live accounts, and work out their adjacency, X and S."""
        keys, ends = self._edges.ends.unique(return_inverse=True)
        rows = torch.empty_like(keys).scatter_(0, ends.flatten(), self._rows.flatten())
        graph = Graph.of(ends, len(keys))
        totals = _totals(ends, self._edges, len(keys), now)
        features = self._accounts.features(rows, totals, graph.degrees(), now)
        frames = self._frames.push(rows, graph.propagate(features), replace=again)
        return keys, ends, graph, features, frames


def _totals(ends: Tensor, edges: Edges, nodes: int, now: int) -> Tensor:
    """[4, 2, nodes] by role: transactions in this window and in all ten, then their amounts."""
    current, size = (edges.window == now).float(), edges.size.float()
    values = torch.stack([current, torch.ones_like(size), current * size, size])
    totals = values.new_zeros(4, 2, nodes)
    return totals.scatter_add_(2, ends.expand(4, -1, -1), values[:, None].expand(-1, 2, -1))
