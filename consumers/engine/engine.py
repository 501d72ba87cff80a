"""The engine: windows in, scores and alerts out. It has no clock and does no I/O."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.issued import Issued
from eddywatch.consumers.alerts.policy import Policy
from eddywatch.consumers.engine.migration import FORMAT, upgrade_engine
from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.rollout import DesiredModels, Find, Rollout
from eddywatch.consumers.engine.runner import ModelRunner, ShadowQuery
from eddywatch.consumers.engine.setup import (
    check_fits,
    explaining_out_of_memory,
    label_delay_of,
    memory_conflict,
    memory_of,
    recipe_of,
)
from eddywatch.consumers.engine.warm_up import WarmUp
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.ensemble.drift import Drift
from eddywatch.models.ensemble.ensemble import Timer, untimed
from eddywatch.models.model import Model
from eddywatch.models.scored_window import ScoredWindow
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Track, untracked
from eddywatch.stream.labels import LabelBatch, LabelQueue, Labels, Verdict
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Window

STAGES = (
    "graph",
    "subgraph",
    "dyngcn",
    "static",
    "patterns",
    "trees",
    "custom",
    "blend",
    "alerts",
    "learn",
    "train",
)


class Engine:
    """The detector as a whole: it takes windows in order, and gives scores and alerts.

    The same windows give the same results. The graph remembers accounts and pairs for as long as
    the model's did in training.

    Args:
        settings: Those of the model and the budget. The engine opens no file, so it ignores
            `model` and `allow_list`.
        window_us: A window's length.
        model: The model that alerts. With None, the engine trains one on its first windows.
        timer: Times each of the `STAGES`, as `with timer(stage): ...`.
        track: Shows the progress of a cold start's training.
        runner: Runs the graph and the models. Default: in this process, on the settings' device.

    Raises:
        EddywatchError: If the model's window, memory or options contradict those given here.

    Example:
        >>> from eddywatch.stream.times import DAY_US
        >>> from eddywatch.stream.transactions import Transactions
        >>> settings = EngineSettings(detectors="patterns", alert_threshold=0.5, device="cpu")
        >>> engine = Engine(settings, DAY_US, None)
        >>> ring = Transactions.of(["t1", "t2", "t3"], [*"ABC"], [*"BCA"], [1, 2, 3], 9e4)
        >>> engine.push(Window(0, ring))  # a cold start holds its first windows
        []
        >>> (result,) = engine.finish()
        >>> result.score.shape, [alert["transaction"]["id"] for alert in result.alerts]
        ((3,), ['t3'])
    """

    def __init__(
        self,
        settings: EngineSettings,
        window_us: int,
        model: Model | None,
        *,
        timer: Timer = untimed,
        track: Track = untracked,
        runner: ModelRunner | None = None,
    ) -> None:
        self._settings, self._recipe = settings, recipe_of(settings, window_us)
        self._timer, self._track, self.device = timer, track, self._recipe.device
        self.labels = LabelQueue(window_us)
        self.warm_up = WarmUp()
        self.rollout = Rollout(self._checked(model), partial(memory_conflict, settings))
        self._policy = Policy(settings, window_us)
        self._runner = runner or ModelRunner(self.device, timer)
        self._runner.reset(window_us, memory_of(settings, model))
        self._update_runner()

    @property
    def model(self) -> Model | None:
        """The model that alerts, or None during a cold start."""
        return self.rollout.alerting

    @property
    def drift(self) -> Drift | None:
        return self._runner.drift

    @property
    def allow_list(self) -> AllowList:
        return self._policy.allowed

    @property
    def threshold_is_set_aside(self) -> bool:
        return bool(self.model and self._policy.threshold.is_set_aside(self.model))

    @property
    def warm_up_progress(self) -> float:
        return 1.0 if self.model else self.warm_up.progress

    @explaining_out_of_memory()
    def push(self, window: Window, alerted: Collection[int] | None = None) -> list[Result]:
        """Scores the next window.

        Args:
            window: Its index must not be below the last one's, or its transactions count as late.
            alerted: Repeats a recorded decision: the transactions with these `payment_keys`
                alert, and no others.

        Returns:
            The window's result. A cold start gives none at first, then all that it held at once.
        """
        if self.model:
            return [self._step(window, alerted, warm_up=False)]
        self.warm_up.hold(window)
        return self.finish(alerted) if self.warm_up.progress >= 1 else []

    @explaining_out_of_memory()
    def prime(self, window: Window) -> None:
        """Takes in a window of history, without scores or alerts."""
        if self.model:
            self._score(window)
            self.rollout.postpone_refit()
            return
        self.warm_up.hold(window, primed=True)
        if self.warm_up.progress >= 1:
            self.finish()

    @explaining_out_of_memory()
    def finish(self, alerted: Collection[int] | None = None) -> list[Result]:
        """Ends a cold start now: trains on the held windows, and gives their results.

        With a model, it does nothing. `alerted` is as in `push`.
        """
        if not (held := self.warm_up.windows):
            return []
        with self._timer("train"):
            plan = Plan.of(lambda: held, use_labels=False)
            model = train(lambda: held, self._recipe, plan, self._track)
        self.rollout.begin_with(model, len(held))
        self._update_runner()
        return self._score_held(alerted, warm_up=True)

    def learn(self, labels: Labels, verdicts: Sequence[Verdict] = ()) -> None:
        """Queues labels on transactions, and verdicts on alerts.

        Each counts from the first window pushed from now on that begins after it was known. Labels
        in a window's own rows need no call.
        """
        self.labels.add(LabelBatch.of(labels, verdicts))

    def allow(self, allowed: AllowList) -> None:
        """Puts this allow-list in force, in place of any other."""
        self._policy.allowed = allowed

    def never_repeat(self, alerts: Iterable[Issued], state: State | None) -> None:
        """Keeps these alerts, and those of the engine that had this state, from being raised."""
        if state:
            self._policy.issued.restore(state["policy"]["issued"])
        self._policy.issued.add((each.alert_id, each.ts_us) for each in alerts)

    @explaining_out_of_memory()
    def set_models(
        self, desired: DesiredModels, alerted: Collection[int] | None = None
    ) -> list[Result]:
        """Begins a rollout: a new model runs beside the one in force, and takes over when ready.

        During a cold start it takes over at once, and this gives the results of what was held.
        A model whose memory is not the graph's does not run, and `rollout.refused` says so.
        """
        for model in desired.models:
            self._checked(model)
        self.rollout.desire(desired)
        self._update_runner()
        return self._score_held(alerted, warm_up=False) if self.model else []

    @explaining_out_of_memory()
    def state(self) -> State:
        """All that it remembers but its models, as tensors and JSON values, for `state.pack`."""
        return {
            "format": FORMAT,
            "runner": self._runner.state(),
            "labels": self.labels.state(),
            "policy": self._policy.state(),
            "warm_up": self.warm_up.state(),
            "rollout": self.rollout.state(),
        }

    @explaining_out_of_memory()
    def restore(self, state: State, model: Model | None, find: Find = lambda _: None) -> None:
        """Goes on as the engine that gave this state would have, in this release or an earlier.

        Args:
            state: From `state`.
            model: The model that alerted when the state was taken.
            find: Gives any other model that ran then, by its id, or None if that is lost.
        """
        state = upgrade_engine(state)
        self.rollout.restore(
            state["rollout"], self._checked(model), lambda id: self._checked(find(id))
        )
        self._update_runner()
        self._runner.restore(state["runner"])
        self.labels.restore(state["labels"])
        self._policy.restore(state["policy"])
        self.warm_up = WarmUp.restored(state["warm_up"])

    def _step(self, window: Window, alerted: Collection[int] | None, *, warm_up: bool) -> Result:
        """One window's whole way: verdicts, then scores, then alerts."""
        labels, unmatched = self._policy.feedback.learn(self.labels.pop_verdicts(window.index))
        if labels:
            self.learn(labels)
        self._choose_model(window, replaying=alerted is not None)
        scored = self._score(window)
        with self._timer("alerts"):
            decision = self._policy.decide(scored, alerted, warm_up=warm_up)
        return replace(self._runner.result(scored), **vars(decision), unmatched=unmatched)

    def _score(self, window: Window) -> ScoredWindow:
        if self._label_delay_us is not None:
            self.labels.add_history(window, self._label_delay_us)
        moves_on, budget = self._runner.moves_on(window), self._policy.budget
        labels = self.labels.pop_labels(window.index) if moves_on else Labels.none()
        pasts = {model_id: each.strengths for model_id, each in self.rollout.standbys.items()}
        query = ShadowQuery(pasts, budget.strengths, budget.share) if pasts else None
        scored, shadows = self._runner.score(window, labels, query)
        self.rollout.record(shadows, is_new_window=moves_on)
        if len(self.rollout.standbys) != len(pasts):
            self._update_runner()
        return scored

    def _score_held(self, alerted: Collection[int] | None, *, warm_up: bool) -> list[Result]:
        held, self.warm_up = self.warm_up, WarmUp()
        for window in held.primed:
            self.prime(window)
        return [self._step(each, alerted, warm_up=warm_up) for each in held.unscored]

    def _choose_model(self, window: Window, *, replaying: bool) -> None:
        """Stragglers belong to the window before, and so to its model."""
        rollout, policy, model = self.rollout, self._policy, self.model
        assert model
        policy.threshold.dedicate(rollout.desired.model or model, replaying=replaying)
        if (successor := rollout.successor) and not window.stragglers:
            outgoing = policy.change_model(model, successor.model, successor.strengths)
            rollout.promote(successor, outgoing)
            self._update_runner()

    def _update_runner(self) -> None:
        """Only a first model can bring another memory, and the graph is empty until then."""
        running = self.rollout.running
        if (memory := memory_of(self._settings, self.model)) != self._runner.memory:
            self._runner.reset(self._recipe.window_us, memory)
        delays_us = (label_delay_of(self._settings, each) for each in running if each.supervised)
        self._label_delay_us = max(delays_us, default=None)
        self._runner.set_models(running, self._label_delay_us)

    def _checked(self, model: Model | None) -> Model | None:
        if model:
            check_fits(model, self._settings, self._recipe.window_us, f"Model {model.id}")
        return model
