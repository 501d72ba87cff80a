"""A trained model, and its folder."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError

from eddywatch.models import registry
from eddywatch.models.arrival.detector import ArrivalDetector
from eddywatch.models.arrival.ensemble import ArrivalEnsemble
from eddywatch.models.arrival_scorer import ArrivalScorer
from eddywatch.models.base_detector import BaseDetector, Signal
from eddywatch.models.ensemble.drift import Drift
from eddywatch.models.ensemble.ensemble import Ensemble, new_detector
from eddywatch.models.ensemble.fusion import Logistic, ScoreFusion
from eddywatch.models.fingerprint import Fingerprint
from eddywatch.models.migration import upgrade_model
from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.timing import Timer, untimed
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import FeatureSet
from eddywatch.stream.state import State, pack, unpack
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.transactions import Transactions

FORMAT = 2
FILE_NAME = "model.safetensors"

_OF_MEMORY = ("accounts", "pairs", "horizon_us")
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Model:
    """A trained model: its detectors, their fusion, and what they read. It never changes.

    Args:
        data: The model as it is saved. `train` and `load` give models; few callers need this.

    Example:
        >>> from eddywatch.models.training.fitting import train
        >>> from eddywatch.models.training.plan import Plan
        >>> from eddywatch.models.training.recipe import Recipe
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> windows = lambda: [Window(0, Transactions.of(["t1"], ["A"], ["B"], ts_us=0))]
        >>> recipe = Recipe(60_000_000, label_delay_us=0, detectors=("specae", "patterns"))
        >>> train(windows, recipe, Plan.of(windows, use_labels=False)).save(Path("model"))
        >>> model = Model.load(Path("model"))
        >>> model.window_us, model.features.edges[:2], model.only(["specae"]).detectors
        (60000000, ('amount', 'refund'), ('specae',))
    """

    data: bytes

    @classmethod
    def of(
        cls,
        ensemble: Ensemble,
        fusion: ScoreFusion,
        drift: Drift,
        arrival: ScoreFusion | None,
        window_us: int,
        label_delay_us: int,
        memory: GraphMemory | None,
        fingerprint: Fingerprint | None = None,
        fields: Sequence[str] = (),
    ) -> Self:
        """`arrival` is the arrival pass's fusion. `fingerprint` and `fields` are its history's."""
        detectors = {
            name: {"options": each.options.model_dump(mode="json"), "weights": each.weights()}
            for name, each in ensemble.detectors.items()
        }
        state = {
            "format": FORMAT,
            "window_us": window_us,
            "label_delay_us": label_delay_us,
            "memory": memory and {name: getattr(memory, name) for name in _OF_MEMORY},
            "features": asdict(ensemble.features),
            "fields": fields,
            "scaler": ensemble.scaler.state_dict(),
            "detectors": detectors,
            **_saved(fusion),
            "arrival": arrival and _saved(arrival),
            "drift": {"features": drift.features, "edges": drift.edges, "trained": drift.trained},
            "fingerprint": fingerprint and vars(fingerprint),
            "refit_of": None,
        }
        return cls(pack(state))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Reads a folder that `save` or `eddywatch train --out` wrote, in any released format.

        Raises:
            EddywatchError: If it is missing, damaged, or from a later release.
        """
        try:
            stored = unpack((folder / FILE_NAME).read_bytes())
            if stored["format"] not in range(1, FORMAT + 1):
                raise EddywatchError(
                    f"The model in {folder} has format {stored['format']}, and this release reads "
                    f"1 to {FORMAT}. Use the release that trained it, or train again."
                )
            model = cls(stored["model"].tobytes())
            if model.id != stored["id"]:
                raise ValueError("its contents do not match their checksum")
        except OSError as error:
            raise EddywatchError(
                f"Cannot read a model from {folder}: {error.strerror}. "
                "Name a folder that `eddywatch train --out` wrote."
            ) from error
        except (SafetensorError, KeyError, ValueError) as error:
            raise EddywatchError(f"The model in {folder} is damaged: {error}.") from error
        return model

    def save(self, folder: Path) -> None:
        """Writes a folder for --model. A reader finds the old model or the new, never a part."""
        stored = {"format": FORMAT, "id": self.id, "model": np.frombuffer(self.data, np.uint8)}
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f"{FILE_NAME}.partial"
        partial.write_bytes(pack(stored))
        partial.replace(folder / FILE_NAME)

    @cached_property
    def id(self) -> str:
        """Twelve hexadecimal digits of its checksum, by which alerts name it."""
        return sha256(self.data).hexdigest()[:12]

    @property
    def window_us(self) -> int:
        """The length of the windows that it was trained on, and must be given."""
        return self._state["window_us"]

    @property
    def label_delay_us(self) -> int:
        """How long it takes a label without a `label_ts` to become known."""
        return self._state["label_delay_us"]

    @property
    def memory(self) -> GraphMemory | None:
        """What its graph remembered in training. None for a model of format 1."""
        return GraphMemory(**saved) if (saved := self._state["memory"]) else None

    @property
    def features(self) -> FeatureSet:
        """The features that it reads."""
        return msgspec.convert(self._state["features"], FeatureSet)

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """The columns of the attributes and entities that it reads, and perhaps `failed`."""
        return tuple(self._state["fields"])

    @property
    def detectors(self) -> tuple[str, ...]:
        """The names of its detectors, each pattern by itself."""
        return tuple(self._state["detectors"])

    @property
    def supervised(self) -> bool:
        """Whether it was trained with labels, so that its score is a probability."""
        return self._state["logistic"] is not None

    @property
    def is_self_taught(self) -> bool:
        """Whether planted schemes taught it in place of labels."""
        return self._state["planted"] is not None and not self.supervised

    @property
    def refit_of(self) -> str | None:
        """If it is a refit, the id of the model that it was trained to replace."""
        return self._state["refit_of"]

    @property
    def scores_on_arrival(self) -> bool:
        """If not, it scores only when windows close, as a model of format 1 does."""
        return self._state["arrival"] is not None

    @property
    def history_size(self) -> int:
        """The transactions that it was trained on. A model of format 1 says 0."""
        return self._fingerprint.count if self._fingerprint else 0

    def was_trained_on(self, transactions: Transactions) -> NDArray[np.bool_]:
        """[transactions]: whether each was in its history. A model of format 1 knows of none."""
        known = self._fingerprint
        return known.has(transactions) if known else np.zeros(len(transactions), np.bool_)

    def options_of(self, detector: str) -> dict[str, Any]:
        return self._state["detectors"][detector]["options"]

    def only(self, detectors: Collection[str]) -> "Model":
        """The model without its other detectors. It has an id of its own, if any were dropped.

        Args:
            detectors: Names as in --detectors. Whatever reads the patterns goes with them.

        Raises:
            EddywatchError: If nothing that the score rests on is left.
        """
        if (chosen := set(registry.expand(detectors))) >= set(self.detectors):
            return self
        ensemble, fusion, drift = self.on(_CPU)
        kept = [each for name, each in ensemble.detectors.items() if name in chosen]
        if any(each.kind == "evidence" and each.name not in chosen for each in fusion.signals):
            kept = [each for each in kept if not each.reads_patterns]
        kept = [each for each in kept if {other.name for other in kept} >= {*each.reads}]
        if not kept:
            raise EddywatchError(
                f"--detectors names none of the model's: {', '.join(self.detectors)}."
            )
        signals = tuple(each.signal for each in kept)
        arrival, on_arrival = self.arrival_scorer(), ArrivalEnsemble(kept).signals
        of_arrivals = arrival.fusion.only(on_arrival) if arrival and on_arrival else None
        fusion = fusion.only(signals, of_arrivals.widened(signals)[1] if of_arrivals else None)
        has_patterns = any(each.kind == "evidence" for each in kept)
        if fusion.logistic and not any(fusion.logistic.weights) and not has_patterns:
            raise EddywatchError(
                "The model's score rests on detectors that --detectors leaves out."
            )
        parts = Ensemble(kept, ensemble.scaler), fusion, drift.only(signals), of_arrivals
        settings = self.window_us, self.label_delay_us, self.memory
        return self.of(*parts, *settings, self._fingerprint, self.fields)

    def as_refit_of(self, model_id: str) -> "Model":
        return Model(pack(self._state | {"refit_of": model_id}))

    def with_options(self, detector: str, **options: object) -> "Model":
        """The model with other options for a detector that learns nothing, if it has that one."""
        saved = self._state["detectors"].get(detector)
        if not saved or saved["options"] | options == saved["options"]:
            return self
        changed = {detector: saved | {"options": saved["options"] | options}}
        return Model(pack(self._state | {"detectors": self._state["detectors"] | changed}))

    def on(
        self, device: torch.device, timer: Timer = untimed
    ) -> tuple[Ensemble, ScoreFusion, Drift]:
        """Its parts, ready to score on this device, and as they were when training ended."""
        state, features = self._state, self.features
        if unknown := features.unknown():
            raise EddywatchError(
                f"Model {self.id} reads features that this release does not compute:"
                f" {', '.join(unknown)}. Use the release that trained it, or train again."
            )
        scaler = FeatureScaler(features.accounts)
        scaler.load_state_dict(state["scaler"])
        detectors = self._loaded(BaseDetector, device)
        signals = tuple(each.signal for each in detectors)
        fusion = _fusion(signals, state, device)
        edges, trained = (state["drift"][name].to(device) for name in ("edges", "trained"))
        drift = Drift.of(signals, tuple(state["drift"]["features"]), edges, trained)
        return Ensemble(detectors, scaler.to(device), timer), fusion, drift

    def arrival_scorer(self, timer: Timer = untimed) -> ArrivalScorer | None:
        """Its arrival pass, as it was when training ended, if it `scores_on_arrival`."""
        if not (saved := self._state["arrival"]):
            return None
        ensemble = ArrivalEnsemble(self._loaded(ArrivalDetector, _CPU), timer)
        return ArrivalScorer(ensemble, _fusion(ensemble.signals, saved, _CPU), timer)

    @cached_property
    def _state(self) -> State:
        return upgrade_model(unpack(self.data))

    @cached_property
    def _fingerprint(self) -> Fingerprint | None:
        return Fingerprint(**saved) if (saved := self._state["fingerprint"]) else None

    def _loaded(self, kind: type, device: torch.device) -> list[BaseDetector]:
        """Its detectors of this kind."""
        made = (new_detector(name, self.features, self.options_of(name)) for name in self.detectors)
        detectors = [each for each in made if isinstance(each, kind)]
        for each in detectors:
            each.load(self._state["detectors"][each.name]["weights"], device)
        return detectors


def _saved(fusion: ScoreFusion) -> State:
    learned = {"logistic": fusion.logistic, "planted": fusion.planted}
    return {"calibration": fusion.state()} | {
        name: each and asdict(each) for name, each in learned.items()
    }


def _fusion(signals: tuple[Signal, ...], saved: State, device: torch.device) -> ScoreFusion:
    logistic, planted = (
        saved[name] and Logistic(**saved[name]) for name in ("logistic", "planted")
    )
    return ScoreFusion.of(signals, saved["calibration"], logistic, planted, device)
