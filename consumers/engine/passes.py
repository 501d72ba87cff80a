"""A transaction's way through the store, both passes and the policy."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import astuple, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.consumers.alerts.on_arrival import decide_arrivals
from eddywatch.consumers.alerts.on_close import decide_window, prepare
from eddywatch.consumers.alerts.policy import Alerted, Policy
from eddywatch.consumers.engine.arrival_pass import ArrivalPass, ScoredPiece
from eddywatch.consumers.engine.result import Arrivals, Result
from eddywatch.consumers.engine.rollout import Rollout
from eddywatch.consumers.engine.runner import ModelRunner, ShadowQuery
from eddywatch.consumers.engine.setup import label_delay_of, memory_of, with_thresholds
from eddywatch.consumers.engine.window_pass import ScoredCut, WindowPass
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.timing import Timer
from eddywatch.stream.erasure import ErasureFilter
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.labels import LabelBatch, LabelQueue, Verdict
from eddywatch.stream.rates import Rates
from eddywatch.stream.state import State
from eddywatch.stream.store.migration import rebuild
from eddywatch.stream.store.open_windows import Cut
from eddywatch.stream.store.order import in_arrival_order
from eddywatch.stream.store.store import GraphStore, Piece
from eddywatch.stream.transactions import Transactions, Window


class Passes:
    """The store, the arrival pass, the window pass and the policy, under a rollout's models.

    These are the steps that the `Engine` puts in order. All but saving need a model.
    """

    def __init__(
        self,
        settings: EngineSettings,
        window_us: int,
        rollout: Rollout,
        labels: LabelQueue,
        runner: ModelRunner,
        background: Executor | None,
        timer: Timer,
    ) -> None:
        self._settings, self._window_us = settings, window_us
        self._rollout, self._timer = rollout, timer
        self.labels, self.rates = labels, Rates()
        self.policy = Policy(settings, window_us)
        self._unmatched: list[Verdict] = []  # for the next result
        self.store, self._arrivals = self.new_store(self.labels), ArrivalPass(timer)
        self.windows = WindowPass(runner, background, partial(prepare, self.policy))
        self.windows.call(partial(runner.reset, window_us))
        self.update_models()

    def new_store(self, labels: LabelQueue | None = None) -> GraphStore:
        memory = memory_of(self._settings, self._rollout.alerting)
        return GraphStore(self._window_us, memory, self._settings.capacity, labels)

    def take(self, transactions: Transactions) -> Iterator[ScoredPiece]:
        """Stores and scores these, in the order given."""
        return self._take(self.store.split(self.rates.convert(transactions)))

    def take_window(self, window: Window) -> Iterator[ScoredPiece]:
        """Stores and scores a window's transactions, in time order."""
        return self._take(self._pieces(window))

    def alert(self, scored: Iterable[ScoredPiece], alerted: Alerted | None) -> Arrivals:
        """Puts arrivals to the policy, and leaves word of the outcome for the window pass."""
        parts = []
        for piece in scored:
            self._dedicate_threshold(alerted)
            with self._timer("alerts"):
                decision = decide_arrivals(
                    self.policy, piece.index, piece.batch, piece.candidates, alerted
                )
            for name, values in decision.notes.items():
                self.store.windows.add_scores(piece.index, piece.batch, name, values)
            parts.append(piece.arrivals.decided(decision))
        return Arrivals.join(parts)

    def take_ahead(self, window: Window) -> None:
        """Puts a window in the graph. It stays open, since its arrivals have yet to alert."""
        cut = self.store.cut(window.index, window.last_swept, preview=True)
        self.windows.take_ahead(cut)

    def close(self, index: int, sweep: int | None) -> Cut:
        """Closes a window, and begins its window pass unless another's is under way."""
        self._take_verdicts(index)
        return self._cut(index, sweep)

    def decide(self, alerted: Alerted | None) -> Result:
        """Ends the oldest closed window's pass, and begins the next one's."""
        scored = self._next_scored()
        self._dedicate_threshold(alerted)
        decide = partial(decide_window, self.policy, scored.candidates, alerted)
        with self._timer("alerts"):
            decision = self.windows.call(decide)
        if self.promote_if_ready() or scored.shadows:
            self.update_models()
        self._begin_next()
        unmatched, self._unmatched = self._unmatched, []
        result = replace(scored.result(), withheld=len(decision.held_back), **vars(decision))
        labels = self.store.matcher.pop_unmatched()
        return replace(result, unmatched=unmatched, unmatched_labels=labels)

    def prime(self, window: Window) -> Cut:
        """A window's whole way, without the policy."""
        for piece in self._pieces(window):
            self._arrivals.take(self.store, piece)
        cut = self._cut(window.index, window.last_swept)
        self.policy.budget.skip(len(self._next_scored().cut))
        self.update_models()
        return cut

    def promote_if_ready(self) -> bool:
        rollout = self._rollout
        if (successor := rollout.successor) and rollout.alerting:
            is_alike = rollout.is_alike(successor.model)
            past = self.policy.budget.strengths if is_alike else successor.strengths
            outgoing = self.policy.change_model(rollout.alerting, successor.model, past)
            rollout.promote(successor, outgoing)
        return bool(successor)

    def update_models(self) -> None:
        """Only a first model can bring another horizon, and the store is empty until then."""
        running, window_us = with_thresholds(self._rollout.running, self._settings), self._window_us
        self.store.memory = memory_of(self._settings, self._rollout.alerting)
        if self.store.memory.spans(window_us).horizon_us != self.store.spans.horizon_us:
            self.store = self.new_store(self.labels)
        delays_us = (label_delay_of(self._settings, each) for each in running if each.supervised)
        self.store.wait_for_labels(max(delays_us, default=None))
        self.policy.cases.period = max(self.store.spans.horizon_us // (10 * window_us), 1)
        self._arrivals.set_models(running)
        if [each.id for each in running] != self.windows.runner.model_ids:
            self.windows.call(partial(self.windows.runner.set_models, running))

    def erase(self, erased: ErasureFilter) -> tuple[NDArray[np.int64], Counter[int]]:
        """As in `GraphStore.erase`."""
        keys, (known, waiting) = erased.keys, self.store.erase(erased)
        self.policy.erase(keys.tolist(), waiting.total())
        self.windows.call(partial(self.windows.runner.erase, torch.tensor(keys)))
        return known, waiting

    def begin_state(self) -> Callable[[], State]:
        """Gives a function that saves them as they are now. Call it once, in the window pass."""
        store = self.store.begin_state()
        small = {
            "arrival": self._arrivals.state(),
            "labels": self.labels.state(),
            "unmatched": [*map(astuple, self._unmatched)],
            "policy": self.policy.state(),
            "rates": self.rates.text,
            "device": self.windows.runner.chooser.state(),
        }
        return lambda: small | {"store": store(), "runner": self.windows.runner.state()}

    def restore(self, state: State) -> None:
        """Once the rollout has been restored."""
        self.store = self.new_store(self.labels)
        self.update_models()
        self.windows.call(partial(self.windows.runner.restore, state["runner"]))
        self.windows.runner.chooser.restore(state["device"])
        self._arrivals.restore(state["arrival"])
        self.policy.restore(state["policy"])
        if state["store"]:
            self.store.restore(state["store"])
        else:
            self.labels.restore({})  # or the transactions that come again would let some mature
            rebuild(self.store, state["released_graphs"])
            self.policy.budget.skip(self.store.log.end - 1)
        self.labels.restore(state["labels"])
        self._unmatched = [Verdict(*each) for each in state["unmatched"]]
        self.rates = Rates.parse(state["rates"])

    def _pieces(self, window: Window) -> Iterator[Piece]:
        transactions = in_arrival_order(self.rates.convert(window.transactions))
        return self.store.split(transactions, window.index)

    def _take(self, pieces: Iterable[Piece]) -> Iterator[ScoredPiece]:
        for piece in pieces:
            if not self.store.windows.is_open(piece.index):
                self._take_verdicts(piece.index)
            yield self._arrivals.take(self.store, piece)

    def _cut(self, index: int, sweep: int | None) -> Cut:
        self.windows.closed.append(cut := self.store.cut(index, sweep))
        self._begin_next()
        return cut

    def _begin_next(self) -> None:
        pasts = {model_id: each.strengths for model_id, each in self._rollout.standbys.items()}
        budget = self.policy.budget
        query = ShadowQuery(pasts, budget.strengths, budget.share) if pasts else None
        self.windows.begin_next(query)

    def _next_scored(self) -> ScoredCut:
        if not self.windows.closed:
            raise EddywatchError("No window is undecided. Close one first.")
        scored = self.windows.pop()
        self._rollout.record(scored.shadows, is_new_window=scored.cut.moves_on)
        return scored

    def _take_verdicts(self, index: int) -> None:
        labels, unmatched = self.policy.feedback.learn(self.labels.pop_verdicts(index))
        self._unmatched += unmatched
        if labels:
            self.labels.add(LabelBatch.of(labels, ()))

    def _dedicate_threshold(self, alerted: Alerted | None) -> None:
        desired = self._rollout.desired.model or self._rollout.alerting
        assert desired
        self.policy.threshold.dedicate(desired, replaying=alerted is not None)
