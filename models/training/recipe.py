"""What a training run is asked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import torch

from eddywatch.models import registry
from eddywatch.models.base_detector import BaseDetector
from eddywatch.models.ensemble.ensemble import new_detector
from eddywatch.models.training.descent import Descent
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import ALL_FEATURES, FeatureSet
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.labels import LabelBatch
from eddywatch.stream.store.memory import DEFAULT_CAPACITY, GraphMemory
from eddywatch.stream.store.open_windows import Cut
from eddywatch.stream.store.store import BLOCK, GraphStore
from eddywatch.stream.store.traffic import UNITS
from eddywatch.stream.thresholds import DEFAULT_THRESHOLD
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import EDGE_LIFETIME, Transactions, Window
from eddywatch.stream.typologies.planting import Planter
from eddywatch.stream.typologies.registry import typologies
from eddywatch.stream.typologies.scene import Typology

Item = TypeVar("Item")
Windows: TypeAlias = Callable[[], Iterable[Window]]
"""Gives the same windows each time that it is called."""

_FADED = 1000  # windows, after which the graph's sums keep a billionth of a transaction


class Track(Protocol):
    """A progress display: it gives back the items that it is shown."""

    def __call__(self, items: Iterable[Item], task: str, total: int) -> Iterable[Item]: ...


def untracked(items: Iterable[Item], task: str, total: int) -> Iterable[Item]:
    return items


@dataclass(frozen=True)
class Recipe:
    """The settings of a training run.

    Args:
        window_us: A window's length.
        label_delay_us: How long after its transaction a label without a `label_ts` is known.
        detectors: Names as in --detectors. Those that need labels are left out if there are none.
        reporting_threshold: The amount that structuring stays just under, or text that gives
            currencies their own, such as "10000,JPY=1000000".
        memory: The horizon, and how long the graph remembers accounts and pairs.
        seed: Seeds the weights and every sample.
        device: Where to train.
        descent: The settings of DynGCN's optimiser.
        options: For any detector, by its name, the values of its `Options`.
        features: Those that the model is to read. Default: all.
        capacity: As in `GraphStore`.
        left_out: The typologies that are not to be planted.
        account_labels: They become known fraud as they mature, beside the labels in the rows.
        device_from: Where windows average fewer transactions, it trains on the CPU.

    Raises:
        EddywatchError: If it names an unknown feature or typology.

    Example:
        >>> recipe = Recipe(60_000_000, 0, ("dyngcn", "structuring"), reporting_threshold=3000)
        >>> [(each.name, each.options.model_dump()) for each in recipe.new_detectors()]
        [('dyngcn', {}), ('structuring', {'threshold': 3000.0})]
    """

    window_us: int
    label_delay_us: int
    detectors: tuple[str, ...]
    reporting_threshold: float | str = DEFAULT_THRESHOLD
    memory: GraphMemory = field(default_factory=GraphMemory)
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    descent: Descent = field(default_factory=Descent)
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    features: FeatureSet = ALL_FEATURES
    capacity: int = DEFAULT_CAPACITY
    left_out: tuple[str, ...] = ()
    account_labels: LabelBatch = field(default_factory=LabelBatch)
    device_from: int = 0

    def __post_init__(self) -> None:
        if unknown := self.features.unknown():
            raise EddywatchError(
                f"features: expected names from ALL_FEATURES, got {', '.join(unknown)}."
            )
        if self.left_out and (unknown := sorted({*self.left_out} - typologies().keys())):
            raise EddywatchError(f"left_out: expected typologies, got {', '.join(unknown)}.")

    def for_sizes(self, sizes: Sequence[int]) -> Self:
        """With the device that suits windows of these sizes."""
        are_small = sum(sizes) < self.device_from * len(sizes)
        return replace(self, device=torch.device("cpu")) if are_small else self

    def new_detectors(self) -> list[BaseDetector]:
        """Its detectors, untrained."""
        options = {"structuring": {"threshold": self.reporting_threshold}, **self.options}
        names = registry.expand(self.detectors)
        return [new_detector(name, self.features, options.get(name, {})) for name in names]

    def planter(self, history: Transactions, kinds: Mapping[str, Typology]) -> Planter:
        """A source of schemes that keep pace with its horizon."""
        unit_us = self.memory.spans(self.window_us).horizon_us // UNITS
        return Planter(history, kinds, unit_us, self.reporting_threshold)

    def cuts(
        self, windows: Iterable[Window], *, labelled: bool, start: int = NEVER
    ) -> Iterator[Cut]:
        """The windows through a new store, as the engine will take them.

        Those long before `start` are cut many at a time, which is quicker. By then the graph has
        little left of them but that their accounts were seen.
        """
        store = GraphStore(self.window_us, self.memory, self.capacity)
        store.wait_for_labels(self.label_delay_us if labelled else None)
        if labelled:
            store.labels.add(self.account_labels)
        for window, following in pairwise(chain(windows, [None])):
            assert window
            store.take_in(window)
            until = min(start - _FADED, store.windows.closed + store.spans.account_windows // 100)
            if not (following and following.index < until and store.windows.waiting < BLOCK):
                yield store.cut(window.index, window.last_swept)

    def snapshots(
        self, windows: Iterable[Window], *, labelled: bool, start: int = NEVER
    ) -> Iterator[Snapshot]:
        """The same through a new live graph, from window `start` on."""
        graph = LiveGraph(self.window_us, self.device)
        for cut in self.cuts(windows, labelled=labelled, start=start):
            if cut.index <= start - EDGE_LIFETIME:
                graph.skip(cut)
            elif (snapshot := graph.advance(cut)).index >= start:
                yield snapshot
