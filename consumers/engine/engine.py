"""The engine: windows in, scores and alerts out. It has no clock and does no I/O."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.issued import Issued, IssuedAlerts
from eddywatch.consumers.alerts.policy import Policy
from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.rollout import DesiredModels, Find, Rollout
from eddywatch.consumers.engine.runner import ModelRunner
from eddywatch.consumers.engine.setup import (
    check_fits,
    explaining_out_of_memory,
    memory_conflict,
    recipe_of,
)
from eddywatch.consumers.engine.succession import Succession
from eddywatch.consumers.engine.warm_up import WarmUp
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.ensemble.drift import Drift
from eddywatch.models.ensemble.ensemble import Timer, untimed
from eddywatch.models.model import Model
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Track, untracked
from eddywatch.stream.group import ALONE, Group, Value
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Window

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


class Engine:
    """The same windows give the same results. Without a model, it trains one on the first few.

    The graph remembers accounts and pairs for as long as the model's did in training. A model is
    refused, with `EddywatchError`, if its window or its memory contradicts what is given here.

    In a group, only the leader has one, and the others follow with a `ModelRunner` each.
    """

    def __init__(
        self,
        settings: EngineSettings,
        window_us: int,
        model: Model | None,
        *,
        timer: Timer = untimed,
        track: Track = untracked,
        group: Group = ALONE,
    ) -> None:
        self._settings, self._recipe = settings, recipe_of(settings, window_us)
        self._timer, self._track, self._group = timer, track, group
        self.device = self._recipe.device
        self._shard = ModelRunner(self.device, group, timer)
        self._policy = Policy(settings, window_us)
        self._warm_up = WarmUp()
        self.rollout = Rollout(self._checked(model), partial(memory_conflict, settings))
        self._succession = Succession(settings, self.rollout, self._shard, self._policy)
        group.each(self._shard.begin, self._recipe)
        self._succession.follow_roster()

    @property
    def model(self) -> Model | None:
        """The one that alerts."""
        return self.rollout.alerting

    @property
    def drift(self) -> Drift | None:
        return self._shard.scorer.drift if self._shard.scorer else None

    @property
    def threshold_is_set_aside(self) -> bool:
        return bool(self.model and self._policy.threshold.is_set_aside(self.model))

    @property
    def warm_up_progress(self) -> float:
        return 1.0 if self.model else self._warm_up.progress

    @explaining_out_of_memory()
    def push(self, window: Window, alerted: Collection[int] | None = None) -> list[Result]:
        """The window's result. A cold start gives none at first, then all that it held at once.

        `alerted` repeats a recorded decision: those with these `Transactions.payment_keys` alert,
        and no others.
        """
        if self.model:
            return [self._step(window, alerted, warm_up=False)]
        self._warm_up.hold(window)
        return self.finish(alerted) if self._warm_up.progress >= 1 else []

    def learn(self, labels: Labels, verdicts: Sequence[Verdict] = ()) -> None:
        """Each counts from the first window pushed from now on that begins after it was known."""
        if len(labels.ids):
            self._group.each(self._shard.learn, labels)
        self._policy.feedback.add(verdicts)

    def never_repeat(self, alerts: Iterable[Issued], state: State | None) -> None:
        """Keeps these alerts, and those of the engine that had this state, from being raised."""
        if state:
            self._policy.issued = IssuedAlerts.saved_in(state["policy"])
        self._policy.issued.add((each.alert_id, each.ts_us) for each in alerts)

    def allow(self, allowed: AllowList) -> None:
        """Put this allow-list in force."""
        self._policy.allowed = allowed

    @explaining_out_of_memory()
    def want(self, wanted: DesiredModels, alerted: Collection[int] | None = None) -> list[Result]:
        """A new model runs beside the one in force, and takes over when it is ready. During a
        warm-up it takes over at once, and scores what was held: those are the results.

        One whose memory is not the graph's does not run, and `roster.refused` says so.
        """
        for model in wanted.models:
            self._checked(model)
        self.rollout.want(wanted)
        self._succession.follow_roster()
        return self._score_held(alerted, warm_up=False) if self.model else []

    @explaining_out_of_memory()
    def prime(self, window: Window) -> None:
        """Take in a window of history, without alerts."""
        if self.model:
            self._score(window)
            self._succession.try_standbys()
            self._group.together(self._shard.advance, counts=False)
            self.rollout.postpone_refit()
            return
        self._warm_up.hold(window, primed=True)
        if self._warm_up.progress >= 1:
            self.finish()

    @explaining_out_of_memory()
    def finish(self, alerted: Collection[int] | None = None) -> list[Result]:
        """End a cold start now: train on the held windows, then score them."""
        held = self._warm_up
        if not held.windows:
            return []
        with self._timer("train"):
            plan = Plan.of(lambda: held.windows, use_labels=False)
            model = train(lambda: held.windows, self._recipe, plan, self._track)
        self.rollout.begin_with(model, len(held.windows))
        self._succession.follow_roster()
        return self._score_held(alerted, warm_up=True)

    def whole(self, results: Sequence[Result]) -> list[Result]:
        """The results of all fresh decisions since the last call, with the others' parts."""
        _, *others = self._group.each(self._shard.take_results)
        return [own.joined(*parts) for own, *parts in zip(results, *others, strict=True)]

    @explaining_out_of_memory()
    def state(self) -> State:
        return {
            "shard": self._shard.state(),
            "policy": self._policy.state(),
            "warm_up": self._warm_up.state(),
            "roster": self.rollout.state(),
        }

    @explaining_out_of_memory()
    def restore(self, state: State, model: Model | None, find: Find = lambda _: None) -> None:
        """`model` is the one that alerted when the state was taken. `find` gives any others."""
        self.rollout.restore(
            state["roster"], self._checked(model), lambda id: self._checked(find(id))
        )
        self._succession.follow_roster()
        self._shard.saved = state["shard"]
        self._group.together(self._shard.resume)
        self._policy.restore(state["policy"])
        self._warm_up = WarmUp()
        self._warm_up.restore(state["warm_up"])

    def _checked(self, model: Model | None) -> Model | None:
        if model:
            check_fits(model, self._settings, self._recipe.window_us, f"Model {model.id}")
        return model

    def _step(self, window: Window, alerted: Collection[int] | None, *, warm_up: bool) -> Result:
        labels, unmatched = self._policy.feedback.release(window.index * self._recipe.window_us)
        self.learn(labels)
        self._succession.choose_model(window, replaying=alerted is not None)
        self._score(window)
        self._succession.try_standbys()
        scorer, snapshot = self._shard.scorer, self._shard.scored.found.snapshot
        assert scorer
        with self._timer("alerts"):
            decision = self._policy.decide(
                scorer, snapshot, self._inquire, alerted, warm_up=warm_up
            )
        result = self._group.together(self._shard.advance, counts=alerted is None)
        return replace(result, **vars(decision), unmatched=unmatched)

    def _score_held(self, alerted: Collection[int] | None, *, warm_up: bool) -> list[Result]:
        held, self._warm_up = self._warm_up, WarmUp()
        for window in held.windows[: held.primed]:
            self.prime(window)
        return [self._step(each, alerted, warm_up=warm_up) for each in held.windows[held.primed :]]

    def _inquire(self, inquiry: Callable[..., Value], /, *args: Any, **kwargs: Any) -> Value:
        return self._group.together(self._shard.inquire, inquiry, args, kwargs)

    def _score(self, window: Window) -> None:
        self._shard.stage([window])
        self._group.together(self._shard.score, window.index, window.stragglers)
