"""The arrival pass of the models that run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.candidates import STRENGTH, ArrivalCandidates
from eddywatch.consumers.engine.result import Arrivals
from eddywatch.models.arrival_scorer import ArrivalScorer
from eddywatch.models.model import Model
from eddywatch.models.threads import limit_torch
from eddywatch.models.timing import Timer
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.store import GraphStore, Piece, ends_block


@dataclass(frozen=True)
class ScoredPiece:
    """Arrivals that are ready for the policy."""

    index: int
    """That of their window."""

    batch: Batch
    arrivals: Arrivals
    """Still without alerts."""

    candidates: ArrivalCandidates | None
    """None if all were duplicates, or the model that alerts does not score on arrival."""


class ArrivalPass:
    """An `ArrivalScorer` for each running model that has one."""

    def __init__(self, timer: Timer) -> None:
        self._timer, self._scorers = timer, dict[str, ArrivalScorer | None]()

    def set_models(self, models: Sequence[Model]) -> None:
        """The first alerts. Those that were running already go on as they were."""
        before, self._alerting = self._scorers, models[0] if models else None
        self._scorers = {
            each.id: before.get(each.id) or each.arrival_scorer(self._timer) for each in models
        }
        if before and models and models[0].refit_of in before and models[0].id not in before:
            # It has had no trial, since its scores are on the same scale.
            old, new = (next(iter(each.values())) for each in (before, self._scorers))
            if old and new:
                new.strengths = old.strengths

    def take(self, store: GraphStore, piece: Piece) -> ScoredPiece:
        """One piece's way on arrival: into the store, and through every model."""
        with self._timer("store"):
            batch = store.add(piece)
        with limit_torch(1):  # a piece is too small to share out, and the other cores are busy
            scores, candidates = self._score(piece.index, batch)
        store.hold(piece, batch := replace(batch, scores=scores))
        if ends_block(batch):
            with self._timer("learn"), limit_torch(1):
                for scorer in filter(None, self._scorers.values()):
                    scorer.end_block()
        duplicates = len(piece.transactions) - len(batch)
        arrivals = Arrivals(batch.transactions, arrival_score(batch), duplicates)
        return ScoredPiece(piece.index, batch, arrivals, candidates)

    def state(self) -> State:
        return {model_id: each.state() for model_id, each in self._scorers.items() if each}

    def restore(self, state: State) -> None:
        """From a state that was taken under the models that are set now."""
        for model_id, scorer in self._scorers.items():
            if scorer:
                scorer.restore(state[model_id])

    def _score(self, index: int, batch: Batch) -> tuple[State, ArrivalCandidates | None]:
        """The batch's `scores`, and those of the model that alerts, if that scores on arrival."""
        scores, candidates = State(), None
        for model_id, scorer in self._scorers.items():
            if not (scorer and len(batch) and self._alerting):
                continue
            alerts = model_id == self._alerting.id
            if scored := scorer.score(batch) if alerts else scorer.score_if_finite(batch):
                with self._timer("learn"):
                    scorer.advance(scored)
                scores[model_id] = scored.raw
            if scored and alerts:
                candidates = ArrivalCandidates(index, scored, self._alerting, scorer)
                scores[STRENGTH] = candidates.strength
        return scores, candidates


def arrival_score(batch: Batch) -> NDArray[np.float64]:
    """NaN for those that came under a model which does not score on arrival."""
    strength = batch.scores.get(STRENGTH)
    return np.full(len(batch), np.nan) if strength is None else -np.expm1(-strength)
