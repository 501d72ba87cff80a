"""What a training run is asked for."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeAlias, TypeVar

import torch

from eddywatch.models.training.descent import Descent
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.live import ShardedLiveGraph
from eddywatch.stream.features.memory import GraphMemory
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.group import ALONE, Group
from eddywatch.stream.labels import Labels
from eddywatch.stream.transactions import Window

Item = TypeVar("Item")
Windows: TypeAlias = Callable[[], Iterable[Window]]
"""Gives the same windows each time that it is called."""


class Track(Protocol):
    """Shows progress through some items."""

    def __call__(self, items: Iterable[Item], task: str, total: int) -> Iterable[Item]: ...


def untracked(items: Iterable[Item], task: str, total: int) -> Iterable[Item]:
    return items


@dataclass(frozen=True)
class Recipe:
    window_us: int
    label_delay_us: int
    detectors: tuple[str, ...]
    reporting_threshold: float = 10_000
    memory: GraphMemory = field(default_factory=GraphMemory)
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    descent: Descent = field(default_factory=Descent)

    def label_wait(self, *, labelled: bool) -> int:
        """For a model that uses labels, an account is remembered for as long as they take."""
        return self.label_delay_us // self.window_us + 2 if labelled else 0

    def graph(self, *, labelled: bool, group: Group = ALONE) -> LiveGraph:
        memory = replace(self.memory, label_wait=self.label_wait(labelled=labelled))
        given = self.window_us, self.device, memory
        return (
            ShardedLiveGraph(*given, group)
            if isinstance(group, Communicator)
            else LiveGraph(*given)
        )

    def snapshots(self, windows: Iterable[Window], *, labelled: bool) -> Iterator[Snapshot]:
        """The windows through a new graph, as the engine will take them."""
        graph = self.graph(labelled=labelled)
        for window in windows:
            if labelled:
                graph.learn(Labels.of_history(window, self.window_us, self.label_delay_us))
            yield graph.advance(window)
