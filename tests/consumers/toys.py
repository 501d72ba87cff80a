"""A quick engine, whose every alert depends on all the windows and labels before it."""

import secrets
from dataclasses import dataclass

import numpy as np
import torch

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.rollout import Rollout, ShadowScores
from eddywatch.consumers.engine.warm_up import WarmUp
from eddywatch.models.ensemble.ecdf import histogram
from eddywatch.stream.labels import LabelBatch, LabelQueue
from eddywatch.stream.times import SECOND_US

WARM_UP_WINDOWS = 3
WINDOW_US = 10 * SECOND_US


@dataclass
class ToyModel:
    id: str
    supervised, memory = False, None

    def save(self, folder):
        folder.mkdir()
        (folder / "id").write_text(self.id)

    @classmethod
    def load(cls, folder):
        return cls((folder / "id").read_text())


class ToyEngine:
    """Alerts on one transaction in three. Like a GPU, it never trains the same model twice.

    A verdict names an alert by its transaction's id, and the allow-list names transactions too.
    """

    device, drift, threshold_is_set_aside = "cpu", None, False

    def __init__(self):
        self.rollout, self.warm_up, self.labels = Rollout(), WarmUp(), LabelQueue(WINDOW_US)
        self.allow_list, self._digest, self._raised = AllowList(), 0, []

    @property
    def model(self):
        return self.rollout.alerting

    @property
    def warm_up_progress(self):
        return 1 if self.model else len(self.warm_up.windows) / WARM_UP_WINDOWS

    def learn(self, labels, verdicts=()):
        self.labels.add(LabelBatch.of(labels, verdicts))

    def never_repeat(self, alerts, state):
        """Its alerts' ids do not come from their transactions alone."""

    def allow(self, allowed):
        self.allow_list = allowed

    def prime(self, window):
        self._stir(window.index + sum(window.transactions["id_key"].tolist()))

    def push(self, window, alerted=None):
        if self.model:
            return [self._score(window, alerted)]
        self.warm_up.hold(window)
        return self.finish(alerted) if self.warm_up_progress >= 1 else []

    def set_models(self, desired, alerted=None):
        self.rollout.desire(desired)
        return self.finish(alerted) if self.model else []

    def finish(self, alerted=None):
        held, self.warm_up = self.warm_up.unscored, WarmUp()
        if held and not self.model:
            self.rollout.begin_with(ToyModel(secrets.token_hex(4)), len(held))
        return [self._score(each, alerted) for each in held]

    def _stir(self, number):
        self._digest = (self._digest * 31 + number) % 1_000_003

    def _use_labels(self, index):
        """Gives the verdicts that have no alert."""
        labels, verdicts = self.labels.pop_labels(index), self.labels.pop_verdicts(index)
        for label in sorted(np.stack([labels.known_us, labels.ids, labels.fraud], 1).tolist()):
            self._stir(sum(label))
        self._stir(sum(1 + each.fraud for each in verdicts if each.alert_id in self._raised))
        return [each for each in verdicts if each.alert_id not in self._raised]

    def _score(self, window, alerted):
        unmatched = self._use_labels(window.index)
        if successor := self.rollout.successor:
            self.rollout.promote(successor, successor.strengths)
        trials = dict.fromkeys(
            self.rollout.standbys, ShadowScores(histogram(torch.ones(1, 1)), [1, 1, 1])
        )
        self.rollout.record(trials, is_new_window=not window.stragglers)
        self.prime(window)
        keys = window.transactions.payment_keys.tolist()
        paid = {each["id"]: each for each in window.transactions.records()}
        ids = sorted(paid)
        allowed = {entry.account for entry in self.allow_list.allow}
        evident = ids[self._digest % 3 :: 3]
        chosen = [id for id in evident if id not in allowed]
        suppressed = len(evident) - len(chosen)
        if alerted is not None:
            pairs = zip(window.transactions["id"], keys, strict=True)
            chosen = sorted({id for id, key in pairs if key in alerted})
        alerts = [
            {
                "alert_id": f"{id}/{self._digest}",
                "case_id": id,
                "model": self.model.id,
                "transaction": paid[id],
            }
            for id in chosen
        ]
        self._raised += chosen
        self._stir(len(chosen) + suppressed)
        score = np.full(len(window.transactions), 0.5)
        decided = {"alerts": alerts, "suppressed": suppressed, "unmatched": unmatched}
        return Result(window.index, window.transactions, 0, score, **decided)

    def state(self):
        return {
            "digest": self._digest,
            "raised": [*self._raised],
            "allowed": self.allow_list.model_dump(mode="json"),
            "labels": self.labels.state(),
            "warm_up": self.warm_up.state(),
            "rollout": self.rollout.state(),
        }

    def restore(self, state, model, find):
        self._digest, self._raised = state["digest"], state["raised"]
        self.allow_list = AllowList.model_validate(state["allowed"])
        self.labels.restore(state["labels"])
        self.warm_up = WarmUp.restored(state["warm_up"])
        self.rollout.restore(state["rollout"], model, find)
