"""A quick engine, whose every score and alert depends on all that came before it, in order."""

import secrets
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
import torch

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine.result import Arrivals, Result
from eddywatch.consumers.engine.rollout import Rollout, ShadowScores
from eddywatch.consumers.engine.warm_up import WarmUp
from eddywatch.models.ensemble.ecdf import histogram
from eddywatch.models.rules import RuleSet
from eddywatch.stream.labels import LabelBatch, LabelQueue, matures_in
from eddywatch.stream.rates import Rates
from eddywatch.stream.store.order import in_arrival_order
from eddywatch.stream.times import NEVER, SECOND_US
from eddywatch.stream.transactions import Transactions, Window

WARM_UP_WINDOWS = 3
WINDOW_US = 10 * SECOND_US
LARGE = 100


def withheld_record(paid, digest=0):
    named = {"alert_id": f"{paid['id']}/{digest}", "case_id": None, "typology": None}
    return named | {"transaction": paid, "score": 0.5, "stage": "window", "cause": "budget"}


@dataclass
class ToyModel:
    id: str
    supervised, is_self_taught, memory, scores_on_arrival = False, False, None, True
    refit_of, history_size = None, 0

    def save(self, folder):
        folder.mkdir()
        (folder / "id").write_text(self.id)

    @classmethod
    def load(cls, folder):
        return cls((folder / "id").read_text())


class ToyWarmUp(WarmUp):
    """It goes by whole windows."""

    def is_enough_with(self, more):
        return False


class ToyEngine:
    """Like a GPU, it never trains the same model twice.

    A window's alerts are one in three of its transactions, and depend on the windows and labels
    before it. Arrival scores also depend on the order of arrivals, and on where decisions and
    labels fall among them. Only `LARGE` amounts alert on arrival: half of them.

    A verdict names an alert by its transaction's id, and the allow-list names transactions too.
    Rules match nothing, but their text and the rates' move every later arrival score.
    """

    device, drift, threshold_is_set_aside = "cpu", None, False

    def __init__(self, background=None):
        self.rollout, self.warm_up, self.labels = Rollout(), ToyWarmUp(), LabelQueue(WINDOW_US)
        self.allow_list, self._digest, self._raised = AllowList(), 0, []
        self.rules, self.rates = RuleSet(), Rates()
        self._background, self._arrival_digest, self._closed = background, 0, NEVER
        self._open, self._undecided, self._issued = [], deque(), set()

    @property
    def model(self):
        return self.rollout.alerting

    @property
    def warm_up_progress(self):
        return 1 if self.model else len(self.warm_up.windows) / WARM_UP_WINDOWS

    @property
    def waiting_labels(self):
        return len(self.labels)

    @property
    def undecided(self):
        return len(self._undecided)

    @property
    def undecided_transactions(self):
        return sum(len(window.transactions) for window, _ in self._undecided)

    @property
    def can_decide(self):
        return bool(self._undecided) and self._undecided[0][1].done()

    def learn(self, labels, verdicts=()):
        self.labels.add(LabelBatch.of(labels, verdicts))

    def never_repeat(self, alerts, state):
        """Only for those on arrival."""
        self._issued |= {each.payment_key for each in alerts if each.stage == "arrival"}

    def allow(self, allowed):
        self.allow_list = allowed

    def set_rules(self, rules):
        self.rules = rules

    def set_rates(self, rates):
        self.rates = rates

    def screen(self, transactions, alerted=None):
        return Arrivals.join([])

    def prime(self, window):
        self._closed = window.index
        self._stir_in(window)

    def score(self, transactions, alerted=None):
        assert self.model
        indexes = np.maximum(transactions["ts_us"] // WINDOW_US, self._closed + 1).tolist()
        keys, scores, alerts = transactions.payment_keys.tolist(), [], []
        known_us = [LabelBatch.from_bytes(each).known_us for each in self.labels.state().values()]
        matures = matures_in(np.concatenate([[], *known_us]), WINDOW_US)
        for row, (paid, key, index) in enumerate(
            zip(transactions.records(), keys, indexes, strict=True)
        ):
            seen = key + self._digest + int((matures <= index).sum())
            seen += len(self.rules.text) + 7 * len(self.rates.text)
            self._arrival_digest = digest = (self._arrival_digest * 31 + seen) % 1_000_003
            self._open.append((index, transactions.take(np.array([row]))))
            scores.append(digest / 1_000_003)
            is_evident = (paid["amount"] or 0) >= LARGE and digest % 2 and key not in self._issued
            if alerted is not None:
                is_evident = alerted.get(key) == "arrival" and paid["id"] not in self._raised
            if is_evident and paid["id"] not in self._raised and not self._allows(paid["id"]):
                alerts.append(self._alert(paid, "arrival", digest))
        return Arrivals(transactions, np.array(scores), 0, alerts)

    def close(self, index, sweep=None):
        last = index if sweep is None else sweep
        paid = Transactions.concat([each for at, each in self._open if at <= last])
        self._open, self._closed = [each for each in self._open if each[0] > last], index
        self._undecided.append((Window(index, paid, sweep is not None), self._later(None)))

    def decide(self, alerted=None):
        window, scored = self._undecided.popleft()
        scored.result()
        return self._decide(window, alerted)

    def push(self, window, alerted=None):
        if not self.model:
            self.warm_up.hold(window)
            return self.finish(alerted) if self.warm_up_progress >= 1 else []
        results, arrivals = self.advance(window, alerted)
        return [*results, self.decide(alerted).after(arrivals)]

    def advance(self, window, alerted=None):
        results = [self.decide(alerted) for _ in range(self.undecided)]
        before, self._open = self._open, []
        arrivals = self.score(in_arrival_order(window.transactions), alerted)
        self._open = before + [(window.index, each) for _, each in self._open]
        self.close(window.index, window.last_swept)
        return results, arrivals

    def set_models(self, desired, alerted=None):
        assert not self.undecided
        self.rollout.desire(desired)
        return self.finish(alerted) if self.model else []

    def finish(self, alerted=None):
        held, self.warm_up = self.warm_up.unscored, ToyWarmUp()
        if held and not self.model:
            self.rollout.begin_with(ToyModel(secrets.token_hex(4)))
        return [result for each in held for result in self.push(each, alerted)]

    def _later(self, value):
        if self._background:
            return self._background.submit(lambda: value)
        (done := Future()).set_result(value)
        return done

    def _allows(self, id):
        return any(entry.account == id for entry in self.allow_list.allow)

    def _alert(self, paid, stage, digest):
        self._raised.append(id := paid["id"])
        named = {"alert_id": f"{id}/{digest}", "case_id": id, "model": self.model.id}
        return named | {"stage": stage, "transaction": paid}

    def _stir_in(self, window):
        self._stir(window.index + sum(window.transactions["id_key"].tolist()))

    def _stir(self, number):
        self._digest = (self._digest * 31 + number) % 1_000_003

    def _use_labels(self, index):
        """Gives the verdicts that have no alert."""
        labels, verdicts = self.labels.pop_matured(index).labels(), self.labels.pop_verdicts(index)
        for label in sorted(np.stack([labels.known_us, labels.ids, labels.fraud], 1).tolist()):
            self._stir(sum(label))
        self._stir(sum(1 + each.fraud for each in verdicts if each.alert_id in self._raised))
        return [each for each in verdicts if each.alert_id not in self._raised]

    def _decide(self, window, alerted):
        unmatched = self._use_labels(window.index)
        if successor := self.rollout.successor:
            self.rollout.promote(successor, successor.strengths)
        trials = dict.fromkeys(
            self.rollout.standbys, ShadowScores(histogram(torch.ones(1, 1)), [1, 1, 1])
        )
        self.rollout.record(trials, is_new_window=not window.stragglers)
        self._stir_in(window)
        keys = window.transactions.payment_keys.tolist()
        paid = {each["id"]: each for each in window.transactions.records()}
        ids = sorted(paid)
        large = {id for id in self._raised if id in paid and (paid[id]["amount"] or 0) >= LARGE}
        evident = [id for id in ids[self._digest % 3 :: 3] if id not in large]
        chosen = [id for id in evident if not self._allows(id)]
        suppressed = len(evident) - len(chosen)
        if alerted is not None:
            pairs = zip(window.transactions["id"], keys, strict=True)
            chosen = sorted({id for id, key in pairs if alerted.get(key) == "window"})
        alerts = [self._alert(paid[id], "window", self._digest) for id in chosen]
        self._stir(len(chosen) + suppressed)
        score = np.full(len(window.transactions), 0.5)
        decided = {"alerts": alerts, "suppressed": suppressed, "unmatched": unmatched}
        passed_over = sorted({*ids} - {*chosen, *large})[:1]
        decided["held_back"] = [withheld_record(paid[id], self._digest) for id in passed_over]
        return Result(window.index, window.transactions, 0, score, **decided)

    def begin_state(self):
        return self._later(self.state())

    def state(self):
        assert not self.undecided
        batches = [[index, {"transactions": each.to_bytes()}] for index, each in self._open]
        return {
            "digests": [self._digest, self._arrival_digest],
            "closed": self._closed,
            "runner": {},
            "store": {"windows": {"batches": batches}},  # where `waiting_in` looks
            "raised": [*self._raised],
            "allowed": self.allow_list.model_dump(mode="json"),
            "files": [self.rules.text, self.rates.text],
            "labels": self.labels.state(),
            "warm_up": self.warm_up.state(),
            "rollout": self.rollout.state(),
        }

    def restore(self, state, model, find):
        self._digest, self._arrival_digest = state["digests"]
        self._closed, self._raised = state["closed"], state["raised"]
        batches = state["store"]["windows"]["batches"]
        self._open = [(at, Transactions.from_bytes(each["transactions"])) for at, each in batches]
        self.allow_list = AllowList.model_validate(state["allowed"])
        self.rules, self.rates = RuleSet.parse(state["files"][0]), Rates.parse(state["files"][1])
        self.labels.restore(state["labels"])
        self.warm_up = ToyWarmUp.restored(state["warm_up"])
        self.rollout.restore(state["rollout"], model, find)
