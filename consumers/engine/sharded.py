"""The engine's door to several workers. Each class here stands in for the one that it subclasses.

Every worker has a `ShardedRunner`. The leader's is given to its `Engine`, and passes each call on.
The store and the arrival pass are the leader's alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eddywatch.consumers.engine.rollout import ShadowScores
from eddywatch.consumers.engine.runner import ModelRunner, ShadowQuery
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.model import Model
from eddywatch.models.scored_window import ScoredWindow
from eddywatch.models.timing import Timer, untimed
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.live import ShardedLiveGraph
from eddywatch.stream.distributed.procedures import remote
from eddywatch.stream.graph.closed import ClosedWindow
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.state import State


class ShardedRunner(ModelRunner):
    """One worker's shard of the live graph, with all the models.

    Attributes:
        saved: A follower's own part of a checkpoint. Set it before the leader calls `restore`.
    """

    def __init__(self, comm: Communicator, device: torch.device, timer: Timer = untimed) -> None:
        super().__init__(device, timer)
        self._comm, self.saved = comm, State()
        comm.expose(self)

    def reset(self, window_us: int) -> None:
        self._comm.call_each(self._reset, window_us)

    def set_models(self, models: Sequence[Model]) -> None:
        self._comm.call_each(self._set_models, models)

    def takes_ahead(self) -> bool:
        """Never, since the workers' exchanges must come from one thread, in one order."""
        return False

    def erase(self, keys: Tensor) -> None:
        self._comm.call_each(self._erase, keys)

    def restore(self, state: State) -> None:
        with self._comm.in_step(self._follow_restore):
            super().restore(state)

    def _new_graph(self, window_us: int) -> LiveGraph:
        return ShardedLiveGraph(window_us, self.device, self._comm)

    def _score(
        self, window: ClosedWindow, arrived: dict[str, Tensor], query: ShadowQuery | None
    ) -> tuple[ScoredWindow, dict[str, ShadowScores | None]]:
        return self._comm.call_together(self._score_together, window, arrived, query)

    @remote("runner.reset")
    def _reset(self, window_us: int) -> None:
        self._comm.withdraw(ShardedScoredWindow)
        super().reset(window_us)

    @remote("runner.set_models")
    def _set_models(self, models: Sequence[Model]) -> None:
        super().set_models(models)

    @remote("runner.score")
    def _score_together(
        self, window: ClosedWindow, arrived: dict[str, Tensor], query: ShadowQuery | None
    ) -> tuple[ScoredWindow, dict[str, ShadowScores | None]]:
        self._comm.withdraw(ShardedScoredWindow)  # or two snapshots would be in memory
        own, shadows = super()._score(window, arrived, query)
        parts = own.model, own.ensemble, own.fusion, own.output, own.fused
        scored = ShardedScoredWindow(*parts, self._comm)
        _ = scored.scores  # they are gathered from all workers, so while those are in step
        if self._comm.rank:
            self._comm.expose(scored)
        return scored, shadows

    @remote("runner.erase")
    def _erase(self, keys: Tensor) -> None:
        super().erase(keys)

    @remote("runner.restore")
    def _follow_restore(self) -> None:
        saved, self.saved = self.saved, {}
        super().restore(saved)


@dataclass(frozen=True)
class ShardedScoredWindow(ScoredWindow):
    """One worker's part of a scored window. The leader's answers for all of them."""

    comm: Communicator

    def details(self, window_rows: list[int]) -> list[ScoreDetails]:
        return [each for part in self.comm.call_each(self._details, window_rows) for each in part]

    def contexts(self, window_rows: list[int], signals: list[str]) -> Tensor:
        return self.comm.call_together(self._contexts, window_rows, signals)

    @remote("window.details")
    def _details(self, window_rows: list[int]) -> list[ScoreDetails]:
        return super().details(window_rows)

    @remote("window.contexts")
    def _contexts(self, window_rows: list[int], signals: list[str]) -> Tensor:
        return super().contexts(window_rows, signals)
