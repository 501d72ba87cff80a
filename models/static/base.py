"""The base class of the static detectors: how they are fitted, score and are saved."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar

import torch
from safetensors import SafetensorError
from torch import Tensor

from eddywatch.models import registry
from eddywatch.models.adam import Adam
from eddywatch.models.constants import Folding
from eddywatch.models.scaling import Standardiser
from eddywatch.models.seeding import check_seed, seeded
from eddywatch.models.static import checks
from eddywatch.models.static.batch import SubgraphBatch, SubgraphLoader
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State, pack, unpack

if TYPE_CHECKING:
    from torch_geometric.data import Data

__all__ = ["Detector", "Samples", "SubgraphBatch", "Views", "setting"]

FORMAT = 1
MAX_FULL_BATCH_ENTRIES = 2_000_000
"""A graph whose A + I has more entries, about a million edges, is trained in mini-batches."""

BATCH_TARGETS = 1024
BATCH_FANOUT = 5  # neighbours sampled at each hop, so that a hub cannot fill a batch
MAX_GRADIENT_NORM = 5.0

Samples: TypeAlias = Sequence[SubgraphBatch] | SubgraphLoader
Views: TypeAlias = Sequence[Sequence[int]]
Number = TypeVar("Number", int, float)


def setting(default: Number, least: Number, most: Number) -> Number:
    """A dataclass field for a hyper-parameter, with the range that the constructor accepts."""
    return field(default=default, metadata={"limits": (least, most)})


@dataclass(eq=False, kw_only=True)
class Detector(Folding, ABC):
    """The base class of detectors that score each node of one attributed graph.

    A higher score is more suspicious. A detector is a dataclass whose fields are its
    hyper-parameters, and a `torch.nn.Module` whose weights exist once it is fitted. No weight's
    shape depends on the number of nodes, so it can score other graphs with the same features.

    In the subclasses' equations, X [nodes, features] is the standardised features, A the undirected
    adjacency matrix, and Â = D^(-1/2) (A + I) D^(-1/2).

    Args:
        seed: The seed of the initial weights and of all sampling.
        steps: The number of Adam steps, one for each batch, rounded up to whole epochs. A graph
            that is trained whole is one batch.
        learning_rate: Adam's learning rate.
        weight_decay: Adam's L2 penalty.

    Raises:
        EddywatchError: If a hyper-parameter is out of its range.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from eddywatch.models.static import Detector, Dominant
        >>> _ = torch.manual_seed(0)
        >>> ring = torch.stack([torch.arange(60), torch.arange(60).roll(1)])
        >>> data = Data(x=torch.randn(60, 4), edge_index=ring)
        >>> detector = Dominant(steps=5).fit(data)
        >>> scores = detector.score(data)
        >>> scores.shape
        torch.Size([60])

        A saved detector gives the same scores:

        >>> detector.save("dominant.safetensors")
        >>> Detector.load("dominant.safetensors").score(data).allclose(scores)
        True

        So does the subgraph within `hops` of some nodes:

        >>> part = detector.read(data).around(torch.tensor([3, 14]), detector.hops)
        >>> torch.testing.assert_close(detector(part), scores[[3, 14]])
    """

    name: ClassVar[str]
    supervised: ClassVar[bool] = False

    seed: int = 0
    steps: int = setting(100, 1, 1_000_000)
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
        """An unfitted detector that is small enough to run on every window.

        Args:
            views: The feature columns in groups, such as [[0, 1], [2]]. Only ALARM uses them.
            seed: As in the constructor.

        Example:
            >>> from eddywatch.models.static import Dominant
            >>> detector = Dominant.for_stream(views=[[0, 1], [2]])
            >>> detector.width, detector.hops
            (16, 2)
        """

    @property
    @abstractmethod
    def hops(self) -> int:
        """How many hops around its targets a subgraph must hold for their scores to be exact."""

    @abstractmethod
    def forward(self, part: SubgraphBatch) -> Tensor:
        """Scores the target nodes of a subgraph. Call it as `detector(part)`.

        Args:
            part: A whole graph from `read`, or a subgraph that reaches `hops` around its targets.

        Returns:
            [targets]. The scores.
        """

    @abstractmethod
    def loss(self, part: SubgraphBatch) -> Tensor:
        """The training loss, as a scalar: a mean over the subgraph's targets."""

    @torch.inference_mode(False)
    def fit(self, data: "Data") -> Self:
        """Trains from scratch on a PyG graph, on the device that `data.x` is on.

        Past about a million edges, each step takes 1,024 nodes and five neighbours of each.

        Args:
            data: A graph with the attributes below. Only a supervised detector reads the labels and
                the masks.

                - `x` [nodes, features]: finite features, in any units.
                - `edge_index` [2, edges]: direction, repeats and self-loops are ignored.
                - `n_id` [nodes], optional: a distinct, stable integer for each node. Without it, a
                  node's number is its identity.
                - `y` [nodes]: 1 for anomalous, 0 for normal, or -1 for unknown.
                - `train_mask`, `val_mask` [nodes], optional: the labels to learn from, and those
                  that pick the best epoch.

        Returns:
            This detector.

        Raises:
            EddywatchError: If an attribute is malformed, or a supervised detector lacks a class.
        """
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
        """Scores every node of a PyG graph.

        Args:
            data: A graph as for `fit`, with the same features. Its labels are not read.

        Returns:
            [nodes]. The scores, of which a higher one is more suspicious.

        Raises:
            EddywatchError: As `read` does.
        """
        return self(self.read(data))

    def read(self, data: "Data") -> SubgraphBatch:
        """Converts a PyG graph to the detector's input, standardising it as `fit` did.

        Args:
            data: A graph as for `fit`, with the same features.

        Returns:
            The whole graph, in which every node is a target.

        Raises:
            EddywatchError: If the detector is not fitted, or the graph is malformed, has another
                number of features or is on another device.
        """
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
        """Trains from scratch on batches that are already standardised, on their device.

        Args:
            samples: Whole graphs, or subgraphs that reach `hops` around their targets. Each gives
                one step in an epoch.

        Returns:
            This detector.

        Raises:
            EddywatchError: If no batch has a target.

        Example:
            >>> import torch
            >>> from torch_geometric.data import Data
            >>> from eddywatch.models.static import Dominant, SubgraphBatch
            >>> _ = torch.manual_seed(0)
            >>> ring = torch.stack([torch.arange(60), torch.arange(60).roll(1)])
            >>> data = Data(x=torch.randn(60, 4), edge_index=ring)
            >>> whole, detector = SubgraphBatch.of(data), Dominant(steps=4)
            >>> parts = [whole.around(nodes, detector.hops) for nodes in torch.arange(60).split(30)]
            >>> detector.learn(parts)(whole).shape
            torch.Size([60])
        """
        if not isinstance(samples, SubgraphLoader):
            samples = [part for part in samples if part.targets]
        if not samples:
            raise EddywatchError(f"{self.name} needs at least one node to learn from, got none.")
        x = next(iter(samples)).own()
        with seeded(self.seed), torch.no_grad():
            self._allocate(x.shape[1]).to(x.device).requires_grad_().eval()
            self._prepare(samples)
            self._optimise(samples)
            self._settle(samples)
        return self._freeze()

    def state(self) -> State:
        """The fitted detector's name, hyper-parameters and weights, for `from_state`."""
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
        version, name = state.get("format"), state.get("detector", "")
        kind = registry.load(name) if version == FORMAT and name else None
        if kind is None or not issubclass(kind, cls):
            raise EddywatchError(
                f"expected a saved {cls.__name__} of format {FORMAT}, got {name!r} of format "
                f"{version}. Use the class and the release that saved it, or fit again."
            )
        with seeded(0):
            detector: Self = kind(**state["settings"])._allocate(state["features"])
        for key, buffer in detector.named_buffers():
            buffer.resize_(state["tensors"][key].shape)
        detector.load_state_dict(state["tensors"])
        return detector._freeze()

    def save(self, path: str | Path) -> None:
        """Writes the fitted detector as one safetensors file.

        Args:
            path: The file to write or replace.

        Raises:
            EddywatchError: If the detector is not fitted.
        """
        Path(path).write_bytes(pack(self.state()))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads a detector that `save` wrote. `Detector.load` accepts every kind.

        Args:
            path: The file to read.

        Returns:
            The fitted detector, on the CPU.

        Raises:
            EddywatchError: If the file cannot be read, or holds another kind or format.
        """
        try:
            state = unpack(Path(path).read_bytes())
        except (OSError, SafetensorError, KeyError) as error:
            raise EddywatchError(f"cannot read a detector from {path}: {error}") from error
        return cls.from_state(state)

    @abstractmethod
    def _build(self) -> None:
        """Creates the parameters and buffers for `self.features` features."""

    def _training_set(self, whole: SubgraphBatch, data: "Data") -> tuple[SubgraphBatch, Tensor]:
        """The graph as training may see it, and the nodes to learn from."""
        return whole, whole.graph.nodes

    def _prepare(self, samples: Samples) -> None:
        """A hook that runs before the first epoch."""

    def _review(self, samples: Samples) -> None:
        """A hook that runs after each epoch."""

    def forget_nodes(self) -> None:
        """Drops whatever tells which nodes it was fitted on, since an account may be erased."""

    def _settle(self, samples: Samples) -> None:
        """A hook that runs after the last epoch, to store what scoring needs besides weights."""

    def _allocate(self, features: int) -> Self:
        self.features, self.fitted, self.standardise = features, False, Standardiser(features)
        self._build()
        return self

    def _optimise(self, samples: Samples) -> None:
        adam = Adam(self.parameters(), self.learning_rate, self.weight_decay, MAX_GRADIENT_NORM)
        for _ in range(math.ceil(self.steps / len(samples))):
            self.train()
            for part in samples:
                with torch.enable_grad():
                    self.loss(part).backward()
                adam.step()
            self.eval()
            self._review(samples)

    def _freeze(self) -> Self:
        self.fitted = True
        return self.requires_grad_(False).eval()

    def _check_fitted(self) -> None:
        if not self.fitted:
            raise EddywatchError(f"{self.name} has not been fitted. Call fit(data) first.")


def _check_setting(name: str, value: Any, least: float, most: float) -> None:
    if not isinstance(value, int | type(least)) or not least <= value <= most:
        kind = "a whole number" if isinstance(least, int) else "a number"
        raise EddywatchError(f"{name}: expected {kind} from {least} to {most}, got {value!r}.")
