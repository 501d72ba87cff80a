"""A scored window as the policy sees it, whichever workers hold it."""

from collections.abc import Callable, Collection
from functools import cache, cached_property, partial
from typing import Concatenate, Protocol

import torch
from torch import Tensor

from eddywatch.consumers.alerts.explaining import Explanation, Views, explain
from eddywatch.models import scored_window as inquiries
from eddywatch.models.ensemble.attribution import oddest_views
from eddywatch.models.scored_window import ScoreDetails, Shortlist
from eddywatch.models.scorer import Scored
from eddywatch.stream.graph.subgraph import Subgraph
from eddywatch.stream.group import Arguments, Value

FEWEST_LEADS, MOST_LEADS = 32, 4096
"""Fetching one takes a pass over the live graph, so the next strongest come with it: as many as
have been explained so far, within these bounds."""


class Inquire(Protocol):
    """Has every worker call a function on its own part of the window."""

    def __call__(
        self,
        inquiry: Callable[Concatenate[Scored, Arguments], Value],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Value: ...


class Candidates:
    """The transactions that could alert. A row is a position among them."""

    def __init__(self, listed: Shortlist, inquire: Inquire, threshold: float | None) -> None:
        self.edges, self.strength, self._names = listed.edges, listed.strength, listed.names
        self._inquire, self._threshold = inquire, threshold or 0
        self._leads: dict[int, tuple[ScoreDetails, Subgraph, Views]] = {}
        self._explanations: dict[int, Explanation] = {}

    def strongest_first(self, chosen: Tensor) -> list[int]:
        return self._ranking[chosen[self._ranking]].tolist()

    def rows_of(self, payment_keys: Collection[int]) -> list[int]:
        own = self.edges.payment_keys
        return self.strongest_first(torch.isin(own, own.new_tensor([*payment_keys])))

    def explain(self, row: int) -> Explanation:
        if row not in self._explanations:
            name = int(self._names[row])
            if name not in self._leads:
                self._fetch_from(row)
            lead, subgraph, views = self._leads[name]
            self._explanations[row] = explain(row, lead, subgraph, self._threshold, views)
        return self._explanations[row]

    def contexts(self, rows: list[int]) -> Tensor:
        return self._inquire(inquiries.contexts, self._names[rows].tolist())

    @cached_property
    def _ranking(self) -> Tensor:
        return self.strength.argsort(descending=True, stable=True)

    @cached_property
    def _ranks(self) -> Tensor:
        return self._ranking.argsort()

    def _fetch_from(self, row: int) -> None:
        count = min(max(len(self._explanations), FEWEST_LEADS), MOST_LEADS)
        rows = self._ranking[int(self._ranks[row]) :][:count]
        names, parties = self._names[rows].tolist(), self.edges.ends[:, rows].unique().tolist()
        leads, subgraph = self._inquire(inquiries.leads, names, parties)
        assert subgraph
        views = cache(partial(self._inquire, oddest_views, parties))
        self._leads |= {lead.name: (lead, subgraph, views) for lead in leads}
