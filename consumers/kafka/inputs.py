"""Watching the input: new partitions, lag, and whether every partition is moving."""

import logging
from collections.abc import Collection

from eddywatch.consumers.kafka.context import Context
from eddywatch.consumers.kafka.log import ClusterLost, Log, Offsets, partitions_of
from eddywatch.consumers.kafka.pipeline import Pipeline
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.windowing import NEVER

LOOK_EVERY_US = SECOND_US // 2

logger = logging.getLogger(__name__)


class Inputs:
    """Feeds the pipeline from where its last entry left off."""

    def __init__(self, context: Context, log: Log, pipeline: Pipeline) -> None:
        self._context, self._log, self._pipeline = context, log, pipeline
        self.positions: Offsets = {}
        self._moved_us: dict[str, int] = {}
        self._assign(pipeline.entry.offsets)
        self._look()

    def read(self) -> None:
        """One poll."""
        paused = self._pipeline.windower.running_ahead()
        for partition, records in self._log.poll(paused).items():
            self._pipeline.take(partition, records, self._context.now_us())
        before, self.positions = self.positions, self._log.positions()
        self._note_progress(before, paused)
        if abs(self._context.now_us() - self._looked_us) >= LOOK_EVERY_US:
            self._look()

    def _assign(self, offsets: Offsets) -> None:
        self.positions = self.positions | offsets
        self._log.seek(self.positions)
        for partition in offsets:
            self._moved_us[partition] = self._context.now_us()
            self._pipeline.windower.watch(partition, self._context.now_us())

    def _look(self) -> None:
        """Asks the cluster what there is to read."""
        self._looked_us = self._context.now_us()
        for name, topic_id in self._pipeline.origin.topic_ids.items():
            topic = self._log.topic(name)
            if not topic or topic.id != topic_id:
                raise ClusterLost(f"The topic {name} has been deleted.")
            if added := [each for each in partitions_of(name, topic) if each not in self.positions]:
                logger.info("Reading new partitions from their start: %s", ", ".join(added))
                self._assign(dict.fromkeys(added, 0))
        self._ends = self._log.ends()

    def _note_progress(self, before: Offsets, paused: Collection[str]) -> None:
        windower, metrics = self._pipeline.windower, self._context.metrics
        now_us = self._context.now_us()
        lags = {name: max(0, self._ends[name] - at) for name, at in self.positions.items()}
        for name, lag in lags.items():
            if not lag:
                windower.caught_up(name, self._looked_us)
            if not lag or name in paused or self.positions[name] != before[name]:
                self._moved_us[name] = now_us
        stillest = min(self._moved_us, key=self._moved_us.__getitem__)
        metrics.health.beat(f"reading {stillest}", self._moved_us[stillest])
        metrics.lag.set(sum(lags.values()))
        if (watermark_us := windower.watermark_us) > NEVER:
            metrics.watermark_delay.set((now_us - watermark_us) / SECOND_US)
