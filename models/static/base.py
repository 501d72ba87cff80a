"""What all static detectors share: how they learn, score and are saved."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from eddywatch.models.seeding import check_seed, seeded
from eddywatch.models.static import checks
from eddywatch.models.static.batch import SubgraphBatch, SubgraphLoader
from eddywatch.models.static.standardiser import Standardiser
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State, pack, unpack

if TYPE_CHECKING:
    from torch_geometric.data import Data

__all__ = ["Detector", "Samples", "SubgraphBatch", "Views", "setting"]

FORMAT = 1
MAX_FULL_BATCH_ENTRIES = 2_000_000
"""Entries of A + I. A graph with more is learned in batches."""
BATCH_TARGETS = 1024
BATCH_FANOUT = 5
MAX_GRADIENT_NORM = 5.0

Samples: TypeAlias = Sequence[SubgraphBatch] | SubgraphLoader
Views: TypeAlias = Sequence[Sequence[int]]
Number = TypeVar("Number", int, float)


def setting(default: Number, least: Number, most: Number) -> Number:
    """A hyper-parameter and its limits."""
    return field(default=default, metadata={"limits": (least, most)})


@dataclass(eq=False, kw_only=True)
class Detector(nn.Module, ABC):
    """Scores the nodes of an attributed graph. Higher is more suspicious.

    A detector's fields are its hyper-parameters. Its weights exist once it has learned, and none
    of their shapes depends on the number of nodes.
    """

    name: ClassVar[str]
    supervised: ClassVar[bool] = False

    seed: int = 0
    steps: int = setting(100, 1, 1_000_000)
    """Steps of Adam, one a sample, rounded up to whole passes. On a whole graph, epochs."""

    learning_rate: float = setting(0.005, 0.0, 1.0)
    weight_decay: float = setting(0.0, 0.0, 1.0)

    def __post_init__(self) -> None:
        super().__init__()
        self.features, self.fitted = 0, False
        check_seed(self.seed)
        for each in fields(self):
            if "limits" in each.metadata:
                _check_setting(each.name, getattr(self, each.name), *each.metadata["limits"])

    @classmethod
    @abstractmethod
    def for_stream(cls, views: Views, seed: int = 0) -> Self:
        """Narrow and shallow enough to run on every window. `views` groups the feature columns."""

    @property
    @abstractmethod
    def hops(self) -> int:
        """How far a part must reach around its targets for their scores to be exact."""

    @abstractmethod
    def forward(self, part: SubgraphBatch) -> Tensor:
        """The targets' scores."""

    @abstractmethod
    def loss(self, part: SubgraphBatch) -> Tensor:
        """What training lowers, over the targets."""

    @torch.inference_mode(False)
    def fit(self, data: "Data") -> Self:
        """Learn afresh from a PyG graph, on the device that its features are on."""
        standardise = Standardiser.of(checks.features(data))
        whole, targets = self._training_set(SubgraphBatch.of(data, standardise), data)
        if len(whole.graph.neighbours) <= MAX_FULL_BATCH_ENTRIES:
            self.learn([whole.around(targets, self.hops)])
        else:
            with seeded(self.seed):
                batches = targets[torch.randperm(len(targets))].split(BATCH_TARGETS)
            self.learn(SubgraphLoader(whole, batches[: self.steps], self.hops, BATCH_FANOUT))
        self.standardise = standardise
        return self

    def score(self, data: "Data") -> Tensor:
        """A score for each node of any PyG graph that has the features which it was fitted on."""
        return self(self.read(data))

    def read(self, data: "Data") -> SubgraphBatch:
        """A PyG graph, standardised as the one that it was fitted on was."""
        self._check_fitted()
        x, device = checks.features(data), self.standardise.centre.device
        if x.shape[1] != self.features:
            raise EddywatchError(
                f"x: expected the {self.features} features that {self.name} was fitted on, "
                f"got {x.shape[1]}."
            )
        if x.device != device:
            raise EddywatchError(
                f"x is on {x.device} and {self.name} is on {device}. Move one with .to(device)."
            )
        return SubgraphBatch.of(data, self.standardise)

    def learn(self, samples: Samples) -> Self:
        """Learn afresh from whole graphs or sampled parts, on the device that they are on."""
        if not isinstance(samples, SubgraphLoader):
            samples = [part for part in samples if part.targets]
        if not samples:
            raise EddywatchError(f"{self.name} needs at least one node to learn from, got none.")
        x = next(iter(samples)).x
        with seeded(self.seed), torch.no_grad():
            self._allocate(x.shape[1]).to(x.device).requires_grad_().eval()
            self._prepare(samples)
            self._optimise(samples)
            self._settle(samples)
        return self._freeze()

    def state(self) -> State:
        """All that `from_state` needs."""
        self._check_fitted()
        return {
            "format": FORMAT,
            "detector": self.name,
            "settings": {each.name: getattr(self, each.name) for each in fields(self)},
            "features": self.features,
            "tensors": dict(self.state_dict()),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The detector, of whatever kind, that gave this state. It is on the CPU."""
        from eddywatch.models.static import DETECTORS

        version, name = state.get("format"), state.get("detector", "")
        kind = DETECTORS.get(name)
        if version != FORMAT or kind is None or not issubclass(kind, cls):
            raise EddywatchError(
                f"expected a saved {cls.__name__} of format {FORMAT}, got {name!r} of format "
                f"{version}. Use the class and the release that saved it, or fit again."
            )
        with seeded(0):
            detector = kind(**state["settings"])._allocate(state["features"])
        for key, buffer in detector.named_buffers():
            buffer.resize_(state["tensors"][key].shape)
        detector.load_state_dict(state["tensors"])
        return detector._freeze()

    def save(self, path: str | Path) -> None:
        """Write one safetensors file."""
        Path(path).write_bytes(pack(self.state()))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` wrote."""
        try:
            state = unpack(Path(path).read_bytes())
        except (OSError, SafetensorError, KeyError) as error:
            raise EddywatchError(f"cannot read a detector from {path}: {error}") from error
        return cls.from_state(state)

    @abstractmethod
    def _build(self) -> None:
        """Make the parameters and buffers for `self.features` features."""

    def _training_set(self, whole: SubgraphBatch, data: "Data") -> tuple[SubgraphBatch, Tensor]:
        """The graph as training may see it, and the nodes to learn from."""
        return whole, whole.graph.nodes

    def _prepare(self, samples: Samples) -> None:
        """Runs before the first pass over the samples."""

    def _review(self, samples: Samples) -> None:
        """Runs after each pass."""

    def _settle(self, samples: Samples) -> None:
        """Runs after the last pass, to freeze whatever scoring needs besides the weights."""

    def _allocate(self, features: int) -> Self:
        self.features, self.fitted, self.standardise = features, False, Standardiser(features)
        self._build()
        return self

    def _optimise(self, samples: Samples) -> None:
        weights = list(self.parameters())
        adam = torch.optim.Adam(
            weights, self.learning_rate, weight_decay=self.weight_decay, fused=True
        )
        for _ in range(math.ceil(self.steps / len(samples))):
            self.train()
            for part in samples:
                adam.zero_grad()
                with torch.enable_grad():
                    self.loss(part).backward()
                nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)
                adam.step()
            self.eval()
            self._review(samples)

    def _freeze(self) -> Self:
        self.fitted = True
        self.zero_grad()
        return self.requires_grad_(False).eval()

    def _check_fitted(self) -> None:
        if not self.fitted:
            raise EddywatchError(f"{self.name} has not been fitted. Call fit(data) first.")


def _check_setting(name: str, value: Any, least: float, most: float) -> None:
    if not isinstance(value, int | type(least)) or not least <= value <= most:
        kind = "a whole number" if isinstance(least, int) else "a number"
        raise EddywatchError(f"{name}: expected {kind} from {least} to {most}, got {value!r}.")
