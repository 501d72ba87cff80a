"""The arrival pass of the models that run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.candidates import ArrivalCandidates
from eddywatch.models.arrival_scorer import ArrivalScorer
from eddywatch.models.model import Model
from eddywatch.models.timing import Timer
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch

STRENGTH = "strength"
"""Among a waiting batch's `scores`. Each model's raw scores stand beside them, under its id."""


class ArrivalPass:
    """An `ArrivalScorer` for each running model that has one."""

    def __init__(self, timer: Timer) -> None:
        self._timer, self._scorers = timer, dict[str, ArrivalScorer | None]()

    def set_models(self, models: Sequence[Model]) -> None:
        """The first alerts. Those that were running already go on as they were."""
        self._alerting = models[0] if models else None
        self._scorers = {
            each.id: self._scorers.get(each.id) or each.arrival_scorer(self._timer)
            for each in models
        }

    def score(self, index: int, batch: Batch) -> tuple[Batch, ArrivalCandidates | None]:
        """Takes a batch of this window through every model.

        Returns:
            The batch with its `scores`, and the scores of the model that alerts, if that scores on
            arrival.
        """
        scores, candidates = dict[str, NDArray[np.floating]](), None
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
        return replace(batch, scores=scores), candidates

    def end_block(self) -> None:
        with self._timer("learn"):
            for scorer in filter(None, self._scorers.values()):
                scorer.end_block()

    def state(self) -> State:
        return {model_id: each.state() for model_id, each in self._scorers.items() if each}

    def restore(self, state: State) -> None:
        """From a state that was taken under the models that are set now."""
        for model_id, scorer in self._scorers.items():
            if scorer:
                scorer.restore(state[model_id])


def arrival_score(batch: Batch) -> NDArray[np.float64]:
    """NaN for those that came under a model which does not score on arrival."""
    return -np.expm1(-batch.scores.get(STRENGTH, np.full(len(batch), np.nan)))
