"""The engine's door to several workers.

Worker 0, the leader, has the store, the arrival pass and the policy. It holds no shard of the
graph: the others, its followers, run the window pass while it scores arrivals.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from eddywatch.consumers.engine.rollout import ShadowScores
from eddywatch.consumers.engine.runner import ModelRunner, ShadowQuery
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.ensemble.ensemble import Ensemble
from eddywatch.models.ensemble.fusion import ScoreFusion
from eddywatch.models.model import Model
from eddywatch.models.scored_window import AnyScoredWindow, WindowScores
from eddywatch.models.timing import Timer, untimed
from eddywatch.stream.distributed.communicator import Communicator
from eddywatch.stream.distributed.live import ShardedLiveGraph
from eddywatch.stream.distributed.procedures import remote
from eddywatch.stream.graph.closed import ClosedWindow
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.state import State, pack, unpack


@dataclass(frozen=True)
class WindowReply:
    """A scored window, as worker 1 tells the leader of it."""

    scores: WindowScores
    shadows: dict[str, ShadowScores | None]
    calibration: bytes


class ShardedRunner(ModelRunner):
    """A runner that every worker has. The leader's is its `Engine`'s, and passes each call on.

    A follower's has a shard of the live graph. The leader's graph stays empty, and of its models it
    keeps up only their calibration, which the policy and the metrics read.

    Attributes:
        saved: A follower's own part of a checkpoint. Set it before the leader calls `restore`.
    """

    def __init__(self, comm: Communicator, device: str, timer: Timer = untimed) -> None:
        super().__init__(device, timer)
        self._comm, self.saved = comm, State()
        self._scored: AnyScoredWindow | None = None  # a follower's part of the last window
        comm.expose(self)

    def reset(self, window_us: int) -> None:
        self._comm.call_each(self._reset, window_us)
        self.move_to(str(self.device))  # a follower may have been given another --device

    def set_models(self, models: Sequence[Model]) -> None:
        self._comm.call_each(self._set_models, models)

    def move_to(self, device: str) -> None:
        self._comm.call_each(self._move_to, device)

    def takes_ahead(self) -> bool:
        """Never, since the workers' exchanges must come from one thread, in one order."""
        return False

    def erase(self, keys: Tensor) -> None:
        self._comm.call_each(self._erase, keys)

    def state(self) -> State:
        return super().state() if self._comm.rank else {}

    def restore(self, state: State) -> None:
        self._calibrate(self._comm.call_followers(self._restore_saved)[0])

    def _new_graph(self, window_us: int) -> LiveGraph:
        if peers := self._comm.peers:
            return ShardedLiveGraph(window_us, self.device, peers)
        return super()._new_graph(window_us)

    def _score(
        self, window: ClosedWindow, arrived: dict[str, Tensor], query: ShadowQuery | None
    ) -> tuple[AnyScoredWindow, dict[str, ShadowScores | None]]:
        reply, *_ = self._comm.call_followers(self._score_shard, window, arrived, query)
        assert reply
        scorer = next(iter(self._scorers.values()))
        parts = scorer.model, scorer.ensemble, scorer.fusion, reply.scores
        self._calibrate(reply.calibration)
        return RemoteScoredWindow(*parts, self._comm, self), reply.shadows

    def _calibration(self) -> bytes:
        """It is the same on every follower."""
        return pack({id: [s.fusion.state(), s.drift.state()] for id, s in self._scorers.items()})

    def _calibrate(self, calibration: bytes) -> None:
        for model_id, (fusion, drift) in unpack(calibration).items():
            own = self._scorers[model_id]
            own.fusion, own.drift = own.fusion.restored(fusion), own.drift.restored(drift)

    @remote("runner.reset")
    def _reset(self, window_us: int) -> None:
        self._scored = None
        super().reset(window_us)

    @remote("runner.set_models")
    def _set_models(self, models: Sequence[Model]) -> None:
        super().set_models(models)

    @remote("runner.move_to")
    def _move_to(self, device: str) -> None:
        super().move_to(device)

    @remote("runner.score")
    def _score_shard(
        self, window: ClosedWindow, arrived: dict[str, Tensor], query: ShadowQuery | None
    ) -> WindowReply | None:
        self._scored = None  # or two snapshots would be in memory
        self._scored, shadows = super()._score(window, arrived, query)
        scores = self._scored.scores  # they are gathered from all followers, so each must ask
        return WindowReply(scores, shadows, self._calibration()) if self._comm.rank == 1 else None

    @remote("runner.erase")
    def _erase(self, keys: Tensor) -> None:
        super().erase(keys)

    @remote("runner.restore")
    def _restore_saved(self) -> bytes:
        saved, self.saved = self.saved, {}
        super().restore(saved)
        return self._calibration()

    @remote("window.details")
    def own_details(self, window_rows: list[int]) -> list[ScoreDetails]:
        assert self._scored
        return self._scored.details(window_rows)

    @remote("window.contexts")
    def own_contexts(self, window_rows: list[int], signals: list[str]) -> Tensor:
        assert self._scored
        return self._scored.contexts(window_rows, signals)


@dataclass(frozen=True)
class RemoteScoredWindow:
    """The leader's `AnyScoredWindow`. It asks the followers, until they score the next one."""

    model: Model
    ensemble: Ensemble
    fusion: ScoreFusion
    scores: WindowScores
    comm: Communicator
    runner: ShardedRunner

    def details(self, window_rows: list[int]) -> list[ScoreDetails]:
        parts = self.comm.call_followers(self.runner.own_details, window_rows)
        return [each for part in parts for each in part]

    def contexts(self, window_rows: list[int], signals: list[str]) -> Tensor:
        return self.comm.call_followers(self.runner.own_contexts, window_rows, signals)[0]
