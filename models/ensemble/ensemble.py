"""All of a model's detectors, run over one snapshot after another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from eddywatch.models import registry
from eddywatch.models.arrival.detector import ArrivalDetector
from eddywatch.models.arrival.ensemble import ArrivalEnsemble
from eddywatch.models.base_detector import BaseDetector
from eddywatch.models.detector import AccountDetector, DetectorInput, StreamDetector
from eddywatch.models.ensemble.zscores import ZScoreBaselines, ZScores, apportion, at_ends
from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.static import Detector
from eddywatch.models.static.adapter import StaticAdapter
from eddywatch.models.timing import Timer, untimed
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import FeatureSet
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State


def new_detector(name: str, features: FeatureSet, options: Mapping[str, Any]) -> BaseDetector:
    """The registry's detector of this name, untrained."""
    kind = registry.load(name)
    if not (
        isinstance(kind, type) and issubclass(kind, StreamDetector | ArrivalDetector | Detector)
    ):
        raise EddywatchError(
            f"The detector {name} must be a subclass of StreamDetector, of ArrivalDetector or of"
            " static.Detector."
        )
    schema = StaticAdapter.Options if issubclass(kind, Detector) else kind.Options
    try:
        checked = schema(**options)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        option, cause = ".".join(map(str, [name, *error["loc"]])), error["msg"]
        if error["type"] == "extra_forbidden":
            cause = f"there is no such option. It has {', '.join(schema.model_fields) or 'none'}"
        raise EddywatchError(f"--detector-options: {option}: {cause}.") from None
    return StaticAdapter(kind, features) if issubclass(kind, Detector) else kind(features, checked)


@dataclass
class EnsembleOutput:
    """The detectors' scores for one snapshot."""

    inputs: DetectorInput
    """It has the `detection` of each of the window pass's too."""

    signals: dict[str, Tensor] = field(default_factory=dict)
    """[new]: each detector's raw score of each new transaction, in the ensemble's order."""

    zscores: ZScores | None = None
    """Of the account detectors that give anomaly scores."""

    odds: dict[str, Tensor] = field(default_factory=dict)
    """[2, new]: of those that give log-odds, the sender's and the receiver's."""


class Ensemble:
    """Trained detectors, with what they carry between windows. Only `advance` changes that."""

    def __init__(
        self,
        detectors: Sequence[BaseDetector],
        scaler: FeatureScaler | None = None,
        timer: Timer = untimed,
    ) -> None:
        self.detectors = {each.name: each for each in detectors}
        self.scaler, self._timer = scaler or FeatureScaler(), timer
        self.features, self._device = detectors[0].features, self.scaler.mean.device
        self.on_arrival = ArrivalEnsemble(detectors, timer)
        self.of_window = [each for each in detectors if isinstance(each, StreamDetector)]
        self._stages: dict[str, list[StreamDetector]] = {}
        for each in self.of_window:
            self._stages.setdefault(each.stage, []).append(each)
        of_accounts = [each for each in detectors if isinstance(each, AccountDetector)]
        self.of_anomalies = [each.name for each in of_accounts if each.kind == "anomaly"]
        """The account detectors whose scores become z-scores."""

        self._of_odds = [each.name for each in of_accounts if each.kind != "anomaly"]
        account_stages = (each.stage for each in of_accounts)
        self._last_account_stage = max(account_stages, key=[*self._stages].index, default=None)
        self._baselines = ZScoreBaselines(len(self.of_anomalies), self._device)
        self._states: dict[str, State] = {}

    def inputs(self, snapshot: Snapshot, arrived: Tensor | None = None) -> DetectorInput:
        """`arrived` is what `on_arrival` gave for the whole window. Default: it is asked now."""
        if arrived is None:
            assert snapshot.batch is not None
            arrived = torch.from_numpy(self.on_arrival.completed(snapshot.batch, None))
        own = arrived.to(self._device).T.index_select(1, snapshot.window_rows)
        by_name = dict(zip(self.on_arrival.detectors, own, strict=True))
        return DetectorInput(snapshot, self.scaler, by_name, self.detectors, self._states)

    @torch.no_grad()
    def score(self, snapshot: Snapshot, arrived: Tensor | None = None) -> EnsembleOutput:
        """`arrived` is as in `inputs`."""
        inputs = self.inputs(snapshot, arrived)
        output = EnsembleOutput(inputs, {**inputs.arrived})
        with self._timer("subgraph"):
            _ = inputs.affected
        for stage, detectors in self._stages.items():
            with self._timer(stage):
                output.signals |= {d.name: inputs.detection(d.name).scores for d in detectors}
                if stage == self._last_account_stage:
                    self._lay_on_transactions(output)
        inputs.release_shared()
        output.signals = {name: output.signals[name].float() for name in self.detectors}
        return output

    def advance(self, output: EnsembleOutput) -> None:
        inputs = output.inputs
        self._states = {each.name: inputs.detection(each.name).state for each in self.of_window}
        if output.zscores:
            self._baselines.advance(output.zscores, inputs.snapshot.index)

    def erase(self, keys: Tensor) -> None:
        """Forgets the accounts that have these keys."""
        self._baselines.erase(keys)
        for each in self.of_window:
            if state := self._states.get(each.name):
                self._states = self._states | {each.name: each.erase(state, keys)}

    def state(self) -> State:
        states = {name: state for name, state in self._states.items() if state}
        return {"replicated": states, "baselines": self._baselines.state()}

    def restore(self, state: State) -> None:
        self._states = _on(self._device, state["replicated"])
        self._baselines.restore(state["baselines"])

    def _lay_on_transactions(self, output: EnsembleOutput) -> None:
        """Replaces the account detectors' signals by signals for the transactions."""
        snapshot, signals = output.inputs.snapshot, output.signals
        if names := self.of_anomalies:
            errors = torch.stack([signals[name] for name in names])
            output.zscores = self._baselines.compare(errors, snapshot, output.inputs.affected)
            signals |= zip(names, apportion(output.zscores.at_ends, snapshot), strict=True)
        if names := self._of_odds:
            odds = at_ends(torch.stack([signals[name] for name in names]), snapshot)
            output.odds = dict(zip(names, odds.unbind(), strict=True))
            signals |= zip(names, odds.mean(1).unbind(), strict=True)


def _on(device: torch.device, value: Any) -> Any:
    match value:
        case Tensor():
            return value.to(device)
        case dict():
            return {name: _on(device, each) for name, each in value.items()}
        case list():
            return [_on(device, each) for each in value]
    return value
