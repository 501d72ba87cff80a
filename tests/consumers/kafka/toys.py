"""An engine that is quick, and whose every alert depends on all the windows before it."""

import secrets
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from eddywatch.stream.transactions import Transactions, Window

WARM_UP_WINDOWS = 3


@dataclass
class ToyModel:
    id: str

    def save(self, folder):
        folder.mkdir()
        (folder / "id").write_text(self.id)

    @classmethod
    def load(cls, folder):
        return cls((folder / "id").read_text())


class ToyEngine:
    """Alerts on one transaction in three. Like a GPU, it never trains the same model twice."""

    device = "cpu"

    def __init__(self):
        self.model, self._held, self._digest = None, [], 0

    @property
    def warm_up_progress(self):
        return 1 if self.model else len(self._held) / WARM_UP_WINDOWS

    def prime(self, window):
        keys = sum(window.transactions["id_key"].tolist())
        self._digest = (self._digest * 31 + window.index + keys) % 1_000_003

    def push(self, window, alerted=None):
        self._held.append(window)
        if not self.model and len(self._held) < WARM_UP_WINDOWS:
            return []
        self.model = self.model or ToyModel(secrets.token_hex(4))
        held, self._held = self._held, []
        return [self._score(each, alerted) for each in held]

    def _score(self, window, alerted):
        self.prime(window)
        ids = sorted(window.transactions["id"])
        chosen = ids[self._digest % 3 :: 3] if alerted is None else sorted({*ids} & {*alerted})
        alerts = [
            {
                "alert_id": f"{id}/{self._digest}",
                "case_id": id,
                "model": self.model.id,
                "transaction": {"id": id},
            }
            for id in chosen
        ]
        self._digest += len(chosen)
        zeros = ("duplicates", "withheld", "live_edges", "live_accounts", "affected_accounts")
        return SimpleNamespace(
            transactions=window.transactions,
            score=np.full(len(ids), 0.5),
            alerts=alerts,
            **dict.fromkeys(zeros, 0),
        )

    def state(self):
        held = [[each.index, each.transactions.to_bytes()] for each in self._held]
        return {"digest": self._digest, "held": held}

    def restore(self, state, model):
        self.model, self._digest = model, state["digest"]
        self._held = [Window(index, Transactions.from_bytes(data)) for index, data in state["held"]]
