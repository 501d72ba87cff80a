"""Watching the inputs: new topics and partitions, lag, and whether every partition is moving."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Collection

from eddywatch.consumers.kafka.interface import (
    Client,
    ClusterLost,
    Offsets,
    partitions_of,
    topic_of,
)
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.stream.times import MINUTE_US, NEVER, SECOND_US, format_instant
from eddywatch.stream.windowing.buffer import Trigger

LOOK_EVERY_US = SECOND_US // 2
TELL_LATE_EVERY_US = MINUTE_US
MOST_UNREAD_ENDS = 1000
"""For each partition. In a longer backlog, the newest is replaced."""

logger = logging.getLogger(__name__)


class InputTopics:
    """The input topics, read into the pipeline from where its last entry left off."""

    def __init__(self, context: Context, client: Client, pipeline: Pipeline) -> None:
        self._context, self._client, self._pipeline = context, client, pipeline
        self.positions: Offsets = {}
        self._added: Offsets = {}  # the partitions that the processor has yet to hear of
        self.topic_ids = pipeline.entry.topic_ids
        self._labels: set[str] = set()  # the partitions of the labels topic
        self._label_ends: Offsets | None = None  # as they were after the last poll for transactions
        self._held_back: Trigger | None = None
        self._moved_us: dict[str, int] = {}
        # Each partition's ends that have yet to be reached, and when they were its ends.
        self._unread_ends: dict[str, deque[tuple[int, int]]] = defaultdict(deque)
        self._late, self._told_late_us = Counter[str](), NEVER
        self._assign(pipeline.entry.offsets)
        self._look()

    def read(self) -> None:
        """One poll. While a trigger waits for labels, nothing else is read."""
        if self._held_back:
            paused = self.positions.keys() - self._labels_for(self._held_back)
        else:
            paused = self._pipeline.buffer.running_ahead() | self._full_of_labels(NEVER)
            self._label_ends = None
        before, now_us = self.positions, self._context.now_us
        lagging = {name for name, end in self._ends.items() if before[name] < end} - paused
        added, self._added = self._added, {}
        polled = self._context.processor.poll(added, paused, lagging)
        for summary in polled.summaries:
            self._late[summary.partition] += self._pipeline.add(summary, now_us())
        self.positions = self.positions | polled.positions
        self._note_progress(before, paused)
        self._note_event_time()
        if abs(self._context.now_us() - self._looked_us) >= LOOK_EVERY_US:
            self._look()

    def due(self) -> Trigger | None:
        """The trigger to fire now, once all labels from before it fell due have been read."""
        trigger = self._pipeline.buffer.due()
        self._held_back = trigger if trigger and self._labels_for(trigger) else None
        return None if self._held_back else trigger

    def _labels_for(self, trigger: Trigger) -> set[str]:
        """The partitions still to read. Any unread label may have an earlier `label_ts`."""
        if self._label_ends is None:
            self._find_partitions(self._context.settings.labels_topic)
            self._label_ends = (
                self._client.offsets_at(self._labels, "latest") if self._labels else {}
            )
        unread = {name for name, end in self._label_ends.items() if self.positions[name] < end}
        return unread - self._full_of_labels(trigger.through)

    def _full_of_labels(self, window: int) -> set[str]:
        return self._pipeline.engine.labels.full_partitions(window, len(self._labels))

    def _assign(self, offsets: Offsets) -> None:
        self.positions, self._added = self.positions | offsets, self._added | offsets
        for partition in offsets:
            self._moved_us[partition] = self._context.now_us()
            if topic_of(partition) == self._context.settings.labels_topic:
                self._labels.add(partition)
            else:
                self._pipeline.buffer.watch(partition, self._context.now_us())

    def _look(self) -> None:
        """Asks the cluster what there is to read, and the allow-list's file what it says."""
        self._looked_us = self._context.now_us()
        self._find_partitions(self._context.settings.transactions_topic)
        self._find_partitions(self._context.settings.labels_topic)
        self._ends = self._client.ends(self.positions)
        for name in self._ends.keys() - self._labels:
            if len(ends := self._unread_ends[name]) == MOST_UNREAD_ENDS:
                ends.pop()
            ends.append((self._ends[name], self._looked_us))
        self.allowed = self._context.allow_list()

    def _find_partitions(self, name: str) -> None:
        topic, known_id = self._client.topic(name), self.topic_ids.get(name)
        if known_id and (not topic or topic.id != known_id):
            raise ClusterLost(f"The topic {name} has been deleted.")
        if not topic:
            return
        if added := [each for each in partitions_of(name, topic) if each not in self.positions]:
            logger.info("Reading new partitions from their start: %s", ", ".join(added))
            self.topic_ids = self.topic_ids | {name: topic.id}
            self._assign(
                dict.fromkeys(added, 0) if known_id else self._client.offsets_at(added, "earliest")
            )

    def _note_progress(self, before: Offsets, paused: Collection[str]) -> None:
        metrics, now_us = self._context.metrics, self._context.now_us()
        lags = {name: max(0, end - self.positions[name]) for name, end in self._ends.items()}
        for name, lag in lags.items():
            if not lag or name in paused or self.positions[name] != before[name]:
                self._moved_us[name] = now_us
        stillest = min(self._moved_us, key=self._moved_us.__getitem__)
        metrics.health.beat(f"reading {stillest}", self._moved_us[stillest])
        label_lag = sum(lag for name, lag in lags.items() if name in self._labels)
        metrics.label_lag.set(label_lag)
        metrics.lag.set(sum(lags.values()) - label_lag)

    def _note_event_time(self) -> None:
        buffer, metrics = self._pipeline.buffer, self._context.metrics
        now_us = self._context.now_us()
        for name, ends in self._unread_ends.items():
            while ends and ends[0][0] <= self.positions[name]:
                buffer.caught_up(name, ends.popleft()[1])
        for name in buffer.tick(now_us):
            logger.warning(
                "Going on without partition %s, whose timestamps are only at %s and have held a"
                " window back. Its records will be scored late. Check its producers' clocks.",
                name,
                format_instant(buffer.latest_us(name)),
            )
        if (late := +self._late) and abs(now_us - self._told_late_us) >= TELL_LATE_EVERY_US:
            logger.warning(
                "%d records came after their windows had closed, most of them on %s. Those that"
                " are not duplicates are scored in a later window. Check the producers' clocks"
                " and --grace.",
                late.total(),
                late.most_common(1)[0][0],
            )
            self._late, self._told_late_us = Counter(), now_us
        if (watermark_us := buffer.watermark_us) > NEVER // 2:
            metrics.watermark_delay.set((now_us - watermark_us) / SECOND_US)
        metrics.longest_wait.set((now_us - (buffer.waiting_since_us or now_us)) / SECOND_US)
