"""The transactions of one window that could alert, and their explanations."""

from collections.abc import Collection
from functools import cache, cached_property, partial

import torch
from torch import Tensor

from eddywatch.consumers.alerts.explaining import Explanation, OddestViews, explain
from eddywatch.models.scored_window import ScoreDetails, ScoredWindow, Shortlist
from eddywatch.stream.graph.subgraph import Subgraph

FEWEST_FETCHED, MOST_FETCHED = 32, 4096
"""Fetching a transaction's subgraph takes a pass over the live graph, so the next strongest come
with it: as many as have been explained so far, within these bounds."""


class Candidates:
    """A shortlist whose transactions are explained on demand. A row is a place in the shortlist."""

    def __init__(self, scored: ScoredWindow, listed: Shortlist) -> None:
        self.scored = scored
        self.edges, self.strength, self._refs = listed.edges, listed.strength, listed.refs
        self._fetched: dict[int, tuple[ScoreDetails, Subgraph, OddestViews]] = {}
        self._explanations: dict[int, Explanation] = {}

    def strongest_first(self, chosen: Tensor) -> list[int]:
        return self._ranking[chosen[self._ranking]].tolist()

    def rows_of(self, payment_keys: Collection[int]) -> list[int]:
        own = self.edges.payment_keys
        return self.strongest_first(torch.isin(own, own.new_tensor([*payment_keys])))

    def explain(self, row: int) -> Explanation:
        if row not in self._explanations:
            if (ref := int(self._refs[row])) not in self._fetched:
                self._fetch_from(row)
            detectors = self.scored.ensemble.detectors
            self._explanations[row] = explain(row, detectors, *self._fetched[ref])
        return self._explanations[row]

    def contexts(self, rows: list[int], signals: list[str]) -> Tensor:
        """GraphUCB's, with these signals."""
        return self.scored.contexts(self._refs[rows].tolist(), signals)

    @cached_property
    def _ranking(self) -> Tensor:
        return self.strength.argsort(descending=True, stable=True)

    @cached_property
    def _ranks(self) -> Tensor:
        return self._ranking.argsort()

    def _fetch_from(self, row: int) -> None:
        count = min(max(len(self._explanations), FEWEST_FETCHED), MOST_FETCHED)
        rows = self._ranking[int(self._ranks[row]) :][:count]
        refs, parties = self._refs[rows].tolist(), self.edges.ends[:, rows].unique().tolist()
        details = self.scored.details(refs)
        legs = [leg for each in details for legs in each.legs.values() for leg in legs]
        subgraph = self.scored.subgraph([*refs, *legs], parties)
        views = cache(partial(self.scored.oddest_views, parties))
        self._fetched |= {each.ref: (each, subgraph, views) for each in details}
