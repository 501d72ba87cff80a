"""DynGCN as a detector of the ensemble."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from eddywatch.models.base_detector import Attribution
from eddywatch.models.detector import Detection, DetectorInput, StreamDetector
from eddywatch.models.dyngcn.batches import TrainingBatch
from eddywatch.models.dyngcn.head import Head
from eddywatch.models.dyngcn.network import Architecture, DynGCN, GruState
from eddywatch.models.dyngcn.optimiser import descend
from eddywatch.models.dyngcn.receptive_field import ReceptiveField
from eddywatch.models.ensemble.fusion import SCHEME_RATE, log_odds_of
from eddywatch.models.profile_inputs import ProfileInputs
from eddywatch.models.seeding import seeded
from eddywatch.stream.features import ROUNDING, select
from eddywatch.stream.state import State
from eddywatch.stream.store.profiles.features import KNOWN_FRAUD

if TYPE_CHECKING:
    from eddywatch.models.training.run import TrainingRun

# Training's memory and time follow the nodes in the receptive fields, so those are budgeted.
_NODES_KEPT = {False: 200_000, True: 400_000}  # without labels and with them
_NODES_COMPUTED = 5_000_000  # over all epochs, with labels
_NODES_FOR_TEN_EPOCHS = 300_000  # without labels. Four times as many get five
_WINDOW_NODES = {False: 3000, True: 300}  # charged for a window, to bound the steps too
_FEWEST_EPOCHS = 4
_COUNTS = ("sent_now", "received_now", "sent_live", "received_live")


class DynGCNDetector(StreamDetector):
    """DynGCN's log-odds for each transaction: of fraud, or without labels of being planted.

    Without labels it abstains at an account that is busier than any that it was shown. It would
    take a new hub's thousands of payments for the surest of fans, though no scheme is that large.

    Its state is that of the two GRUs.
    """

    name = stage = "dyngcn"
    kind = "log_odds"
    is_primary = learns_from_schemes = True
    network: DynGCN
    _busiest: Tensor | None = None

    def score(self, inputs: DetectorInput, state: State) -> Detection:
        field = ReceptiveField.of(inputs.snapshot, inputs.affected)
        network = self.network
        hidden, after = network.embed(field, GruState(**state) if state else network.start())
        fraud = network.fraud_in(field)
        scores = network.log_odds(hidden, fraud)
        if self._busiest is not None:
            is_busier = (select(field.features, _COUNTS) - self._busiest).amax(1) > ROUNDING
            abstains = field.for_ends(is_busier).take(field.ends).any(0)
            scores = scores.where(~abstains, scores.clamp(max=log_odds_of(SCHEME_RATE)))
        return Detection(scores, after._asdict(), (hidden, fraud))

    def sample(self, inputs: DetectorInput, run: "TrainingRun") -> TrainingBatch:
        snapshot, kept = inputs.snapshot, _NODES_KEPT[run.plan.labelled]
        node_limit = int(np.clip(kept / len(run.plan.studied), 400, 6000))
        return TrainingBatch.of(snapshot, run.labels_of(inputs), node_limit)

    def fit(self, samples: Sequence[TrainingBatch], run: "TrainingRun") -> bool:
        teaching = [each for each in samples if each.index < run.plan.validation_from]
        starts = [at for at, each in enumerate(teaching) if each.index == teaching[0].index]
        passes = [teaching[start:end] for start, end in pairwise([*starts, None])]
        validation, labelled = samples[len(teaching) :], run.plan.labelled
        nodes = sum(len(batch.field.frames) + _WINDOW_NODES[labelled] for batch in passes[0])
        descent = run.recipe.descent if labelled else run.recipe.descent.for_planted()
        span = min(descent.span, len(passes[0]) // 20 + 1)  # few windows need a step for each
        descent = replace(
            descent, epochs=min(_most_epochs(nodes, labelled), descent.epochs), span=span
        )
        architecture = Architecture(inputs=self.features.accounts, monotone=labelled)
        if not labelled:  # a short history has many draws of schemes, and a long one few epochs
            architecture = replace(architecture, dropout=0)
        profiles = ProfileInputs.of(run.plan.fields, lambda name: name not in KNOWN_FRAUD)
        network = DynGCN(architecture, self.features, profiles)
        network.to(run.recipe.device).fit_scaling([batch.field for batch in passes[0]])
        self.network = descend(
            network, passes, validation, descent, _epochs(run, "Training DynGCN")
        )
        if not labelled:
            self._busiest = torch.cat([select(b.field.features, _COUNTS) for b in samples]).amax(0)
        return True

    def catch_up(self, samples: Sequence[TrainingBatch], run: "TrainingRun") -> None:
        descent = replace(run.recipe.descent, epochs=_FEWEST_EPOCHS)
        self.network = descend(self.network, [samples], [], descent, _epochs(run, "Catching up"))

    def weights(self) -> State:
        network = self.network
        saved: State = {
            "architecture": asdict(network.architecture),
            "tensors": network.state_dict(),
        }
        saved["profiles"] = network.profiles.names
        return saved if self._busiest is None else saved | {"busiest": self._busiest}

    def load(self, weights: State, device: torch.device) -> None:
        saved, profiles = weights["architecture"], ProfileInputs.restored(weights["profiles"])
        architecture = Architecture(**saved | {"inputs": (*saved["inputs"],)})
        with seeded(0):
            network = DynGCN(architecture, self.features, profiles)
        network.load_state_dict(weights["tensors"])
        self.network = network.eval().requires_grad_(False).to(device)
        self._busiest = weights["busiest"].to(device) if "busiest" in weights else None

    def attribute(self, inputs: DetectorInput, found: Detection, rows: Tensor) -> Attribution:
        """By occlusion: how far the head's log-odds fall when a feature is set to its mean."""
        network, snapshot = self.network, inputs.snapshot
        assert isinstance(network.head, Head)
        sender, receiver = network.account_scaling(snapshot.features_at_ends(rows))
        profiles = {column: each[rows] for column, each in snapshot.profiles.items()}
        own_values = network.of_transactions(snapshot.edge_features[rows], profiles)
        values = torch.cat([sender, receiver, own_values], 1)
        names = (
            *((party, name) for party in ("sender", "receiver") for name in self.features.accounts),
            *self.features.edges_by_party,
            *network.profiles.dense_causes,
        )
        hidden, fraud = found.working
        parts = network.head.occlusion(hidden[rows], values)
        if network.known_fraud is not None:
            own = network.known_fraud.attribute(hidden[rows], fraud[rows])
            parts[:, [*map(names.index, own.features)]] = own.values
        return Attribution(names, parts)


def _most_epochs(nodes: int, labelled: bool) -> int:
    """For so many nodes in each."""
    of_planted = round(10 * (_NODES_FOR_TEN_EPOCHS / nodes) ** 0.5)
    return max(_NODES_COMPUTED // nodes if labelled else of_planted, _FEWEST_EPOCHS)


def _epochs(run: "TrainingRun", task: str) -> Callable[[range], Iterable[int]]:
    return lambda epochs: run.track(epochs, task, len(epochs))
