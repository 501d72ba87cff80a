"""One worker's part of the engine: its accounts' graph, and the model at work on it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch

from eddywatch.consumers.result import Result
from eddywatch.models.model import Model
from eddywatch.models.panel import Timer, untimed
from eddywatch.models.scorer import Scored, Scorer
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.group import ALONE, Group, Value
from eddywatch.stream.labels import Labels
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window


class Shard:
    """The leader's `Engine` calls its methods on all workers. What differs between them, their
    records and their saved state, each is handed beforehand, through `stage` and `saved`."""

    scored: Scored
    """The window in hand."""

    saved: State

    def __init__(self, device: torch.device, group: Group = ALONE, timer: Timer = untimed) -> None:
        self.device, self.group, self._timer = device, group, timer

    def begin(self, recipe: Recipe, model: Model | None) -> None:
        """With an empty graph."""
        self._recipe = replace(recipe, device=self.device)
        self._graph = self._recipe.graph(
            labelled=bool(model and model.supervised), group=self.group
        )
        self._staged: dict[tuple[int, bool], Transactions] = {}
        self._results: list[Result] = []
        self.use(model)

    def use(self, model: Model | None) -> None:
        self.scorer = model and Scorer(model, self.device, self._timer)

    def stage(self, windows: Iterable[Window]) -> None:
        """This worker's records for windows that are about to be scored."""
        self._staged |= {(each.index, each.stragglers): each.transactions for each in windows}

    def learn(self, labels: Labels) -> None:
        self._graph.learn(labels)

    @torch.inference_mode()
    def score(self, index: int, stragglers: bool) -> None:
        assert self.scorer
        transactions = self._staged.pop((index, stragglers), None) or Transactions.concat([])
        window, recipe = Window(index, transactions, stragglers), self._recipe
        with self._timer("graph"):
            if self.scorer.model.supervised:
                delay_us = recipe.label_delay_us
                self._graph.learn(Labels.of_history(window, recipe.window_us, delay_us, self.group))
            snapshot = self._graph.advance(window)
        self.scored = self.scorer.score(snapshot)

    @torch.inference_mode()
    def inquire(self, inquiry: Callable[..., Value], args: Any, kwargs: Any) -> Value:
        return inquiry(self.scored, *args, **kwargs)

    @torch.inference_mode()
    def advance(self, *, counts: bool) -> Result:
        """Done with the window. If it `counts`, all but the leader keep their result."""
        assert self.scorer
        with self._timer("learn"):
            self.scorer.advance(self.scored)
        result = Result.of(self.scored)
        if counts and self.group.rank:
            self._results.append(result)
        del self.scored
        return result

    def take_results(self) -> list[Result]:
        results, self._results = self._results, []
        return results

    def state(self) -> State:
        return {"graph": self._graph.state(), "scorer": self.scorer and self.scorer.state()}

    def resume(self, model: Model | None) -> None:
        """From `saved`, which was taken under this model."""
        self._graph.restore(self.saved["graph"])
        self.use(model)
        if self.scorer:
            self.scorer.restore(self.saved["scorer"])
        del self.saved
