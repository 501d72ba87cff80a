"""A trained model, and its folder."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError

from eddywatch.models.dyngcn import Architecture, DynGCN
from eddywatch.models.ensemble.drift import Drift
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.ensemble.ensemble import Members
from eddywatch.models.ensemble.fusion import Logistic, ScoreFusion
from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.seeding import seeded
from eddywatch.models.static import Detector
from eddywatch.models.trees import Trees
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import ACCOUNT_FEATURES
from eddywatch.stream.features.memory import GraphMemory
from eddywatch.stream.state import State, pack, unpack

FORMAT = 2
"""Format 1 is read as it stands. It differs only in that it records no memory."""

FILE_NAME = "model.safetensors"


@dataclass(frozen=True)
class Model:
    """All that training learned, as saved. `on` makes it ready to score."""

    data: bytes

    @classmethod
    def of(
        cls,
        members: Members,
        blend: ScoreFusion,
        drift: Drift,
        window_us: int,
        label_delay_us: int,
        memory: GraphMemory | None,
    ) -> Self:
        network = members.dyngcn
        state = {
            "window_us": window_us,
            "label_delay_us": label_delay_us,
            "reporting_threshold": members.reporting_threshold,
            "scaling": members.scaling.state_dict(),
            "dyngcn": network and [asdict(network.architecture), network.state_dict()],
            "static": [detector.state() for detector in members.static],
            "trees": members.trees and members.trees.text,
            "signals": blend.names,
            "tails": [blend.signal_tails.counts, blend.vote_tails.counts],
            "logistic": blend.logistic and asdict(blend.logistic),
            "histograms": [drift.edges, drift.trained],
        }
        if memory:
            state["memory"] = {"accounts": memory.accounts, "pairs": memory.pairs}
        return cls(pack(state))

    @classmethod
    def load(cls, folder: Path) -> Self:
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
        """A reader finds the old model or the new one, never a part of either."""
        stored = {"format": FORMAT, "id": self.id, "model": np.frombuffer(self.data, np.uint8)}
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f"{FILE_NAME}.partial"
        partial.write_bytes(pack(stored))
        partial.replace(folder / FILE_NAME)

    @cached_property
    def id(self) -> str:
        return sha256(self.data).hexdigest()[:12]

    @property
    def window_us(self) -> int:
        return self._state["window_us"]

    @property
    def label_delay_us(self) -> int:
        return self._state["label_delay_us"]

    @property
    def memory(self) -> GraphMemory | None:
        """What its graph remembered in training. None for a model of format 1."""
        return GraphMemory(**self._state["memory"]) if "memory" in self._state else None

    @property
    def supervised(self) -> bool:
        return self._state["logistic"] is not None

    def only(self, detectors: Collection[str]) -> "Model":
        """The model without its other detectors. It has an id of its own, if any were dropped."""
        members, blend = self.on(cpu := torch.device("cpu"))
        if members.trees and members.reporting_threshold and "patterns" not in detectors:
            detectors = set(detectors) - {"trees"}  # they read the patterns' evidence
        kept = members.only(detectors)
        if not kept.signals:
            raise EddywatchError(
                f"--detectors names none of the model's: {', '.join(blend.names)}."
            )
        if kept.signals == members.signals:
            return self
        blend = blend.only(kept.signals)
        if blend.logistic and not any(blend.logistic.weights) and not kept.reporting_threshold:
            raise EddywatchError(
                "The model's score rests on detectors that --detectors leaves out."
            )
        drift = self.drift_on(cpu).only(kept.signals)
        return self.of(kept, blend, drift, self.window_us, self.label_delay_us, self.memory)

    def with_threshold(self, threshold: float) -> "Model":
        """The model with another threshold for structuring."""
        if self._state["reporting_threshold"] in (None, threshold):
            return self
        return Model(pack(self._state | {"reporting_threshold": threshold}))

    def on(self, device: torch.device) -> tuple[Members, ScoreFusion]:
        state = self._state
        scaling = FeatureScaler(len(ACCOUNT_FEATURES))
        scaling.load_state_dict(state["scaling"])
        members = Members(
            scaling.to(device),
            state["dyngcn"] and _network(*state["dyngcn"]).to(device),
            tuple(Detector.from_state(each).to(device) for each in state["static"]),
            state["trees"] and Trees(state["trees"]),
            state["reporting_threshold"],
        )
        signal_tails, vote_tails = (StreamingECDF(counts.to(device)) for counts in state["tails"])
        logistic = state["logistic"] and Logistic(**state["logistic"])
        return members, ScoreFusion(tuple(state["signals"]), signal_tails, vote_tails, logistic)

    def drift_on(self, device: torch.device) -> Drift:
        """With nothing recent yet."""
        edges, trained = (each.to(device) for each in self._state["histograms"])
        return Drift.of(tuple(self._state["signals"]), edges, trained)

    @cached_property
    def _state(self) -> State:
        return unpack(self.data)


def _network(architecture: State, tensors: State) -> DynGCN:
    architecture = architecture | {"inputs": tuple(architecture["inputs"])}
    with seeded(0):
        network = DynGCN(Architecture(**architecture))
    network.load_state_dict(tensors)
    return network.eval().requires_grad_(False)
