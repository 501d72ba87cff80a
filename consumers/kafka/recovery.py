"""From the journal and the newest good checkpoint to the state of the last commit."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from eddywatch.consumers.kafka.context import Context
from eddywatch.consumers.kafka.journal import CannotResume, Entry, Origin, read_entries
from eddywatch.consumers.kafka.log import Log, Offsets, Topic, partitions_of
from eddywatch.consumers.kafka.pipeline import Pipeline
from eddywatch.consumers.kafka.replay import replay
from eddywatch.models.model import Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import OPTIONAL, REQUIRED, flag
from eddywatch.stream.reading import History
from eddywatch.stream.state import State
from eddywatch.stream.times import format_duration
from eddywatch.stream.transactions import Window

# The settings that decide what a record means, so that a replay must have the same.
_MEANING = {*REQUIRED, *OPTIONAL, "src_namespace", "dst_namespace", "timezone", "date_order"}
_MEANING |= {"step", "kafka_time", "decimal_mark"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recovered:
    pipeline: Pipeline
    journal_offset: int
    """No later than the pipeline's entry."""

    is_new: bool
    """Whether that entry starts an empty graph and has yet to be committed."""

    obsolete: list[str]
    """The checkpoints that nothing will resume from."""


@dataclass
class _Trail:
    """The way to the journal's end, from a checkpoint or else from the last empty graph."""

    entries: list[Entry] = field(default_factory=list)
    checkpoint: tuple[State, Model | None] | None = None
    origin: Origin | None = None
    last: Entry | None = None
    last_offset: int = 0


def recover(context: Context, log: Log) -> Recovered:
    return _Recovery(context, log).run()


class _Recovery:
    def __init__(self, context: Context, log: Log) -> None:
        self._context, self._settings, self._log = context, context.settings, log
        self._start_from = self._settings.start_from
        self._pipeline = context.new_pipeline()
        self._passed_over: list[str] = []
        name = self._settings.transactions_topic
        topic = self._await_topic(name)
        self._partitions = partitions_of(name, topic)
        self._origin = Origin(
            settings=self._fixed_settings(),
            topic_ids={name: topic.id},
            primed=self._settings.prime is not None,
        )

    def run(self) -> Recovered:
        trail = self._find_trail()
        try:
            if trail.last:
                return self._resume(trail)
            if any(not name.startswith(Entry.FIRST_NAME) for name in self._passed_over):
                journal = self._settings.journal_topic
                raise CannotResume(f"there are checkpoints, but the topic {journal} is empty")
        except CannotResume as cause:
            if not self._settings.allow_reset:
                raise EddywatchError(
                    f"Cannot resume exactly: {cause}. Undo that if you can. Otherwise --allow-reset"
                    " goes on from here with an empty graph, leaving unscored what was waiting,"
                    " and another --name starts afresh at --start-from."
                ) from cause
            logger.warning("Going on with an empty graph, as --allow-reset permits: %s", cause)
            self._pipeline = self._context.new_pipeline()
        return self._begin(trail)

    def _await_topic(self, name: str) -> Topic:
        if not (topic := self._log.topic(name)):
            logger.info("Waiting for the topic %s to be created", name)
            self._start_from = self._start_from.replace("latest", "earliest")  # all of it is new
        while not topic:
            self._context.stop.wait(0.25)
            self._context.still(f"waiting for the topic {name}")
            topic = self._log.topic(name)
        return topic

    def _fixed_settings(self) -> dict[str, Any]:
        return {
            "window": format_duration(self._pipeline.windower.window_us),
            "model": self._pipeline.model_id,
            **self._settings.model_dump(include=_MEANING),
        }

    def _find_trail(self) -> _Trail:
        """A checkpoint counts only if the journal has its entry: some are written ahead of it."""
        for name in self._context.storage.names():
            if checkpoint := self._context.storage.load(name):
                trail = self._follow(checkpoint[0]["journal_offset"], name, checkpoint)
                if trail.entries:
                    return trail
            self._passed_over.append(name)
        return self._follow(0)

    def _follow(
        self, start: int, name: str = "", checkpoint: tuple[State, Model | None] | None = None
    ) -> _Trail:
        trail = _Trail()
        for offset, entry in read_entries(self._log.journal(start)):
            self._context.still("reading the journal")
            if checkpoint and entry.name == name:
                trail = _Trail([entry], checkpoint, Origin(**checkpoint[0]["origin"]))
            elif entry.origin:
                trail = _Trail([entry], None, entry.origin)
            elif trail.entries:
                trail.entries.append(entry)
            trail.last, trail.last_offset = entry, offset
        return trail

    def _resume(self, trail: _Trail) -> Recovered:
        if not trail.origin:
            raise CannotResume("--state-dir has no usable checkpoint")
        first, *later = trail.entries
        self._check_fit(trail.origin)
        self._check_offsets(first.offsets, trail.entries[-1].offsets)
        if trail.checkpoint:
            logger.info("Resuming from a checkpoint, with %d commits to replay", len(later))
            self._pipeline.restore(first, *trail.checkpoint)
        else:
            if trail.origin.primed and not self._settings.prime:
                raise CannotResume("--state-dir has no usable checkpoint, and --prime is missing")
            logger.warning("No usable checkpoint: replaying all %d commits", len(later))
            self._pipeline.begin(first, trail.origin, self._history(trail.origin))
        replay(self._context, self._log, self._pipeline, later)
        return Recovered(self._pipeline, trail.last_offset, False, self._passed_over)

    def _check_fit(self, origin: Origin) -> None:
        for name, topic_id in self._origin.topic_ids.items():
            if name not in origin.topic_ids:
                raise CannotResume(f"the input was {', '.join(origin.topic_ids)} and is now {name}")
            if origin.topic_ids[name] != topic_id:
                raise CannotResume(f"the topic {name} has been deleted and created again")
        for name, was in origin.settings.items():
            if (now := self._origin.settings[name]) != was:
                raise CannotResume(f"{flag(name)} was {was or 'unset'} and is now {now or 'unset'}")

    def _check_offsets(self, first: Offsets, last: Offsets) -> None:
        earliest = self._log.offsets_at(self._partitions, "earliest")
        latest = self._log.offsets_at(self._partitions, "latest")
        for name in self._partitions:
            if (needed := first.get(name, 0)) < earliest[name]:
                raise CannotResume(
                    f"offsets {needed} to {earliest[name] - 1} of {name} have expired"
                )
            if (read := last.get(name, 0)) > latest[name]:
                raise CannotResume(f"{name} was read up to {read} and now ends at {latest[name]}")

    def _begin(self, trail: _Trail) -> Recovered:
        if trail.last:
            number, offsets = trail.last.number + 1, self._offsets_after(trail.last, trail.origin)
        else:
            number, offsets = 0, self._log.offsets_at(self._partitions, self._start_from)
            logger.info("A first start, reading from %s", self._start_from)
        origin, model = self._origin, self._pipeline.model_id
        entry = Entry(number=number, offsets=offsets, origin=origin, model=model)
        self._pipeline.begin(entry, origin, self._history(origin))
        return Recovered(self._pipeline, trail.last_offset, True, self._context.storage.names())

    def _offsets_after(self, last: Entry, origin: Origin | None) -> Offsets:
        """Where the last commit left off, as far as that place still exists."""
        earliest = self._log.offsets_at(self._partitions, "earliest")
        latest = self._log.offsets_at(self._partitions, "latest")
        if origin and origin.topic_ids != self._origin.topic_ids:
            return earliest
        return {
            name: min(max(last.offsets.get(name, 0), earliest[name]), latest[name])
            for name in self._partitions
        }

    def _history(self, origin: Origin) -> Iterator[Window]:
        if origin.primed and self._settings.prime:
            with History(self._settings.prime, self._settings) as history:
                logger.info("Priming the graph with %d transactions", history.usable)
                for window in history.windows(self._pipeline.windower.window_us):
                    self._context.still("priming the graph")
                    yield window
