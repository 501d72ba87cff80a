"""One worker's part of the engine: its accounts' graph, and the models at work on it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.rollout import ShadowScores
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.ensemble.ensemble import Timer, untimed
from eddywatch.models.model import Model
from eddywatch.models.scored_window import strengths
from eddywatch.models.scorer import Scored, Scorer
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.features.memory import GraphMemory
from eddywatch.stream.group import ALONE, Group, Value
from eddywatch.stream.labels import Labels
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window


class ModelRunner:
    """The leader's `Engine` calls its methods on all workers. What differs between them, their
    records and their saved state, each is handed beforehand, through `stage` and `saved`."""

    scored: Scored
    """The window in hand."""

    saved: State

    def __init__(self, device: torch.device, group: Group = ALONE, timer: Timer = untimed) -> None:
        self.device, self.group, self._timer = device, group, timer

    def begin(self, recipe: Recipe) -> None:
        """With an empty graph, and no model."""
        self._recipe = replace(recipe, device=self.device)
        self._graph = self._recipe.graph(labelled=False, group=self.group)
        self._staged: dict[tuple[int, bool], Transactions] = {}
        self._results: list[Result] = []
        self._scorers: dict[str, Scorer] = {}
        self.use([], recipe.label_delay_us)

    @property
    def memory(self) -> GraphMemory:
        return self._recipe.memory

    def remember(self, memory: GraphMemory) -> None:
        """For a first model that brings its own memory. The graph may hold labels by then."""
        self._recipe, state = replace(self._recipe, memory=memory), self._graph.state()
        self._graph = self._recipe.graph(labelled=False, group=self.group)
        self._graph.restore(state)

    def use(self, models: Sequence[Model], label_delay_us: int) -> None:
        """The first alerts. Those that were running already go on as they were."""
        self._scorers = {
            each.id: self._scorers.get(each.id) or Scorer(each, self.device, self._timer)
            for each in models
        }
        self.scorer = next(iter(self._scorers.values()), None)
        self._uses_labels = any(each.supervised for each in models)
        self._recipe = replace(self._recipe, label_delay_us=label_delay_us)
        self._graph.wait_for_labels(self._recipe.label_wait(labelled=self._uses_labels))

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
            if self._uses_labels:
                delay_us = recipe.label_delay_us
                self._graph.learn(Labels.of_history(window, recipe.window_us, delay_us, self.group))
            snapshot = self._graph.advance(window)
        self.scored = self.scorer.score(snapshot)

    @torch.inference_mode()
    def inquire(self, inquiry: Callable[..., Value], args: Any, kwargs: Any) -> Value:
        return inquiry(self.scored, *args, **kwargs)

    @torch.inference_mode()
    def try_out(
        self, pasts: Mapping[str, StreamingECDF], alerting_past: StreamingECDF, share: float
    ) -> dict[str, ShadowScores | None]:
        """These other models score the window and advance. A model's top transactions are those
        within this share of its own past strengths."""
        alerting = _is_top(self.scored, alerting_past, share)
        trials: dict[str, ShadowScores | None] = dict.fromkeys(pasts)
        for model_id, past in pasts.items():
            scorer = self._scorers[model_id]
            if scored := scorer.score_if_finite(self.scored.found.snapshot):
                scorer.advance(scored)
                own = _is_top(scored, past, share)
                tops = self.group.sum(torch.stack([own, alerting, own & alerting]).sum(1))
                trials[model_id] = ShadowScores(strengths(scored), tops.tolist())
        return trials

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
        scorers = {model_id: each.state() for model_id, each in self._scorers.items()}
        return {"graph": self._graph.state(), "scorers": scorers}

    def resume(self) -> None:
        """From `saved`, which was taken under the models in use."""
        self._graph.restore(self.saved["graph"])
        for model_id, scorer in self._scorers.items():
            scorer.restore(self.saved["scorers"][model_id])
        del self.saved


def _is_top(scored: Scored, past: StreamingECDF, share: float) -> torch.Tensor:
    return (past.share_above(scored.blended.strength[None].cpu())[0] <= share) & past.counts.any()
