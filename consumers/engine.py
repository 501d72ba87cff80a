"""The engine: windows in, scores and alerts out. It has no clock and does no I/O."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.policy import Decision, Policy
from eddywatch.consumers.settings import EngineSettings
from eddywatch.consumers.setup import explaining_out_of_memory, recipe_of
from eddywatch.consumers.warm_up import WarmUp
from eddywatch.models.model import Model
from eddywatch.models.panel import Timer, untimed
from eddywatch.models.scorer import Scored, Scorer
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Track, untracked
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window

STAGES = (
    "graph",
    "subgraph",
    "dyngcn",
    "static",
    "patterns",
    "trees",
    "blend",
    "alerts",
    "learn",
    "train",
)


@dataclass(frozen=True)
class Result:
    """What came of one window."""

    index: int
    transactions: Transactions
    """Those that were scored, in time order: all but the duplicates."""

    duplicates: int
    score: NDArray[np.float64]
    detectors: dict[str, NDArray[np.float64]]
    alerts: list[dict[str, Any]]
    withheld: int
    """Had the evidence, but not the budget, or their case had alerts enough."""

    live_edges: int
    live_accounts: int
    affected_accounts: int
    suppressed: int = 0
    """Had the evidence, but an account on the allow-list."""

    unmatched: Sequence[Verdict] = ()
    """Verdicts that fell due, on alerts that were never raised or are long forgotten."""


class Engine:
    """The same windows give the same results. Without a model, it trains one on the first few."""

    def __init__(
        self,
        settings: EngineSettings,
        window_us: int,
        model: Model | None,
        *,
        timer: Timer = untimed,
        track: Track = untracked,
    ) -> None:
        self._recipe = recipe_of(settings, window_us, model)
        self._timer, self._track = timer, track
        self.device = self._recipe.device
        self._graph = self._recipe.graph(labelled=bool(model and model.supervised))
        self._scorer = model and Scorer(model, self.device, timer)
        self._policy = Policy(settings, window_us, self.device)
        self._warm_up = WarmUp()

    @property
    def model(self) -> Model | None:
        return self._scorer.model if self._scorer else None

    @property
    def warm_up_progress(self) -> float:
        return 1.0 if self._scorer else self._warm_up.progress

    @explaining_out_of_memory()
    def push(self, window: Window, alerted: Collection[str] | None = None) -> list[Result]:
        """The window's result. A cold start gives none at first, then all that it held at once.

        `alerted` repeats a recorded decision: the transactions with these ids alert, and no others.
        """
        if self._scorer:
            return [self._step(self._scorer, window, alerted, warm_up=False)]
        self._warm_up.hold(window)
        return self.finish(alerted) if self._warm_up.progress >= 1 else []

    def learn(self, labels: Labels, verdicts: Sequence[Verdict] = ()) -> None:
        """Each counts from the first window pushed from now on that begins after it was known."""
        self._graph.learn(labels)
        self._policy.feedback.add(verdicts)

    def allow(self, allowed: AllowList) -> None:
        """Put this allow-list in force."""
        self._policy.allowed = allowed

    @explaining_out_of_memory()
    def prime(self, window: Window) -> None:
        """Take in a window of history, without alerts."""
        if self._scorer:
            with torch.inference_mode():
                self._scorer.advance(self._score(self._scorer, window))
            return
        self._warm_up.hold(window, primed=True)
        if self._warm_up.progress >= 1:
            self.finish()

    @explaining_out_of_memory()
    def finish(self, alerted: Collection[str] | None = None) -> list[Result]:
        """End a cold start now: train on the held windows, then score them."""
        held = self._warm_up
        if not held.windows:
            return []
        with self._timer("train"):
            plan = Plan.of(lambda: held.windows, use_labels=False)
            model = train(lambda: held.windows, self._recipe, plan, self._track)
        scorer = self._scorer = Scorer(model, self.device, self._timer)
        self._warm_up = WarmUp()
        for window in held.windows[: held.primed]:
            self.prime(window)
        return [
            self._step(scorer, each, alerted, warm_up=True) for each in held.windows[held.primed :]
        ]

    @explaining_out_of_memory()
    def state(self) -> State:
        return {
            "graph": self._graph.state(),
            "scorer": self._scorer and self._scorer.state(),
            "policy": self._policy.state(),
            "warm_up": self._warm_up.state(),
        }

    @explaining_out_of_memory()
    def restore(self, state: State, model: Model | None) -> None:
        """`model` is the one that was in force when the state was taken."""
        self._graph.restore(state["graph"])
        self._scorer = model and Scorer(model, self.device, self._timer)
        if self._scorer:
            self._scorer.restore(state["scorer"])
        self._policy.restore(state["policy"])
        self._warm_up.restore(state["warm_up"])

    @torch.inference_mode()
    def _step(
        self, scorer: Scorer, window: Window, alerted: Collection[str] | None, *, warm_up: bool
    ) -> Result:
        labels, unmatched = self._policy.feedback.release(window.index * self._recipe.window_us)
        self._graph.learn(labels)
        scored = self._score(scorer, window)
        with self._timer("alerts"):
            decision = self._policy.decide(scorer, scored, alerted, warm_up=warm_up)
        with self._timer("learn"):
            scorer.advance(scored)
        return _result(scored, decision, unmatched)

    def _score(self, scorer: Scorer, window: Window) -> Scored:
        window_us, delay_us = self._recipe.window_us, self._recipe.label_delay_us
        with self._timer("graph"):
            if scorer.model.supervised:
                self._graph.learn(Labels.of_history(window, window_us, delay_us))
            snapshot = self._graph.advance(window)
        return scorer.score(snapshot)


def _result(scored: Scored, decision: Decision, unmatched: Sequence[Verdict]) -> Result:
    snapshot, blended = scored.found.snapshot, scored.blended
    return Result(
        index=snapshot.index,
        transactions=snapshot.transactions,
        duplicates=snapshot.duplicates,
        score=blended.score.cpu().numpy(),
        detectors={name: each.cpu().numpy() for name, each in blended.detectors.items()},
        alerts=decision.alerts,
        withheld=decision.withheld,
        live_edges=len(snapshot.edges),
        live_accounts=len(snapshot.keys),
        affected_accounts=len(scored.found.affected.nodes),
        suppressed=decision.suppressed,
        unmatched=unmatched,
    )
