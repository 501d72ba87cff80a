"""Guilt by association: a scheme's payments share accounts, so each speaks for the others."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from eddywatch.models.detector import Detection, DetectorInput, StreamDetector
from eddywatch.models.ensemble.fusion import SCHEME_RATE, log_odds_of
from eddywatch.stream.groups import Groups
from eddywatch.stream.state import State
from eddywatch.stream.tensors import pick, which

if TYPE_CHECKING:
    from eddywatch.models.training.run import TrainingRun

_HALF_LIFE = 0.15  # of the horizon. From a tenth to a half, the ranking hardly differs.
_NOTABLE = 2 * SCHEME_RATE  # an account with less suspicion than this in all is forgotten
_MOST_ACCOUNTS = 1 << 15  # the most suspect are remembered, since each window sorts them all


class Association(StreamDetector):
    """The mean suspicion of the other recent transactions of the sender and the receiver.

    A transaction's suspicion is the probability, on arrival, that it is part of a scheme. With S
    the two accounts' fading sum of those, and N their fading count, both without this transaction,

        score = logit(0.01 + 0.98 S / (N + 2))

    So a scheme's first payment, which looked ordinary when it came, gains from those that followed,
    and a shop's many ordinary payments drown its few odd ones.

    Its state is S and N for the suspect accounts of the whole graph.
    """

    name = stage = "association"
    kind = "log_odds"
    _kept: float
    """The share of the sums that outlasts a window."""

    def score(self, inputs: DetectorInput, state: State) -> Detection:
        snapshot = inputs.snapshot
        own = (inputs.arrived[self.reads[0]].double() + log_odds_of(SCHEME_RATE)).sigmoid()
        suspicion = snapshot.joined(own).repeat(2)
        keys = snapshot.joined(
            pick(snapshot.keys, snapshot.ends.gather(1, snapshot.new.expand(2, -1)).long())
        ).flatten()
        sums = torch.stack([suspicion, torch.ones_like(suspicion)], 1)
        if state:
            faded = state["sums"] * self._kept**snapshot.elapsed
            keys, sums = torch.cat([keys, state["keys"]]), torch.cat([sums, faded])
        groups = Groups.of(keys)
        keys, places = groups.keys, groups.unsorted(groups.group)
        sums = sums.new_zeros(len(keys), 2).index_add_(0, places, sums)
        ends = places[: len(suspicion)].view(2, snapshot.arrived)
        senders, receivers = ends.gather(1, snapshot.window_rows.expand(2, -1)).unbind()
        total, count = (sums.index_select(0, senders) + sums.index_select(0, receivers)).unbind(1)
        twice = 2 * (senders == receivers)  # a payment to oneself is at both ends of both
        mean = (total - (2 + twice) * own) / (count - twice)
        return Detection((SCHEME_RATE + (1 - 2 * SCHEME_RATE) * mean).logit(), _notable(keys, sums))

    def erase(self, state: State, keys: Tensor) -> State:
        return {name: each[~torch.isin(state["keys"], keys)] for name, each in state.items()}

    def fit(self, samples: Sequence[Any], run: "TrainingRun") -> bool:
        window_us = run.recipe.window_us
        horizon_us = run.recipe.memory.spans(window_us).horizon_us
        self._kept = 0.5 ** (window_us / (_HALF_LIFE * horizon_us))
        self.reads = (run.lessons.finder,)
        return True

    def weights(self) -> State:
        return {"kept": self._kept, "reads": self.reads}

    def load(self, weights: State, device: torch.device) -> None:
        self._kept, self.reads = weights["kept"], (*weights["reads"],)


def _notable(keys: Tensor, sums: Tensor) -> State:
    notable = which(sums[:, 0] >= _NOTABLE)
    keys, sums = keys.index_select(0, notable), sums.index_select(0, notable)
    if len(keys) > _MOST_ACCOUNTS:
        kept = (sums[:, 0] / (sums[:, 1] + 1)).argsort(stable=True)[-_MOST_ACCOUNTS:]
        keys, sums = keys[kept], sums[kept]
    return {"keys": keys, "sums": sums}
