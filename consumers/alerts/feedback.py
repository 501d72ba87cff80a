"""Analysts' verdicts: each becomes a label on its transaction, and a lesson for GraphUCB."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from eddywatch.consumers.alerts.candidates import Candidates
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.models.graphucb import GraphUCB
from eddywatch.models.model import Model
from eddywatch.models.scored_window import translated
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.state import State

MOST_REMEMBERED = 50_000
"""A verdict can be given on this many of the latest alerts."""

MOST_WAITING = 100_000
FEWEST_VERDICTS = 10
"""GraphUCB picks nothing before it has had this many."""


@dataclass
class _Raised:
    keys: list[int]
    """Of the transaction, its sender and its receiver."""

    context: Tensor
    """GraphUCB's x and y, as they were when the alert went out."""

    fraud: bool | None = None


class Feedback:
    """An alert without a verdict teaches nothing: unreviewed does not mean clean."""

    def __init__(self, seed: int) -> None:
        self.verdicts = 0
        self._bandit = GraphUCB(arms=2, alpha=0.2, ridge=3.0, seed=seed)
        self._raised: dict[str, _Raised] = {}
        self._waiting: list[Verdict] = []

    @property
    def ready(self) -> bool:
        return self.verdicts >= FEWEST_VERDICTS

    def add(self, verdicts: Sequence[Verdict]) -> None:
        self._waiting += verdicts

    def remember(self, candidates: Candidates, alerts: Sequence[Explanation]) -> None:
        if not alerts:
            return
        edges = candidates.edges[rows := [each.row for each in alerts]]
        keys, contexts = (
            torch.cat([edges.ids[None], edges.ends]).T.tolist(),
            candidates.contexts(rows),
        )
        for each, own_keys, context in zip(alerts, keys, contexts, strict=True):
            self._raised[each.alert_id] = _Raised(own_keys, context.clone())
        for oldest in list(islice(self._raised, max(len(self._raised) - MOST_REMEMBERED, 0))):
            del self._raised[oldest]

    def release(self, before_us: int) -> tuple[Labels, list[Verdict]]:
        """Learn from the verdicts known by then. Gives their labels, and those with no alert."""
        if not self._waiting:
            return Labels.none(), []
        self._waiting.sort(key=lambda verdict: verdict.known_us)
        count = sum(verdict.known_us < before_us for verdict in self._waiting)
        due, unmatched = self._waiting[:count], self._waiting[count + MOST_WAITING :]
        self._waiting = self._waiting[count : count + MOST_WAITING]
        unmatched += [verdict for verdict in due if verdict.alert_id not in self._raised]
        due = [verdict for verdict in due if verdict.alert_id in self._raised]
        self._learn(due)
        keys = np.array([self._raised[each.alert_id].keys for each in due], np.int64).reshape(-1, 3)
        fraud, known_us = [each.fraud for each in due], [each.known_us for each in due]
        labels = Labels(keys[:, 0], keys.T[1:], np.array(fraud, bool), np.array(known_us, np.int64))
        return labels, unmatched

    def promise(self, candidates: Candidates, rows: list[int]) -> list[float]:
        """GraphUCB's optimistic guess at the verdict on each."""
        return self._bandit.score(*candidates.contexts(rows).unbind(1)).tolist()

    def change_model(self, old: Model, new: Model) -> None:
        """Contexts are in a model's own terms, so the verdicts are learned anew in the next's."""
        if raised := self._raised.values():
            contexts = translated(torch.stack([each.context for each in raised]), old, new)
            for each, context in zip(raised, contexts, strict=True):
                each.context = context.clone()
        if self.ready:
            self._learn_afresh()

    def state(self) -> State:
        raised = self._raised.values()
        return {
            "verdicts": self.verdicts,
            "bandit": self._bandit.state() if self.ready else None,
            "raised": [[name, each.keys, each.fraud] for name, each in self._raised.items()],
            "contexts": torch.stack([each.context for each in raised]) if raised else [],
            "waiting": [astuple(verdict) for verdict in self._waiting],
        }

    def restore(self, state: State) -> None:
        self.verdicts, self._waiting = state["verdicts"], [Verdict(*v) for v in state["waiting"]]
        if state["bandit"]:
            self._bandit.restore(state["bandit"])
        raised = zip(state["raised"], state["contexts"], strict=True)
        self._raised = {
            name: _Raised(keys, context, fraud) for (name, keys, fraud), context in raised
        }

    def _learn(self, verdicts: Sequence[Verdict]) -> None:
        """A verdict that overturns an earlier one cannot be subtracted, so all are learned anew."""
        afresh, lessons = not self.ready, []
        for verdict in verdicts:
            raised = self._raised[verdict.alert_id]
            if raised.fraud is None:
                lessons.append(raised)
            afresh |= raised.fraud not in (None, verdict.fraud)
            raised.fraud = verdict.fraud
        self.verdicts += len(lessons)
        if self.ready and afresh:
            self._learn_afresh()
        elif self.ready:
            self._teach(lessons)

    def _learn_afresh(self) -> None:
        self._bandit.fit(torch.stack([each.context[0] for each in self._raised.values()]))
        self._teach([each for each in self._raised.values() if each.fraud is not None][-2000:])

    def _teach(self, lessons: Sequence[_Raised]) -> None:
        if lessons:
            x, y = torch.stack([each.context for each in lessons]).unbind(1)
            self._bandit.learn(x, y, torch.tensor([each.fraud for each in lessons]).float())
