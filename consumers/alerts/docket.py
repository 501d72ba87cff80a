"""A scored window as the policy sees it, whichever workers hold it."""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Concatenate, Protocol

from torch import Tensor

from eddywatch.consumers.alerts import inquiries
from eddywatch.consumers.alerts.excerpt import Excerpt
from eddywatch.consumers.alerts.explaining import Explanation, explain
from eddywatch.consumers.alerts.inquiries import Lead, Shortlist
from eddywatch.models.attribution import oddest_view
from eddywatch.models.scorer import Scored
from eddywatch.stream.group import Arguments, Value
from eddywatch.stream.transactions import keys_of

LEADS_AT_ONCE = 32
"""Fetching one takes a pass over the live graph, so the next strongest come with it."""


class Inquire(Protocol):
    """Has every worker call a function on its own part of the window."""

    def __call__(
        self,
        inquiry: Callable[Concatenate[Scored, Arguments], Value],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Value: ...


class Docket:
    """The transactions that could alert. A row is a position among them."""

    def __init__(self, listed: Shortlist, inquire: Inquire, threshold: float | None) -> None:
        self.edges, self.strength, self._names = listed.edges, listed.strength, listed.names
        self._inquire, self._threshold = inquire, threshold or 0
        self._leads: dict[int, tuple[Lead, Excerpt]] = {}
        self._explanations: dict[int, Explanation] = {}

    def strongest_first(self, chosen: Tensor) -> list[int]:
        return self._ranking[chosen[self._ranking]].tolist()

    def rows_of(self, ids: Collection[str]) -> list[int]:
        keys = set(keys_of([*ids]).tolist())
        return [row for row, key in enumerate(self.edges.ids.tolist()) if key in keys]

    def explain(self, row: int) -> Explanation:
        if row not in self._explanations:
            name = int(self._names[row])
            if name not in self._leads:
                self._fetch_from(row)
            self._explanations[row] = explain(row, *self._leads[name], self._threshold, self._view)
        return self._explanations[row]

    def contexts(self, rows: list[int]) -> Tensor:
        return self._inquire(inquiries.contexts, self._names[rows].tolist())

    @cached_property
    def _ranking(self) -> Tensor:
        return self.strength.argsort(descending=True, stable=True)

    def _view(self, account: int) -> str | None:
        return self._inquire(oddest_view, account)

    def _fetch_from(self, row: int) -> None:
        rank = int((self._ranking == row).nonzero())
        rows = self._ranking[rank : rank + LEADS_AT_ONCE]
        names, parties = self._names[rows].tolist(), self.edges.ends[:, rows].flatten().tolist()
        found = self._inquire(inquiries.leads, names, parties)
        self._leads |= {lead.name: (lead, excerpt) for lead, excerpt in found}
