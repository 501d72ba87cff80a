"""The engine: transactions in, scores and alerts out. It has no clock and does no I/O."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import astuple, replace
from functools import partial
from typing import Any

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.candidates import OUTCOME
from eddywatch.consumers.alerts.issued import Issued
from eddywatch.consumers.alerts.policy import Alerted, Policy
from eddywatch.consumers.engine.arrival_pass import ArrivalPass, ScoredPiece
from eddywatch.consumers.engine.migration import FORMAT, upgrade_engine
from eddywatch.consumers.engine.refitting import Refitter
from eddywatch.consumers.engine.result import Arrivals, Result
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
from eddywatch.consumers.engine.warm_up import WarmUp, train_without_labels
from eddywatch.consumers.engine.window_pass import ScoredCut, WindowPass
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.ensemble.drift import Drift
from eddywatch.models.model import Model
from eddywatch.models.timing import Timer, untimed
from eddywatch.models.training.recipe import Track, untracked
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.labels import LabelBatch, LabelQueue, Labels, Verdict
from eddywatch.stream.state import State
from eddywatch.stream.store import open_windows
from eddywatch.stream.store.migration import rebuild
from eddywatch.stream.store.order import in_arrival_order
from eddywatch.stream.store.store import GraphStore, Piece
from eddywatch.stream.transactions import Transactions, Window

STAGES = (
    "store",
    "arrival",
    "graph",
    "subgraph",
    "dyngcn",
    "static",
    "patterns",
    "trees",
    "association",
    "custom",
    "blend",
    "alerts",
    "learn",
    "train",
)


class Engine:
    """The detector as a whole. It scores each transaction twice: on arrival, and with its window.

    `score` is the arrival pass, `close` begins the window pass, and `decide` ends it. `push` does
    all three. The same transactions in the same order give the same results, however they are cut
    into batches.

    Args:
        settings: Those of the model and the budget. The engine opens no file, so it ignores
            `model` and `allow_list`.
        window_us: A window's length.
        model: The model that alerts. With None, the engine trains one on its first 3,000
            transactions, and refits that as the stream grows.
        timer: Times each of the `STAGES`, as `with timer(stage): ...`.
        track: Shows the progress of training.
        runner: Runs the window pass. Default: in this process, on the settings' device.
        background: An executor with one thread, on which the window pass runs while arrivals go
            on. Default: the caller's thread.
        refits: Whether `push` runs a refit when one is due. If not, the caller may: see `refitter`.

    Raises:
        EddywatchError: If the model's window, memory or options contradict those given here.

    Example:
        >>> from eddywatch.stream.times import DAY_US
        >>> settings = EngineSettings(detectors="patterns", alert_threshold=0.5, device="cpu")
        >>> engine = Engine(settings, DAY_US, None)
        >>> ring = Transactions.of(["t1", "t2", "t3"], [*"ABC"], [*"BCA"], [1, 2, 3], 9e4)
        >>> engine.push(Window(0, ring))  # a cold start holds its first transactions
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
        background: Executor | None = None,
        refits: bool = True,
    ) -> None:
        self._settings, self._recipe = settings, recipe_of(settings, window_us)
        self._timer, self._track, self.device = timer, track, self._recipe.device
        self.labels = LabelQueue(window_us)
        self.warm_up, self._refits = WarmUp(), refits
        self.rollout = Rollout(self._checked(model), partial(memory_conflict, settings))
        self.refitter = Refitter(settings, window_us, self.rollout)
        self._policy = Policy(settings, window_us)
        self._unmatched: list[Verdict] = []  # for the next result
        self._pushed: Arrivals | None = None  # likewise
        self._store, self._arrivals = self._new_store(), ArrivalPass(timer)
        runner = runner or ModelRunner(self.device, timer)
        self._windows = WindowPass(runner, background, self._policy.prepare)
        self._windows.call(partial(runner.reset, window_us))
        self._update_models()

    @property
    def model(self) -> Model | None:
        """The model that alerts, or None during a cold start."""
        return self.rollout.alerting

    @property
    def drift(self) -> Drift | None:
        return self._windows.runner.drift

    @property
    def allow_list(self) -> AllowList:
        return self._policy.allowed

    @property
    def threshold_is_set_aside(self) -> bool:
        return bool(self.model and self._policy.threshold.is_set_aside(self.model))

    @property
    def warm_up_progress(self) -> float:
        return 1.0 if self.model else self.warm_up.progress

    @property
    def undecided(self) -> int:
        """The number of windows that have closed, and have yet to be decided."""
        return len(self._windows.closed)

    @property
    def undecided_transactions(self) -> int:
        """Theirs, duplicates included."""
        return sum(len(cut) + cut.duplicates for cut in self._windows.closed)

    @property
    def can_decide(self) -> bool:
        """Whether the oldest of them has been scored, so that `decide` will not wait."""
        return self._windows.is_ready

    def score(self, transactions: Transactions, alerted: Alerted | None = None) -> Arrivals:
        """The arrival pass: scores each transaction from those before it, and alerts at once.

        Each then waits for the close of its window or, if that has closed, of the next.

        Args:
            transactions: One or more, in the order of their arrival.
            alerted: Repeats a recorded decision: the transactions with these `payment_keys` alert,
                each in the stage named, and no others.

        Raises:
            EddywatchError: During a cold start, which takes whole windows by `push`.

        Example:
            >>> settings = EngineSettings(detectors="patterns", alert_threshold=0.999, device="cpu")
            >>> engine = Engine(settings, 60_000_000, None)
            >>> history = Window(0, Transactions.of(["t0"], ["X"], ["Y"], 0))
            >>> results = engine.push(history) + engine.finish()
            >>> arrivals = engine.score(Transactions.of(["t1"], ["A"], ["B"], 61_000_000, 9.5))
            >>> arrivals.score.shape, arrivals.alerts
            ((1,), [])
        """
        self._check_has_model()
        return self._alert(self._take(self._store.split(transactions)), alerted)

    @explaining_out_of_memory()
    def close(self, index: int, sweep: int | None = None) -> None:
        """Cuts a window from the store, and begins its window pass. `decide` gives the result.

        Args:
            index: The window's. All that waits in it, or in any before it, is taken.
            sweep: For stragglers. What waits in windows up to this one joins the last that closed.
        """
        self._check_has_model()
        self._take_verdicts(index)
        self._cut(index, sweep)

    @explaining_out_of_memory()
    def decide(self, alerted: Alerted | None = None) -> Result:
        """The result of the oldest window that is `undecided`. `alerted` is as in `score`."""
        scored = self._next_scored()
        self._dedicate_threshold(alerted)
        decide = partial(self._policy.decide_window, scored.candidates, alerted)
        with self._timer("alerts"):
            decision = self._windows.call(decide)
        if self._promote_if_ready() or scored.shadows:
            self._update_models()
        self._begin_next()
        result = replace(scored.result(), unmatched=self._unmatched, **vars(decision))
        pushed, self._pushed, self._unmatched = self._pushed, None, []
        return result.after(pushed) if pushed else result

    def push(self, window: Window, alerted: Alerted | None = None) -> list[Result]:
        """Scores a window's transactions on arrival, in time order, then closes and decides it.

        Args:
            window: Its index must not be below the last one's, or its transactions count as late.
                Those that `score` has taken into it belong to it too, and need not come again.
            alerted: As in `score`.

        Returns:
            The window's result, after those of any that were undecided. A cold start gives none at
            first, then all that it held at once.
        """
        if self.model:
            earlier = [self.decide(alerted) for _ in range(self.undecided)]
            if self._must_refit:
                self._refit()
            return [*earlier, self._step(window, alerted)]
        self.warm_up.hold(window)
        return self.finish(alerted) if self.warm_up.progress >= 1 else []

    def push_each(self, windows: Iterable[Window]) -> Iterator[Result]:
        """Gives the results of `push` for each window, and then those of `finish`.

        With a `background`, it is faster: a window's transactions are scored on arrival while the
        one before is in the window pass. Make no other call meanwhile. If it is cut short, the
        last window is `undecided`, and `decide` gives all its alerts.
        """
        for window in windows:
            if not self._can_look_ahead or self.undecided != bool(self._pushed):
                yield from self.push(window)
                continue
            scored = [*self._take(self._pieces(window))]
            if self._windows.takes_ahead:
                self._take_ahead(window)
            results = [self.decide()] if self._pushed else []
            self._close_pushed(window, self._alert(scored, None))
            yield from results
        yield from [self.decide()] if self._pushed else self.finish()

    @explaining_out_of_memory()
    def prime(self, window: Window) -> None:
        """Takes in a window of history, without scores or alerts."""
        if not self.model:
            self.warm_up.hold(window, primed=True)
            if self.warm_up.progress >= 1:
                self.finish()
            return
        self._check_is_decided()
        for piece in self._pieces(window):
            self._arrivals.take(self._store, piece)
        self._cut(window.index, window.last_swept)
        self._policy.budget.skip(len(self._next_scored().cut))
        self._update_models()

    @explaining_out_of_memory()
    def finish(self, alerted: Alerted | None = None, ahead: Window | None = None) -> list[Result]:
        """Ends a cold start now: trains on what it holds, and gives the held windows' results.

        With a model, it does nothing.

        Args:
            alerted: As in `score`.
            ahead: The first transactions of a window that is still open. They are trained on too,
                and are then the caller's to `score`.
        """
        if self.model or not (windows := self.warm_up.to_train_on([ahead] if ahead else [])):
            return []
        with self._timer("train"):
            self.rollout.begin_with(train_without_labels(windows, self._recipe, self._track))
        self.refitter.start()
        self.refitter.schedule.restart(len(windows), sum(len(w.transactions) for w in windows))
        self._update_models()
        return self._score_held(alerted)

    def learn(self, labels: Labels, verdicts: Sequence[Verdict] = ()) -> None:
        """Queues labels on transactions, and verdicts on alerts.

        Each counts, in both passes, from the first window that begins after it was known. Labels in
        the transactions' own rows need no call.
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
    def set_models(self, desired: DesiredModels, alerted: Alerted | None = None) -> list[Result]:
        """Begins a rollout: a new model runs beside the one in force, and takes over when ready.

        During a cold start it takes over at once, and this gives the results of what was held.
        A model whose memory is not the graph's does not run, and `rollout.refused` says so. Any
        model but a refit ends the refits.
        """
        self._check_is_decided()
        for model in desired.models:
            self._checked(model)
        if desired.model and desired.model.id != self.rollout.desired.ids[0]:
            self.refitter.schedule.restart()
            if not desired.model.refit_of:
                self.refitter.stop()
        self.rollout.desire(desired)
        self._promote_if_ready()
        self._update_models()
        return self._score_held(alerted) if self.model else []

    @explaining_out_of_memory()
    def state(self) -> State:
        """All that it remembers but its models, as tensors and JSON values, for `state.pack`."""
        return self.begin_state().result()

    def begin_state(self) -> Future[State]:
        """`state` as it is now. The large parts are copied in the background, as arrivals go on."""
        self._check_is_decided()
        large = {
            "store": self._store.begin_state(),
            "runner": self._windows.runner.state,
            "refitter": self.refitter.begin_state(),
        }
        small = {
            "format": FORMAT,
            "arrival": self._arrivals.state(),
            "labels": self.labels.state(),
            "unmatched": [*map(astuple, self._unmatched)],
            "policy": self._policy.state(),
            "warm_up": self.warm_up.state(),
            "rollout": self.rollout.state(),
        }
        return self._windows.submit(lambda: small | {name: save() for name, save in large.items()})

    @explaining_out_of_memory()
    def restore(self, state: State, model: Model | None, find: Find = lambda _: None) -> None:
        """Goes on as the engine that gave this state would have, in this release or an earlier.

        Args:
            state: From `state`.
            model: The model that alerted when the state was taken.
            find: Gives any other model that ran then, by its id, or None if that is lost.
        """
        self._check_is_decided()
        state = upgrade_engine(state)
        self.rollout.restore(
            state["rollout"], self._checked(model), lambda id: self._checked(find(id))
        )
        self._store = self._new_store()
        self._update_models()
        self._windows.call(partial(self._windows.runner.restore, state["runner"]))
        self._arrivals.restore(state["arrival"])
        self._policy.restore(state["policy"])
        if state["store"]:
            self._store.restore(state["store"])
        else:
            self.labels.restore({})  # or the transactions that come again would let some mature
            rebuild(self._store, state["released_graphs"])
            self._policy.budget.skip(self._store.log.end - 1)
        self.labels.restore(state["labels"])
        self._unmatched = [Verdict(*each) for each in state["unmatched"]]
        self.warm_up = WarmUp.restored(state["warm_up"])
        self.refitter.restore(state["refitter"])

    @property
    def _can_look_ahead(self) -> bool:
        """Whether no decision can change a later score, as a new model or a verdict would."""
        is_pending = self.rollout.standbys or self.labels.has_verdicts or self._must_refit
        return bool(self.model) and not is_pending

    @property
    def _must_refit(self) -> bool:
        return self._refits and self.refitter.is_due

    @explaining_out_of_memory()
    def _refit(self) -> None:
        with self._timer("train"):
            model = self.refitter.job().run(self._track)
        self.set_models(replace(self.rollout.desired, model=model))

    @explaining_out_of_memory()
    def _take_ahead(self, window: Window) -> None:
        """Puts a window in the graph. It stays open, since its arrivals have yet to alert."""
        self._windows.runner.take_ahead(
            self._store.cut(window.index, window.last_swept, preview=True)
        )

    def _cut(self, index: int, sweep: int | None) -> None:
        """Closes a window, and begins its window pass unless another's is under way."""
        self.refitter.add(cut := self._store.cut(index, sweep))
        self._windows.closed.append(cut)
        self._begin_next()

    def _step(self, window: Window, alerted: Alerted | None) -> Result:
        """One window's whole way."""
        arrivals = self._alert(self._take(self._pieces(window)), alerted)
        self._close_pushed(window, arrivals)
        return self.decide(alerted)

    def _close_pushed(self, window: Window, arrivals: Arrivals) -> None:
        self._pushed = arrivals
        self.close(window.index, window.last_swept)

    def _pieces(self, window: Window) -> Iterator[Piece]:
        return self._store.split(in_arrival_order(window.transactions), window.index)

    def _take(self, pieces: Iterable[Piece]) -> Iterator[ScoredPiece]:
        for piece in pieces:
            if not self._store.windows.is_open(piece.index):
                self._take_verdicts(piece.index)
            yield self._arrivals.take(self._store, piece)

    def _alert(self, scored: Iterable[ScoredPiece], alerted: Alerted | None) -> Arrivals:
        """Puts arrivals to the policy, and leaves word of the outcome for the window pass."""
        parts = []
        for piece in scored:
            self._dedicate_threshold(alerted)
            alerts: list[dict[str, Any]] = []
            if each := piece.candidates:
                with self._timer("alerts"):
                    alerts, outcomes = self._policy.decide_arrivals(each, alerted)
                if outcomes is not None:
                    self._store.windows.add_scores(each.index, each.batch, OUTCOME, outcomes)
            parts.append(replace(piece.arrivals, alerts=alerts))
        return Arrivals.join(parts)

    def _begin_next(self) -> None:
        pasts = {model_id: each.strengths for model_id, each in self.rollout.standbys.items()}
        budget = self._policy.budget
        self._windows.begin_next(
            ShadowQuery(pasts, budget.strengths, budget.share) if pasts else None
        )

    def _next_scored(self) -> ScoredCut:
        if not self.undecided:
            raise EddywatchError("No window is undecided. Close one first.")
        scored = self._windows.pop()
        self.rollout.record(scored.shadows, is_new_window=scored.cut.moves_on)
        return scored

    def _take_verdicts(self, index: int) -> None:
        labels, unmatched = self._policy.feedback.learn(self.labels.pop_verdicts(index))
        self._unmatched += unmatched
        if labels:
            self.learn(labels)

    def _score_held(self, alerted: Alerted | None) -> list[Result]:
        held, self.warm_up = self.warm_up, WarmUp()
        for window in held.primed:
            self.prime(window)
        return [self._step(each, alerted) for each in held.unscored]

    def _dedicate_threshold(self, alerted: Alerted | None) -> None:
        assert self.model
        desired = self.rollout.desired.model or self.model
        self._policy.threshold.dedicate(desired, replaying=alerted is not None)

    def _promote_if_ready(self) -> bool:
        if (successor := self.rollout.successor) and self.model:
            is_alike = self.rollout.is_alike(successor.model)
            past = self._policy.budget.strengths if is_alike else successor.strengths
            outgoing = self._policy.change_model(self.model, successor.model, past)
            self.rollout.promote(successor, outgoing)
        return bool(successor)

    def _new_store(self) -> GraphStore:
        memory, recipe = memory_of(self._settings, self.model), self._recipe
        return GraphStore(recipe.window_us, memory, recipe.capacity, self.labels)

    def _update_models(self) -> None:
        """Only a first model can bring another horizon, and the store is empty until then."""
        running, window_us = self.rollout.running, self._recipe.window_us
        self._store.memory = memory_of(self._settings, self.model)
        if self._store.memory.spans(window_us).horizon_us != self._store.spans.horizon_us:
            self._store = self._new_store()
        delays_us = (label_delay_of(self._settings, each) for each in running if each.supervised)
        self._store.wait_for_labels(max(delays_us, default=None))
        self._policy.cases.period = max(self._store.spans.horizon_us // (10 * window_us), 1)
        self._arrivals.set_models(running)
        if [each.id for each in running] != self._windows.runner.model_ids:
            self._windows.call(partial(self._windows.runner.set_models, running))

    def _check_has_model(self) -> None:
        if not self.model:
            raise EddywatchError(
                "There is no model to score with yet. Give the engine one, or push windows until"
                " its cold start ends."
            )

    def _check_is_decided(self) -> None:
        if self.undecided:
            raise EddywatchError("A window has closed and is undecided. Call `decide` first.")

    def _checked(self, model: Model | None) -> Model | None:
        if model:
            check_fits(model, self._settings, self._recipe.window_us, f"Model {model.id}")
        return model


def waiting_in(state: State) -> Transactions:
    """Those in an engine's state that were scored on arrival, and wait for their window."""
    store = state["store"]
    return open_windows.waiting_in(store["windows"]) if store else Transactions.concat([])
