"""The live graph, and the models that run on it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eddywatch.consumers.alerts.candidates import WindowCandidates
from eddywatch.consumers.engine.devices import DeviceChooser
from eddywatch.consumers.engine.rollout import ShadowScores
from eddywatch.models.association import Association
from eddywatch.models.ensemble.drift import Drift
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.ensemble.ensemble import Ensemble
from eddywatch.models.model import Model
from eddywatch.models.scored_window import AnyScoredWindow, ScoredWindow
from eddywatch.models.scorer import Scorer
from eddywatch.models.threads import limit_torch
from eddywatch.models.timing import Timer, untimed
from eddywatch.stream.graph.closed import ClosedWindow
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State
from eddywatch.stream.store.open_windows import Cut


@dataclass(frozen=True)
class ShadowQuery:
    """A request to run the standbys on a window too, and compare them with the alerting model.

    A model's top transactions are those within `share` of its own past strengths.
    """

    standbys: dict[str, StreamingECDF]
    """Each one's past strengths, by its id."""

    alerting: StreamingECDF
    share: float


class ModelRunner:
    """The live graph, with a `Scorer` for each model that runs on it. `reset` it first.

    `sharded.ShardedRunner` does the same over several workers.

    Args:
        device: As --device.

    Attributes:
        device: Where they are now.
    """

    def __init__(self, device: str, timer: Timer = untimed) -> None:
        self.chooser, self._timer = DeviceChooser(device), timer
        self.device = self.chooser.device

    @property
    def drift(self) -> Drift | None:
        """That of the model which alerts."""
        return next((each.drift for each in self._scorers.values()), None)

    @property
    def model_ids(self) -> list[str]:
        return [*self._scorers]

    def reset(self, window_us: int) -> None:
        """Begins with an empty graph, and no model."""
        self._graph, self._scorers = self._new_graph(window_us), dict[str, Scorer]()
        self._window_us, self._ahead = window_us, deque[Snapshot]()

    def set_models(self, models: Sequence[Model]) -> None:
        """The first alerts. Those that were running already go on as they were."""
        self._scorers = {
            each.id: self._scorers.get(each.id) or self._new_scorer(each) for each in models
        }

    @torch.inference_mode()
    def move_to(self, device: str) -> None:
        """Goes on from the same state on another device, as a restart there would."""
        if torch.device(device) == self.device:
            return
        self.device = torch.device(device)
        graph = self._new_graph(self._window_us)
        graph.restore(self._graph.state())
        scorers = {}
        for model_id, old in self._scorers.items():
            scorers[model_id] = Scorer(old.model, self.device, self._timer)
            scorers[model_id].restore(old.state())
        self._graph, self._scorers = graph, scorers

    def takes_ahead(self) -> bool:
        """Whether `take_ahead` pays. On one core, this pass takes twice as long as the arrivals."""
        return self.chooser.for_large.type == "cpu" and torch.get_num_threads() == 1

    @torch.inference_mode()
    def take_ahead(self, cut: Cut) -> None:
        """Takes a window into the graph before its `score`, on the arrivals' thread.

        Another thread may be in `score` meanwhile, for a window that was taken ahead too.
        """
        with limit_torch(1):
            self._ahead.append(self._snapshot_of(ClosedWindow.of(cut)))

    @torch.inference_mode()
    def score(
        self, cut: Cut, query: ShadowQuery | None
    ) -> tuple[WindowCandidates, dict[str, ShadowScores | None]]:
        """Takes a window into the graph, unless it was taken ahead, and through every model.

        Returns:
            The scores of the model that alerts, and each standby's, or None if its scores are not
            finite.
        """
        if cut.moves_on:  # stragglers are no window, and leave the graph as large as it was
            self.chooser.take(len(cut))
        if self.chooser.device != self.device:
            self.move_to(str(self.chooser.device))
        batch, arrived = cut.batch, {}
        for model_id, scorer in self._scorers.items():
            raw = scorer.ensemble.on_arrival.completed(batch, batch.scores.get(model_id))
            arrived[model_id] = torch.from_numpy(raw)
        if self._ahead:
            snapshot = self._ahead.popleft()
            assert (snapshot.index, snapshot.arrived) == (cut.index, len(cut))
            scored, shadows = self._score_snapshot(snapshot, arrived, query)
        else:
            scored, shadows = self._score(ClosedWindow.of(cut), arrived, query)
        evidence = scored.ensemble.on_arrival.evidence_in(arrived[scored.model.id].numpy())
        return WindowCandidates(batch, scored, evidence), shadows

    @torch.inference_mode()
    def erase(self, keys: Tensor) -> None:
        """Forgets the accounts that have these keys."""
        self._graph.erase(keys := keys.to(self.device))
        for scorer in self._scorers.values():
            scorer.ensemble.erase(keys)

    def state(self) -> State:
        scorers = {model_id: each.state() for model_id, each in self._scorers.items()}
        return {"graph": self._graph.state(), "scorers": scorers}

    def restore(self, state: State) -> None:
        """From a state that was taken under the models that are set now."""
        self._ahead.clear()
        self._graph.restore(state["graph"])
        for model_id, scorer in self._scorers.items():
            scorer.restore(state["scorers"][model_id])

    def _new_scorer(self, model: Model) -> Scorer:
        scorer = Scorer(model, self.device, self._timer)
        if old := self._scorers.get(model.refit_of or ""):
            _inherit(scorer.ensemble, old.ensemble)
        return scorer

    def _new_graph(self, window_us: int) -> LiveGraph:
        return LiveGraph(window_us, self.device)

    @torch.inference_mode()
    def _score(
        self, window: ClosedWindow, arrived: dict[str, Tensor], query: ShadowQuery | None
    ) -> tuple[AnyScoredWindow, dict[str, ShadowScores | None]]:
        """`arrived` has the raw scores from each model's arrival pass."""
        return self._score_snapshot(self._snapshot_of(window), arrived, query)

    def _snapshot_of(self, window: ClosedWindow) -> Snapshot:
        with self._timer("graph"):
            return self._graph.take(window)

    def _score_snapshot(
        self, snapshot: Snapshot, arrived: dict[str, Tensor], query: ShadowQuery | None
    ) -> tuple[AnyScoredWindow, dict[str, ShadowScores | None]]:
        scorer = next(iter(self._scorers.values()))
        scored = scorer.score(snapshot, arrived[scorer.model.id])
        with self._timer("learn"):
            scorer.advance(scored)
        return scored, self._score_standbys(scored, arrived, query) if query else {}

    def _score_standbys(
        self, alerting: ScoredWindow, arrived: dict[str, Tensor], query: ShadowQuery
    ) -> dict[str, ShadowScores | None]:
        snapshot, theirs = alerting.snapshot, _is_top(alerting, query.alerting, query.share)
        shadows: dict[str, ShadowScores | None] = dict.fromkeys(query.standbys)
        for model_id, past in query.standbys.items():
            scorer = self._scorers[model_id]
            if scored := scorer.score_if_finite(snapshot, arrived[model_id]):
                scorer.advance(scored)
                own = _is_top(scored, past, query.share)
                tops = snapshot.total(torch.stack([own, theirs, own & theirs]).sum(1))
                shadows[model_id] = ShadowScores(scored.scores.histogram, tops.tolist())
        return shadows


def _inherit(refit: Ensemble, old: Ensemble) -> None:
    """Hands on what is known of each account, where that is on no model's own scale.

    Without their usual z-scores, accounts that are always odd would look newly so for some windows.
    The rest needs no lead-in: the GRUs score as well from their start, and so do the peer groups.
    """
    state, before = refit.state(), old.state()
    if refit.of_anomalies == old.of_anomalies:
        state["baselines"]["own"] = before["baselines"]["own"]
    if suspicion := before["replicated"].get(Association.name):
        state["replicated"][Association.name] = suspicion
    refit.restore(state)


def _is_top(scored: ScoredWindow, past: StreamingECDF, share: float) -> Tensor:
    return (past.share_above(scored.fused.strength[None].cpu())[0] <= share) & past.counts.any()
