"""The engine's door to several workers. Each class here stands in for the one that it subclasses.

Every worker has a `ShardedRunner`. The leader's is given to its `Engine`, and passes each call on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.rollout import ShadowScores
from eddywatch.consumers.engine.runner import ModelRunner, ShadowQuery
from eddywatch.models.ensemble.ensemble import Timer, untimed
from eddywatch.models.model import Model
from eddywatch.models.scored_window import ScoreDetails, ScoredWindow, Shortlist
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.live import ShardedLiveGraph
from eddywatch.stream.distributed.procedures import remote
from eddywatch.stream.features.memory import GraphMemory
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.graph.subgraph import Subgraph
from eddywatch.stream.labels import Labels
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window


@dataclass
class LocalData:
    """A follower's own records, checkpoint and results, which never pass through the leader."""

    windows: list[Window] = field(default_factory=list)
    """Its records in the windows that have closed, and are about to be scored."""

    checkpoint: State = field(default_factory=dict)
    """Its part of the checkpoint that was last loaded."""

    results: list[Result] = field(default_factory=list)
    """Its part of the latest results, until they are committed."""

    def take_window(self, index: int, stragglers: bool) -> Window:
        for place, window in enumerate(self.windows):
            if (window.index, window.stragglers) == (index, stragglers):
                return self.windows.pop(place)
        return Window(index, Transactions.concat([]), stragglers)


class ShardedRunner(ModelRunner):
    """One worker's shard of the live graph, with all the models.

    Args:
        local: Where followers have records and metrics of their own. Without it, the leader is
            given whole windows, and its results are whole too.
    """

    def __init__(
        self,
        comm: Communicator,
        device: torch.device,
        timer: Timer = untimed,
        local: LocalData | None = None,
    ) -> None:
        super().__init__(device, timer)
        self._comm, self._local, self._joins_results = comm, local or LocalData(), not local
        comm.expose(self)

    def reset(self, window_us: int, memory: GraphMemory) -> None:
        self._comm.call_each(self._reset, window_us, memory)

    def set_models(self, models: Sequence[Model], label_delay_us: int | None) -> None:
        self._comm.call_each(self._set_models, models, label_delay_us)

    def score(
        self, window: Window, labels: Labels, query: ShadowQuery | None
    ) -> tuple[ScoredWindow, dict[str, ShadowScores | None]]:
        with self._comm.in_step(self._follow_score, window.index, window.stragglers, labels, query):
            return self._score(window, labels, query)

    def result(self, scored: ScoredWindow) -> Result:
        assert isinstance(scored, ShardedScoredWindow)
        if self._joins_results:
            return Result.join(self._comm.call_each(scored.own_result))
        with self._comm.in_step(scored.keep_result):
            return scored.own_result()

    def restore(self, state: State) -> None:
        with self._comm.in_step(self._follow_restore):
            super().restore(state)

    def _new_graph(self, window_us: int, memory: GraphMemory) -> LiveGraph:
        return ShardedLiveGraph(window_us, self.device, memory, self._comm)

    def _score(
        self, window: Window, labels: Labels, query: ShadowQuery | None
    ) -> tuple[ScoredWindow, dict[str, ShadowScores | None]]:
        own, shadows = super().score(window, labels, query)
        parts = own.model, own.ensemble, own.fusion, own.output, own.fused
        scored = ShardedScoredWindow(*parts, self._comm, self._local)
        _ = scored.strengths  # a sum over all workers, so it is taken while they are in step
        return scored, shadows

    @remote("runner.reset")
    def _reset(self, window_us: int, memory: GraphMemory) -> None:
        self._comm.withdraw(ShardedScoredWindow)
        super().reset(window_us, memory)

    @remote("runner.set_models")
    def _set_models(self, models: Sequence[Model], label_delay_us: int | None) -> None:
        super().set_models(models, label_delay_us)

    @remote("runner.score")
    def _follow_score(
        self, index: int, stragglers: bool, labels: Labels, query: ShadowQuery | None
    ) -> None:
        self._comm.withdraw(ShardedScoredWindow)  # a primed window has had no `result`
        scored, _ = self._score(self._local.take_window(index, stragglers), labels, query)
        self._comm.expose(scored)

    @remote("runner.restore")
    def _follow_restore(self) -> None:
        super().restore(self._local.checkpoint.pop("runner"))


@dataclass(frozen=True)
class ShardedScoredWindow(ScoredWindow):
    """One worker's part of a scored window. The leader's answers for all of them."""

    comm: Communicator
    local: LocalData

    def shortlist(self, least_score: float, payment_keys: list[int]) -> Shortlist | None:
        parts = [*filter(None, self.comm.call_each(self._shortlist, least_score, payment_keys))]
        return Shortlist.join(parts) if parts else None

    def details(self, refs: list[int]) -> list[ScoreDetails]:
        return [each for part in self.comm.call_each(self._details, refs) for each in part]

    def subgraph(self, refs: list[int], accounts: list[int]) -> Subgraph:
        return Subgraph.join(self.comm.call_each(self._subgraph, refs, accounts))

    def contexts(self, refs: list[int], signals: list[str]) -> Tensor:
        return self.comm.call_together(self._contexts, refs, signals)

    def oddest_views(self, accounts: list[int]) -> dict[int, str]:
        return self.comm.call_together(self._oddest_views, accounts)

    @remote("window.result")
    def own_result(self) -> Result:
        """The leader's last call about a window, so a follower lets go of its snapshot."""
        self.comm.withdraw(ShardedScoredWindow)
        return Result.of(self)

    @remote("window.keep_result")
    def keep_result(self) -> None:
        self.local.results.append(self.own_result())

    @remote("window.shortlist")
    def _shortlist(self, least_score: float, payment_keys: list[int]) -> Shortlist | None:
        return super().shortlist(least_score, payment_keys)

    @remote("window.details")
    def _details(self, refs: list[int]) -> list[ScoreDetails]:
        return super().details(refs)

    @remote("window.subgraph")
    def _subgraph(self, refs: list[int], accounts: list[int]) -> Subgraph:
        return super().subgraph(refs, accounts)

    @remote("window.contexts")
    def _contexts(self, refs: list[int], signals: list[str]) -> Tensor:
        return super().contexts(refs, signals)

    @remote("window.oddest_views")
    def _oddest_views(self, accounts: list[int]) -> dict[int, str]:
        return super().oddest_views(accounts)
