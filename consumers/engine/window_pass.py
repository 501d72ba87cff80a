"""The window pass, which may run on a thread of its own while arrivals go on."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from eddywatch.consumers.alerts.candidates import WindowCandidates
from eddywatch.consumers.engine.arrival_pass import arrival_score
from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.rollout import ShadowScores
from eddywatch.consumers.engine.runner import ModelRunner, ShadowQuery
from eddywatch.models.threads import limit_torch
from eddywatch.stream.store.open_windows import Cut

Value = TypeVar("Value")


@dataclass(frozen=True)
class ScoredCut:
    """A window that is ready for the policy."""

    cut: Cut
    candidates: WindowCandidates
    shadows: dict[str, ShadowScores | None]
    """As `ModelRunner.score` gives them."""

    def result(self) -> Result:
        """Its scores and counts, still without alerts."""
        cut, batch, scored = self.cut, self.cut.batch, self.candidates.scored
        is_late = batch.transactions["ts_us"] // scored.model.window_us < cut.index
        return Result(
            index=cut.index,
            transactions=batch.transactions,
            duplicates=cut.duplicates,
            score=-np.expm1(-scored.scores.strength),
            detectors=scored.scores.detectors,
            arrival_score=arrival_score(batch),
            late=int(is_late.sum()) if cut.moves_on else len(batch),
            trained_on=int(scored.model.was_trained_on(batch.transactions).sum()),
            live_edges=scored.scores.live_edges,
            live_accounts=scored.scores.live_accounts,
            affected_accounts=scored.scores.affected_accounts,
            shortfall_us=cut.shortfall_us,
        )


class WindowPass:
    """The queue of closed windows, and the one way to the runner.

    One window is scored at a time, and the next only once that has been decided. So what the runner
    scores, and in what order, never depends on how long anything took. Which rows `prepare` asks
    about does, so a row's details must not depend on the rows that are fetched with it.

    Args:
        background: An executor with one thread. Without it, the caller's thread does the work.
        prepare: Is called in the background, with each window's scores.
    """

    def __init__(
        self,
        runner: ModelRunner,
        background: Executor | None,
        prepare: Callable[[WindowCandidates], None],
    ) -> None:
        self.runner, self._background, self._prepare = runner, background, prepare
        self.closed: deque[Cut] = deque()
        """Those that have not been decided, oldest first."""

        self._scoring: Future[ScoredCut] | None = None
        self._is_ahead = self._next_is_ahead = False  # of that window, and of the next to begin
        self.takes_ahead = background is not None and self.call(runner.takes_ahead)

    @property
    def is_ready(self) -> bool:
        return bool(self._scoring and self._scoring.done())

    def take_ahead(self, cut: Cut) -> None:
        """Puts the next window to close in the graph, on this thread. One may be undecided.

        Unless that one was taken ahead too, its pass has the graph, and so must end first.
        """
        if self._scoring and not self._is_ahead:
            wait([self._scoring])
        self.runner.take_ahead(cut)
        self._next_is_ahead = True

    def begin_next(self, query: ShadowQuery | None) -> None:
        """Begins on the oldest closed window, unless there is none or that has begun."""
        if self.closed and not self._scoring:
            cut, self._is_ahead, self._next_is_ahead = self.closed[0], self._next_is_ahead, False
            self._scoring = self.submit(lambda: self._score(cut, query))

    def pop(self) -> ScoredCut:
        """The oldest closed window, once it has been scored."""
        assert self._scoring
        scored, self._scoring = self._scoring.result(), None
        self.closed.popleft()
        return scored

    def call(self, work: Callable[[], Value]) -> Value:
        """Does work that uses the runner, and waits for it."""
        return self.submit(work).result()

    def submit(self, work: Callable[[], Value]) -> Future[Value]:
        """The same without waiting."""
        if self._background:
            return self._background.submit(work)
        done = Future[Value]()
        done.set_result(work())
        return done

    def _score(self, cut: Cut, query: ShadowQuery | None) -> ScoredCut:
        candidates, shadows = self.runner.score(cut, query)
        if self._background:
            self._prepare(candidates)
        return ScoredCut(cut, candidates, shadows)


def window_pass_thread(*, is_sharded: bool = False) -> ThreadPoolExecutor:
    """A `background`, on the caller's GPU and with all its threads but one.

    That core is for arrivals: an operation that had to share it would wait for its turn there.
    The leader of several workers needs only one, since the others run its window pass.
    """
    threads = 1 if is_sharded else max(torch.get_num_threads() - 1, 1)
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
    return ThreadPoolExecutor(1, "window-pass", _set_up_thread, (threads, gpu))


def _set_up_thread(threads: int, gpu: int | None) -> None:
    limit_torch(threads)
    if gpu is not None:
        torch.cuda.set_device(gpu)
