"""Analysts' verdicts: each becomes a label on its transaction, and a reward for GraphUCB."""

from collections import ChainMap, Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from eddywatch.consumers.alerts.candidates import WindowCandidates
from eddywatch.consumers.alerts.explaining import Explanation, alert_id_of
from eddywatch.models.ensemble.contexts import translated
from eddywatch.models.graphucb import GraphUCB
from eddywatch.models.model import Model
from eddywatch.stream.labels import MOST_REMEMBERED, Labels, Verdict
from eddywatch.stream.state import State
from eddywatch.stream.transactions import keys_of

FEWEST_VERDICTS = 10
"""GraphUCB picks nothing before it has had this many."""

_MOST_RETAUGHT = 2000  # of the latest verdicts, since a window's alerts wait for it
_NO_CONTEXT = torch.zeros(0)


@dataclass
class _Raised:
    """An alert that can get a verdict."""

    keys: list[int]
    """Of the transaction, its sender and its receiver."""

    kind: str | None
    """Its strongest pattern, or "" if it has none. None if a rule or the watch-list raised it."""

    fraud: bool | None = None
    context: Tensor = _NO_CONTEXT
    """GraphUCB's x and y, as they were when its window closed."""


class Feedback:
    """The latest alerts with their verdicts, and the GraphUCB that those have taught.

    An alert without a verdict teaches nothing: unreviewed does not mean clean.
    """

    def __init__(self, seed: int) -> None:
        self.verdicts = 0
        """Those on alerts that have a context."""

        self._bandit = GraphUCB(arms=2, alpha=0.2, ridge=3.0, seed=seed)
        self._raised: dict[str, _Raised] = {}
        self._open: dict[str, _Raised] = {}  # those whose windows have yet to give their contexts
        self._held: dict[str, _Raised] = {}  # those that wait for the budget, with their contexts
        self._judged = Counter[tuple[str | None, bool]]()  # the verdicts on `_raised`, by kind
        self._signals: list[str] = []  # the detectors that the contexts have columns for

    @property
    def ready(self) -> bool:
        return self.verdicts >= FEWEST_VERDICTS

    def doubts(self, kind: str) -> bool:
        """Whether analysts have rejected most alerts on this pattern."""
        confirmed, rejected = self._judged[kind, True], self._judged[kind, False]
        return bool(kind) and confirmed + rejected >= FEWEST_VERDICTS and rejected > confirmed

    def remember(self, alert: Explanation, kind: str | None) -> None:
        """From now on it can get a verdict. `kind` is its pattern or "", and None for a rule's."""
        self._open[alert.alert_id] = _Raised(_keys_in(alert), kind)

    def add_contexts(self, candidates: WindowCandidates, rows: list[int]) -> None:
        """For the rows of a window that alerted, in either pass."""
        if not rows:
            return
        records, early = candidates.batch.transactions.take(np.array(rows)).records(), []
        for record, context in zip(records, self._contexts(candidates, rows), strict=True):
            if raised := self._open.pop(alert_id := alert_id_of(record), None):
                self._raised[alert_id] = _Raised(raised.keys, raised.kind, None, context.clone())
                early += [] if raised.fraud is None else [(alert_id, raised.fraud)]
        self._learn(early)
        if len(self._raised) > MOST_REMEMBERED:
            self._forget_the_oldest()

    def hold(self, candidates: WindowCandidates, rows: list[int]) -> None:
        """For the rows of a window that may alert later, and can get a verdict only then."""
        for row, context in zip(
            rows, self._contexts(candidates, rows) if rows else (), strict=True
        ):
            each, kind = candidates.explain(row), candidates.strongest_pattern(row)
            self._held[each.alert_id] = _Raised(_keys_in(each), kind, None, context.clone())

    def release(self, alert_id: str) -> None:
        self._raised[alert_id] = self._held.pop(alert_id)

    def keep_held(self, alert_ids: set[str]) -> None:
        self._held = {name: each for name, each in self._held.items() if name in alert_ids}

    def learn(self, verdicts: Sequence[Verdict]) -> tuple[Labels, list[Verdict]]:
        """Takes verdicts that have matured. Gives their labels, and those that have no alert."""
        if not verdicts:
            return Labels.none(), []
        known = ChainMap(self._open, self._raised)
        due = [verdict for verdict in verdicts if verdict.alert_id in known]
        for each in due:
            if each.alert_id in self._open:
                self._open[each.alert_id].fraud = each.fraud
        self._learn(
            [(each.alert_id, each.fraud) for each in due if each.alert_id not in self._open]
        )
        keys = np.array([known[each.alert_id].keys for each in due], np.int64).reshape(-1, 3)
        fraud, known_us = [each.fraud for each in due], [each.known_us for each in due]
        labels = Labels(keys[:, 0], keys.T[1:], np.array(fraud, bool), np.array(known_us, np.int64))
        return labels, [verdict for verdict in verdicts if verdict.alert_id not in known]

    def promise(self, candidates: WindowCandidates, rows: list[int]) -> list[float]:
        """GraphUCB's optimistic guess at the verdict on each."""
        return self._bandit.score(*self._contexts(candidates, rows).unbind(1)).tolist()

    def change_model(self, old: Model, new: Model) -> None:
        """Contexts are in a model's own terms, so the verdicts are learned anew in the next's."""
        if raised := [*self._raised.values(), *self._held.values()]:
            contexts, self._signals = translated(
                torch.stack([each.context for each in raised]),
                self._signals,
                *(each.on(torch.device("cpu"))[0] for each in (old, new)),
                same_kind=old.supervised == new.supervised,
            )
            for each, context in zip(raised, contexts, strict=True):
                each.context = context.clone()
        if self.ready:
            self._learn_afresh()

    def erase(self, accounts: set[int]) -> None:
        """Forgets the alerts on these accounts' transactions, and unlearns their verdicts."""
        self._open = {n: each for n, each in self._open.items() if accounts.isdisjoint(each.keys)}
        names = [name for name, each in self._raised.items() if not accounts.isdisjoint(each.keys)]
        judged = sum(self._raised[name].fraud is not None for name in names)
        for name in names:
            self._judge(self._raised.pop(name), None)
        self.verdicts = self.verdicts - judged if self._raised else 0
        if judged and self.ready:
            self._learn_afresh()

    def state(self) -> State:
        raised = self._raised.values()
        return {
            "verdicts": self.verdicts,
            "bandit": self._bandit.state() if self.ready else None,
            "raised": [
                [name, each.keys, each.kind, each.fraud] for name, each in self._raised.items()
            ],
            "open": [[name, each.keys, each.kind, each.fraud] for name, each in self._open.items()],
            "held": [
                [name, each.keys, each.kind, each.context] for name, each in self._held.items()
            ],
            "contexts": torch.stack([each.context for each in raised]) if raised else [],
            "signals": self._signals,
        }

    def restore(self, state: State) -> None:
        self.verdicts, self._signals = state["verdicts"], state["signals"]
        if state["bandit"]:
            self._bandit.restore(state["bandit"])
        raised = zip(state["raised"], state["contexts"], strict=True)
        self._raised = {
            name: _Raised(keys, kind, fraud, context)
            for (name, keys, kind, fraud), context in raised
        }
        self._open = {name: _Raised(*each) for name, *each in state["open"]}
        self._held = {name: _Raised(keys, kind, None, x) for name, keys, kind, x in state["held"]}
        judged = (each for each in self._raised.values() if each.fraud is not None)
        self._judged = Counter((each.kind, bool(each.fraud)) for each in judged)

    def _contexts(self, candidates: WindowCandidates, rows: list[int]) -> Tensor:
        if not (self._raised or self._held):
            self._signals = [*candidates.scored.ensemble.detectors]
        return candidates.scored.contexts(rows, self._signals)

    def _forget_the_oldest(self) -> None:
        """The rules' have a limit of their own, so that a noisy rule pushes out no model's."""
        for by_rule in False, True:
            names = [name for name, each in self._raised.items() if (each.kind is None) == by_rule]
            for oldest in names[:-MOST_REMEMBERED]:
                self._judge(self._raised.pop(oldest), None)

    def _learn(self, verdicts: Sequence[tuple[str, bool]]) -> None:
        """A verdict that overturns an earlier one cannot be subtracted, so all are learned anew."""
        afresh, judged = not self.ready, []
        for alert_id, fraud in verdicts:
            raised = self._raised[alert_id]
            if raised.fraud is None:
                judged.append(raised)
            afresh |= raised.fraud not in (None, fraud)
            self._judge(raised, fraud)
        self.verdicts += len(judged)
        if self.ready and afresh:
            self._learn_afresh()
        elif self.ready:
            self._teach(judged)

    def _judge(self, raised: _Raised, fraud: bool | None) -> None:
        for verdict, change in (raised.fraud, -1), (fraud, 1):
            if verdict is not None:
                self._judged[raised.kind, verdict] += change
        raised.fraud = fraud

    def _learn_afresh(self) -> None:
        self._bandit.fit(torch.stack([each.context[0] for each in self._raised.values()]))
        judged = [each for each in self._raised.values() if each.fraud is not None]
        self._teach(judged[-_MOST_RETAUGHT:])

    def _teach(self, judged: Sequence[_Raised]) -> None:
        if judged:
            x, y = torch.stack([each.context for each in judged]).unbind(1)
            self._bandit.learn(x, y, torch.tensor([each.fraud for each in judged]).float())


def _keys_in(alert: Explanation) -> list[int]:
    return [int(keys_of([alert.leg.id])[0]), alert.leg.sender.key, alert.leg.receiver.key]
