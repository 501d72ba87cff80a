"""The engine: transactions in, scores and alerts out. It has no clock and does no I/O."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
import torch

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.issued import Issued
from eddywatch.consumers.alerts.policy import Alerted
from eddywatch.consumers.engine.cold_start import ColdStart
from eddywatch.consumers.engine.fields import check_has_fields
from eddywatch.consumers.engine.migration import FORMAT, upgrade_engine
from eddywatch.consumers.engine.passes import Passes
from eddywatch.consumers.engine.refitting import Refitter
from eddywatch.consumers.engine.result import Arrivals, Result
from eddywatch.consumers.engine.rollout import DesiredModels, Find, Rollout
from eddywatch.consumers.engine.runner import ModelRunner
from eddywatch.consumers.engine.setup import (
    check_fits,
    explaining_out_of_memory,
    memory_conflict,
    recipe_of,
)
from eddywatch.consumers.engine.warm_up import WarmUp, train_without_labels
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.ensemble.drift import Drift
from eddywatch.models.model import Model
from eddywatch.models.rules import RuleSet
from eddywatch.models.timing import Timer, untimed
from eddywatch.models.training.recipe import Track, untracked
from eddywatch.stream.erasure import ErasureFilter, ErasureResult
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.labels import AccountLabel, IdLabel, LabelBatch, LabelQueue, Labels, Verdict
from eddywatch.stream.rates import Rates
from eddywatch.stream.state import State
from eddywatch.stream.store import open_windows
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import Transactions, Window, keys_of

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
            `model`, `allow_list`, `rules` and `rates`.
        window_us: A window's length.
        model: The model that alerts. With None, the engine trains one on its first 3,000
            transactions, and refits that as the stream grows.
        timer: Times each of the `STAGES`, as `with timer(stage): ...`.
        track: Shows the progress of training.
        runner: Runs the window pass. Default: in this process, on the settings' device.
        background: An executor with one thread, on which the window pass runs while arrivals go
            on. Default: the caller's thread.
        refits: Whether `push` runs a refit when one is due. If not, the caller may: see `refitter`.
        labels_by_id: Whether `learn` may get an `IdLabel`. That takes 24 bytes for each payment.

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
        labels_by_id: bool = True,
    ) -> None:
        self._settings, self._recipe = settings, recipe_of(settings, window_us)
        self._timer, self._track = timer, track
        self.rollout = Rollout(self._checked(model), partial(memory_conflict, settings))
        self.refitter, self._refits = Refitter(settings, window_us, self.rollout), refits
        runner = runner or ModelRunner(settings.device, timer)
        self.labels = LabelQueue(window_us, by_id=labels_by_id)
        self._passes = Passes(
            settings, window_us, self.rollout, self.labels, runner, background, timer
        )
        self._policy, self._windows = self._passes.policy, self._passes.windows
        self._cold_start = ColdStart(self._passes)
        self._pushed: Arrivals | None = None  # for the next result

    @property
    def model(self) -> Model | None:
        """The model that alerts, or None during a cold start."""
        return self.rollout.alerting

    @property
    def device(self) -> torch.device:
        """Where the window pass runs now."""
        return self._windows.runner.device

    @property
    def drift(self) -> Drift | None:
        return self._windows.runner.drift

    @property
    def allow_list(self) -> AllowList:
        return self._policy.allowed

    @property
    def rules(self) -> RuleSet:
        return self._policy.screener.rules

    @property
    def rates(self) -> Rates:
        return self._passes.rates

    @property
    def warm_up(self) -> WarmUp:
        """The windows that a cold start holds."""
        return self._cold_start.warm_up

    @property
    def threshold_is_set_aside(self) -> bool:
        return bool(self.model and self._policy.threshold.is_set_aside(self.model))

    @property
    def warm_up_progress(self) -> float:
        return 1.0 if self.model else self.warm_up.progress

    @property
    def waiting_labels(self) -> int:
        """The labels and verdicts that have yet to mature, or whose payment has yet to come."""
        return len(self.labels) + len(self._passes.store.matcher)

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
                each in the `stage` that `issued` gives for its alert, and no others.

        Raises:
            EddywatchError: During a cold start, which takes whole windows by `push`. Or if the
                model reads a field that these lack.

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
        self._check_has_fields(transactions, alerted)
        return self._passes.alert(self._passes.take(transactions), alerted)

    def screen(self, transactions: Transactions, alerted: Alerted | None = None) -> Arrivals:
        """During a cold start, raises the alerts of the rules and the watch-list at once.

        It takes any windows that are held and then these transactions, in time order, and skips
        those that it has seen under these rules. They must still be pushed, and no hit alerts or
        counts again then. A rule that reads known fraud waits until they are scored.
        With a model it does nothing, since `score` and `push` apply the rules.

        Returns:
            The `alerts` and the counts of the `rules`, with no transactions or scores.

        Example:
            >>> engine = Engine(EngineSettings(device="cpu"), 60_000_000, None)
            >>> engine.set_rules(RuleSet.parse('watch = [{account = "B", reason = "A mule"}]'))
            >>> (alert,) = engine.screen(Transactions.of(["t1"], ["A"], ["B"], 0, 9.5)).alerts
            >>> alert["reasons"][0]["text"]
            'The receiver B is on the watch-list: A mule'
        """
        if self.model or not self.rules:
            return Arrivals.join([])
        with self._timer("alerts"):
            return self._cold_start.screen(transactions, alerted)

    @explaining_out_of_memory()
    def close(self, index: int, sweep: int | None = None) -> None:
        """Cuts a window from the store, and begins its window pass. `decide` gives the result.

        Args:
            index: The window's. All that waits in it, or in any before it, is taken.
            sweep: For stragglers. What waits in windows up to this one joins the last that closed.
        """
        self._check_has_model()
        self.refitter.add(self._passes.close(index, sweep))

    @explaining_out_of_memory()
    def decide(self, alerted: Alerted | None = None) -> Result:
        """The result of the oldest window that is `undecided`. `alerted` is as in `score`."""
        result = self._passes.decide(alerted)
        pushed, self._pushed = self._pushed, None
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
            self._check_has_fields(window.transactions, alerted)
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
            results, self._pushed = self.advance(window)
            yield from results
        yield from [self.decide()] if self._pushed else self.finish()

    @explaining_out_of_memory()
    def advance(
        self, window: Window, alerted: Alerted | None = None
    ) -> tuple[list[Result], Arrivals]:
        """Decides the undecided windows, scores this one on arrival and closes it.

        The outcome is that of these steps in turn, but where it can, it scores while the window
        before is still in the window pass. It never refits. The arguments are as in `push`.

        Returns:
            The earlier windows' results, and this one's arrivals, whose alerts come after theirs.
        """
        self._check_has_model()
        self._check_has_fields(window.transactions, alerted)
        ahead = None
        if self._can_look_ahead and self.undecided <= 1:
            ahead = [*self._passes.take_window(window)]
            if self._windows.takes_ahead:
                self._passes.take_ahead(window)
        results = [self.decide(alerted) for _ in range(self.undecided)]
        scored = self._passes.take_window(window) if ahead is None else ahead
        arrivals = self._passes.alert(scored, alerted)
        self.close(window.index, window.last_swept)
        return results, arrivals

    @explaining_out_of_memory()
    def prime(self, window: Window) -> None:
        """Takes in a window of history, without scores or alerts."""
        if not self.model:
            self.warm_up.hold(window, primed=True)
            if self.warm_up.progress >= 1:
                self.finish()
            return
        self._check_is_decided()
        self._check_has_fields(window.transactions)
        self.refitter.add(self._passes.prime(window))

    @explaining_out_of_memory()
    def finish(self, alerted: Alerted | None = None, ahead: Window | None = None) -> list[Result]:
        """Ends a cold start now: trains on what it holds, and gives the held windows' results.

        With a model, it does nothing.

        Args:
            alerted: As in `score`.
            ahead: The first transactions of a window that is still open. They are trained on too,
                and are then the caller's to `score`.
        """
        if self.model or not (windows := self._cold_start.to_train_on([ahead] if ahead else [])):
            return []
        with self._timer("train"):
            self.rollout.begin_with(train_without_labels(windows, self._recipe, self._track))
        self.refitter.start()
        self.refitter.schedule.restart(len(windows), sum(len(w.transactions) for w in windows))
        self._passes.update_models()
        return self._score_held(alerted)

    def learn(
        self, labels: Labels | Sequence[IdLabel | AccountLabel], verdicts: Sequence[Verdict] = ()
    ) -> None:
        """Queues labels on transactions or accounts, and verdicts on alerts.

        Each counts, in both passes, from the first window that begins after it was known. Labels in
        the transactions' own rows need no call.
        """
        self.labels.add(LabelBatch.of(labels, verdicts))

    def allow(self, allowed: AllowList) -> None:
        """Puts this allow-list in force, in place of any other."""
        self._policy.allowed = allowed

    def set_rules(self, rules: RuleSet) -> None:
        """Puts these rules and this watch-list in force, in place of any others.

        They apply to all that has yet to be scored, and so to all that a cold start holds.
        """
        self._cold_start.rewind()
        self._policy.screener.rules = rules

    def set_rates(self, rates: Rates) -> None:
        """From now on, amounts are converted at these rates as they come in."""
        self._passes.rates = rates

    @explaining_out_of_memory()
    def erase(
        self, accounts: Sequence[str], until_us: int | Sequence[int] = -NEVER
    ) -> ErasureResult:
        """Forgets these accounts, with their transactions, features, labels, cases and verdicts.

        A later transaction that names one begins a new account. No window may be undecided.

        Args:
            accounts: As in a transaction.
            until_us: For all or for each. It spares what is dated later and has yet to be used:
                labels, and the transactions that a cold start holds.

        Example:
            >>> engine = Engine(EngineSettings(device="cpu"), 60_000_000, None)
            >>> engine.push(Window(0, Transactions.of(["t1", "t2"], [*"AB"], [*"BC"], 0)))
            []
            >>> engine.erase(["A", "Z"])
            ErasureResult(known=['A'], waiting={0: 1})
        """
        self._check_is_decided()
        erased = ErasureFilter(accounts, until_us)
        self.refitter.erase(erased.keys)
        stored, in_store = self._passes.erase(erased)
        held, in_hold = self._cold_start.erase(erased)
        is_known = np.isin(keys_of(accounts), np.append(stored, held))
        return ErasureResult([*compress(accounts, is_known)], dict(in_store + in_hold))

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
        self._passes.promote_if_ready()
        self._passes.update_models()
        return self._score_held(alerted) if self.model else []

    @explaining_out_of_memory()
    def state(self) -> State:
        """All that it remembers but its models, as tensors and JSON values, for `state.pack`."""
        return self.begin_state().result()

    def begin_state(self) -> Future[State]:
        """`state` as it is now. The large parts are copied in the background, as arrivals go on."""
        self._check_is_decided()
        large = self._passes.begin_state(), self.refitter.begin_state()
        small = {"format": FORMAT, "rollout": self.rollout.state(), **self._cold_start.state()}
        return self._windows.submit(lambda: small | large[0]() | {"refitter": large[1]()})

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
        self._passes.restore(state)
        self._cold_start = ColdStart.restored(self._passes, state)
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

    def _step(self, window: Window, alerted: Alerted | None) -> Result:
        """One window's whole way."""
        arrivals = self._passes.alert(self._passes.take_window(window), alerted)
        self._close_pushed(window, arrivals)
        return self.decide(alerted)

    def _close_pushed(self, window: Window, arrivals: Arrivals) -> None:
        self._pushed = arrivals
        self.close(window.index, window.last_swept)

    def _score_held(self, alerted: Alerted | None) -> list[Result]:
        held, self._cold_start = self.warm_up, ColdStart(self._passes)
        for window in held.primed:
            self.prime(window)
        return [self._step(each, alerted) for each in held.unscored]

    def _check_has_model(self) -> None:
        if not self.model:
            raise EddywatchError(
                "There is no model to score with yet. Give the engine one, or push windows until"
                " its cold start ends."
            )

    def _check_has_fields(self, transactions: Transactions, alerted: Alerted | None = None) -> None:
        """A recorded decision is repeated in any case, or a restart could never get past it."""
        if self.model and len(transactions) and alerted is None:
            check_has_fields(self.model, transactions.fields)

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
