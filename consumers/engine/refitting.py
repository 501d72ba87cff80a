"""When a cold start's model is trained anew, and on what."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.engine.arrival_pass import arrival_score
from eddywatch.consumers.engine.recent_windows import MOST_TRANSACTIONS, RecentWindows
from eddywatch.consumers.engine.rollout import Rollout
from eddywatch.consumers.engine.setup import recipe_of, with_memory_of
from eddywatch.consumers.engine.warm_up import ENOUGH_TRANSACTIONS, train_without_labels
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.model import Model
from eddywatch.models.training.recipe import Recipe, Track, untracked
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.open_windows import Cut
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window

DEFAULT_EVERY_US = 7 * DAY_US

_SUSPECT_RATIO = 10
"""Traffic like that which a model learned from reaches this likelihood ratio at most one time in so
many, by Markov's inequality."""

_MOST_EXCESS = 1 / 32  # of the model's history: suspects beyond that bound, before it is outdated
_LEAST_GROWTH = 1 / 8  # so that a stream which stays strange has at most six refits as it doubles


@dataclass
class RefitSchedule:
    """The stream's length now, and when the newest model was trained or asked for.

    A young stream changes quickly, as strangers become regulars. So a refit is due whenever the
    stream has doubled, until it has `MOST_TRANSACTIONS`, or sooner if the model has come to suspect
    much of it. It is due after --refit-every too. By default that also takes half as many new
    transactions as the model learned from, which bounds the time spent on training for each.
    """

    windows: int = 0
    transactions: int = 0
    windows_then: int = 0
    transactions_then: int = 0
    excess: float = 0
    """A CUSUM of the suspects, less as many as there could be if nothing had changed."""

    def count(self, transactions: int, suspects: int = 0, *, is_new_window: bool) -> None:
        self.windows += is_new_window
        self.transactions += transactions
        self.excess = max(self.excess + suspects - transactions / _SUSPECT_RATIO, 0)

    def restart(self, more_windows: int = 0, more_transactions: int = 0) -> None:
        """For a model that has learned from the stream so far, and from so much that is to come."""
        self.windows_then = self.windows + more_windows
        self.transactions_then = self.transactions + more_transactions
        self.excess = 0

    def is_due(self, every_us: int | None, window_us: int) -> bool:
        """`every_us` is as --refit-every."""
        new, then = self.transactions - self.transactions_then, self.transactions_then
        if new <= 0:
            return False
        is_outdated = self.excess > _MOST_EXCESS * then and new >= _LEAST_GROWTH * then
        if then < MOST_TRANSACTIONS and (new >= then or is_outdated):
            return True
        is_old = (self.windows - self.windows_then) * window_us >= (every_us or DEFAULT_EVERY_US)
        return is_old and (every_us is not None or 2 * new >= min(then, MOST_TRANSACTIONS))


@dataclass(frozen=True)
class RefitJob:
    """All that one refit needs, so that another process can run it."""

    recent: RecentWindows
    recipe: Recipe
    replaces: str
    """The id of the model that alerts."""

    def run(self, track: Track = untracked) -> Model:
        """Without labels: a stream's are mostly on its own alerts, or still to come."""
        model = train_without_labels(self.recent.windows(), self.recipe, track)
        return model.as_refit_of(self.replaces)


class Refitter:
    """The keeper of the refits' schedule and, between `start` and `stop`, of their history.

    `replay` and the service both go by it, and so train the same models at the same windows. A
    live service scores on while it trains, so its schedule slips by that time.
    """

    def __init__(self, settings: EngineSettings, window_us: int, rollout: Rollout) -> None:
        self._settings, self._window_us, self._rollout = settings, window_us, rollout
        self.schedule = RefitSchedule()
        self._recent: RecentWindows | None = None

    @property
    def is_due(self) -> bool:
        """Never while the last one is still on trial, or it might never take over."""
        if not self._recent or self._recent.count < self._enough or self._rollout.incoming:
            return False
        return self.schedule.is_due(self._settings.refit_every, self._window_us)

    def windows_until_due(self, sizes: Sequence[int], held: int) -> int:
        """The fewest of the next windows after which a refit could be due, or else all of them.

        Args:
            sizes: The most transactions that each may have.
            held: The transactions that a cold start holds.
        """
        if self._recent:
            schedule, kept = replace(self.schedule), self._recent.count + held
            for count, size in enumerate(sizes, 1):
                schedule.count(size, suspects=size, is_new_window=True)
                is_enough = (kept := kept + size) >= self._enough
                if is_enough and schedule.is_due(self._settings.refit_every, self._window_us):
                    return count
        return len(sizes)

    def start(self) -> None:
        """It does nothing under --refit-every 0s."""
        if not self._recent and self._settings.refit_every != 0:
            self._recent = RecentWindows()
            self.schedule.restart()

    def stop(self) -> None:
        self._recent = None

    def add(self, cut: Cut) -> None:
        """Stragglers are left out of the history, since many have wrong clocks."""
        suspects = 0
        if self._recent and cut.moves_on:
            transactions = Transactions.concat([part.transactions for part in cut.parts])
            self._recent = self._recent.added(Window(cut.index, transactions))
            suspects = sum(map(self._suspects_in, cut.parts))
        self.schedule.count(len(cut), suspects, is_new_window=cut.moves_on)

    def erase(self, accounts: NDArray[np.int64]) -> None:
        self._recent = self._recent and self._recent.without(accounts)

    def job(self) -> RefitJob:
        """The refit that `is_due`. Give its model to `Engine.set_models`."""
        alerting = self._rollout.alerting
        assert alerting
        assert self._recent
        recipe = recipe_of(with_memory_of(self._settings, alerting), self._window_us)
        return RefitJob(self._recent, recipe, alerting.id)

    def _suspects_in(self, batch: Batch) -> int:
        """Those of the model that alerts. Its forerunner may have scored some of the window."""
        alerting = self._rollout.alerting
        if not alerting or alerting.id not in batch.scores:
            return 0
        is_own = ~np.isnan(batch.scores[alerting.id][:, 0])
        return int((arrival_score(batch)[is_own] >= _SUSPECT_RATIO / (_SUSPECT_RATIO + 1)).sum())

    @property
    def _enough(self) -> int:
        """The history that a refit needs, so that it knows no less than the model in force."""
        known = self._rollout.alerting.history_size if self._rollout.alerting else 0
        return max(min(known, MOST_TRANSACTIONS), ENOUGH_TRANSACTIONS)

    def begin_state(self) -> Callable[[], State]:
        """Gives a function that saves it as it is now, on any thread."""
        schedule, recent = [*astuple(self.schedule)], self._recent
        return lambda: {"schedule": schedule, "recent": recent and recent.state()}

    def restore(self, state: State) -> None:
        saved = state["recent"] if self._settings.refit_every != 0 else None
        self.schedule = RefitSchedule(*state["schedule"])
        self._recent = saved and RecentWindows.restored(saved)
