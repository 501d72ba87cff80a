"""How far recent transactions, and the detectors' signals on them, are from those of training."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from eddywatch.models.base_detector import Signal
from eddywatch.models.constants import indexes
from eddywatch.models.registry import PATTERNS
from eddywatch.stream.features import EDGE_FEATURES, ROUNDING, FeatureSet, columns
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State
from eddywatch.stream.transactions import EDGE_LIFETIME

STEADY_FEATURES = (
    "amount",
    "refund",
    "self_transfer",
    "common_neighbours",
    "amount_for_sender",
    "amount_for_receiver",
    "sender_pause",
    "receiver_pause",
    "pair_now",
    "reverse_now",
    "pair_pause",
)
"""Those that do not move with the age of the graph, as the share of first contacts does."""

SETTLING_WINDOWS = EDGE_LIFETIME
"""A model's first windows do not count: the graph is filling, and its weights are evolving."""

MOST_SAMPLED = 500
"""Of one window's transactions."""

FEWEST_SAMPLED = 2000
MEMORY_WINDOWS, MEMORY_SAMPLED = 20, 5000
"""The past fades over about this many windows, or this many transactions if those take longer."""

_BINS, _LEAST_SHARE = 10, 1e-3


def drift_sample(snapshot: Snapshot, signals: Tensor, features: tuple[str, ...]) -> Tensor:
    """[signals + features, n] of the new transactions, evenly spread over the window."""
    every = snapshot.arrived // MOST_SAMPLED + 1
    places = indexes((*columns(features, EDGE_FEATURES),), signals)
    values = snapshot.edge_features[::every].T.index_select(0, places)
    return torch.cat([signals[:, ::every], values])


def steady_features(features: FeatureSet) -> tuple[str, ...]:
    return tuple(name for name in STEADY_FEATURES if name in features.edges)


@dataclass(frozen=True)
class Drift:
    """Histograms over the training period's deciles, of that period and of recent windows.

    They give the population stability index, Σ (recent - trained) log(recent / trained). It never
    changes: `learned` gives the next one.
    """

    signals: tuple[Signal, ...]
    features: tuple[str, ...]
    edges: Tensor
    trained: Tensor
    recent: Tensor
    """These two are counts [signals + features, bins]."""

    windows: int = 0

    @classmethod
    def since(
        cls, signals: tuple[Signal, ...], features: tuple[str, ...], samples: list[Tensor]
    ) -> Self:
        """With these as its training period. Without any, it never gives an index."""
        rows = len(signals) + len(features)
        values = torch.cat([torch.zeros(rows, 0), *(each.cpu() for each in samples)], 1)
        edges = torch.zeros(rows, _BINS - 1)
        if values.numel():
            ranks = torch.arange(1, _BINS) * values.shape[1] // _BINS
            edges = values.sort(1).values[:, ranks] + ROUNDING  # many may share a value
        return cls.of(signals, features, edges, _counts(edges, values))

    @classmethod
    def of(
        cls, signals: tuple[Signal, ...], features: tuple[str, ...], edges: Tensor, trained: Tensor
    ) -> Self:
        return cls(signals, features, edges, trained, torch.zeros_like(trained))

    def only(self, signals: tuple[Signal, ...]) -> Self:
        rows = [*map(self.signals.index, signals), *range(len(self.signals), len(self.edges))]
        return self.of(signals, self.features, self.edges[rows], self.trained[rows])

    def learned(self, snapshot: Snapshot, signals: Tensor) -> Self:
        """With one more window."""
        recent = self.recent
        if self.windows >= SETTLING_WINDOWS:
            values = drift_sample(snapshot, signals, self.features)
            counts = snapshot.total(_counts(self.edges, values))
            faded = min(1 / MEMORY_WINDOWS, snapshot.arrived / MEMORY_SAMPLED)
            recent = counts.add_(recent, alpha=1 - faded)
        return replace(self, recent=recent, windows=self.windows + bool(snapshot.elapsed))

    def of_detector(self, name: str) -> float:
        """For `patterns`, that of the kind which has moved most."""
        chosen = [
            s for s in self.signals if s.name == name or (name, s.kind) == (PATTERNS, "evidence")
        ]
        return max((self._indexes.get(each, math.nan) for each in chosen), default=math.nan)

    def of_feature(self, name: str) -> float:
        return self._indexes.get(name, math.nan)

    def state(self) -> State:
        return {"recent": self.recent, "windows": self.windows}

    def restored(self, state: State) -> Self:
        return replace(self, recent=state["recent"].to(self.edges.device), windows=state["windows"])

    @cached_property
    def _indexes(self) -> dict[Signal | str, float]:
        """Each row's population stability index, once there are enough transactions."""
        counts = torch.stack([self.trained, self.recent]).cpu()
        totals = counts.sum(2, keepdim=True)
        if totals[1, 0] < FEWEST_SAMPLED or totals[0, 0] < FEWEST_SAMPLED / 4:
            return {}
        trained, recent = counts / totals + _LEAST_SHARE
        found = ((recent - trained) * (recent / trained).log()).sum(1)
        return dict(zip((*self.signals, *self.features), found.tolist(), strict=True))


def _counts(edges: Tensor, values: Tensor) -> Tensor:
    bins = torch.searchsorted(edges, values.to(edges.dtype).contiguous())
    return edges.new_zeros(len(edges), _BINS).scatter_(1, bins, 1, reduce="add")
