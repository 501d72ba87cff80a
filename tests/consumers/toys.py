"""A quick engine, whose every alert depends on all the windows and labels before it."""

import secrets
from dataclasses import astuple, dataclass

import numpy as np
import torch

from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.rollout import Rollout, ShadowScores
from eddywatch.models.ensemble.ecdf import histogram
from eddywatch.stream.labels import Verdict
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.transactions import Transactions, Window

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
        self.rollout, self._held, self._digest = Rollout(), [], 0
        self._labels, self._verdicts, self._raised, self._allowed = [], [], [], []

    @property
    def model(self):
        return self.rollout.alerting

    @property
    def warm_up_progress(self):
        return 1 if self.model else len(self._held) / WARM_UP_WINDOWS

    def learn(self, labels, verdicts=()):
        self._labels += np.stack([labels.known_us, labels.ids, labels.fraud], 1).tolist()
        self._verdicts += verdicts

    def never_repeat(self, alerts, state):
        """Its alerts' ids do not come from their transactions alone."""

    def allow(self, allowed):
        self._allowed = [entry.account for entry in allowed.allow]

    def prime(self, window):
        self._stir(window.index + sum(window.transactions["id_key"].tolist()))

    def push(self, window, alerted=None):
        self._held.append(window)
        if not self.model and len(self._held) < WARM_UP_WINDOWS:
            return []
        return self.finish(alerted)

    def want(self, wanted, alerted=None):
        self.rollout.want(wanted)
        return self.finish(alerted) if self.model else []

    def finish(self, alerted=None):
        if self._held and not self.model:
            self.rollout.begin_with(ToyModel(secrets.token_hex(4)), len(self._held))
        held, self._held = self._held, []
        return [self._score(each, alerted) for each in held]

    def _stir(self, number):
        self._digest = (self._digest * 31 + number) % 1_000_003

    def _release(self, start_us):
        labels = [each for each in self._labels if each[0] < start_us]
        verdicts = [each for each in self._verdicts if each.known_us < start_us]
        self._labels = [each for each in self._labels if each[0] >= start_us]
        self._verdicts = [each for each in self._verdicts if each.known_us >= start_us]
        for label in sorted(labels, key=lambda each: each[0]):
            self._stir(sum(label))
        self._stir(sum(1 + each.fraud for each in verdicts if each.alert_id in self._raised))
        return [each for each in verdicts if each.alert_id not in self._raised]

    def _score(self, window, alerted):
        unmatched = self._release(window.index * WINDOW_US)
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
        evident = ids[self._digest % 3 :: 3]
        chosen = [id for id in evident if id not in self._allowed]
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
        held = [[each.index, each.transactions.to_bytes()] for each in self._held]
        lists = [self._labels, map(astuple, self._verdicts), self._raised, self._allowed]
        lists = [list(each) for each in lists]
        return {
            "digest": self._digest,
            "held": held,
            "lists": lists,
            "roster": self.rollout.state(),
        }

    def restore(self, state, model, find):
        self.rollout.restore(state["roster"], model, find)
        self._digest = state["digest"]
        self._held = [Window(index, Transactions.from_bytes(data)) for index, data in state["held"]]
        self._labels, verdicts, self._raised, self._allowed = state["lists"]
        self._verdicts = [Verdict(*each) for each in verdicts]
