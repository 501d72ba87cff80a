"""One worker's count of what it scored, once that is committed."""

from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.runner import ModelRunner
from eddywatch.consumers.service.context import Context


class Scorekeeper:
    """For all but the leader, who has its results in the step that it commits."""

    def __init__(self, context: Context, shard: ModelRunner | None = None) -> None:
        self._metrics, self._group, self._shard = context.metrics, context.group, shard
        self._uncommitted: list[Result] = []

    def seal(self) -> None:
        """What has been scored since the last call is about to be committed."""
        self._uncommitted = self._shard.take_results() if self._shard else []

    def count(self) -> None:
        for result in self._uncommitted:
            self._metrics.count_scored(result)
        self._uncommitted = []
        self._metrics.show_traffic(self._group.sent_bytes)
