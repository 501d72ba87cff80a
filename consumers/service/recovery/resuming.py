"""From the journal and the newest good checkpoint to the state of the last commit.

All of it only reads. So it is done beside a running instance, which is fenced only once it has
worked, and a start that cannot work harms nobody.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.kafka.interface import ReadOnlyClient, Topic
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.journal import CannotResume, JournalEntry, Origin
from eddywatch.consumers.service.models.manager import find_model
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.service.recovery.compatibility import (
    Extent,
    check_settings,
    check_topics,
    fixed_settings,
    prime_digest,
)
from eddywatch.consumers.service.recovery.outbox import lost_output
from eddywatch.consumers.service.recovery.recovery_point import (
    JournalEnd,
    RecoveryPoint,
    unrepeatable,
)
from eddywatch.consumers.service.recovery.replay import desired_in, replay
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import History
from eddywatch.stream.state import State
from eddywatch.stream.times import format_instant, parse_duration
from eddywatch.stream.transactions import Window

logger = logging.getLogger(__name__)


class ResetNeeded(EddywatchError):
    """The refusal of a start that could go on only with --allow-reset."""


@dataclass(frozen=True)
class Recovered:
    """A pipeline in the state of the last commit, and where the journal ends."""

    pipeline: Pipeline
    end: JournalEnd
    is_new: bool
    """Whether the pipeline's entry starts an empty graph and has yet to be committed."""

    obsolete: list[str]
    """The checkpoints that nothing will resume from."""

    is_reset: bool = False


def recover(context: Context, client: ReadOnlyClient, point: RecoveryPoint) -> Recovered:
    """`point` is found first, so that it names no partition newer than those seen here."""
    return _Recovery(context, client, point).run()


def catch_up(context: Context, client: ReadOnlyClient, so_far: Recovered) -> Recovered | None:
    """Replays what has been committed since. None if that takes another recovery."""
    end, pipeline = JournalEnd(), so_far.pipeline
    entries = list(end.read_from(so_far.end.offset, context, client))
    if end.entry == so_far.end.entry:
        return replace(so_far, end=end)
    if so_far.is_new or not entries or entries[0] != so_far.end.entry:
        return None
    if unrepeatable(entries) - {entries[0].name} or entries[-1].rewinds:
        return None
    topics = _inputs(context, client)
    extent = Extent(client, topics)
    try:
        check_topics(context.settings, topics, entries[-1])
        if extent.gaps(entries[0], entries[-1]):
            return None
        replay(context, client, pipeline, entries[1:], extent.nearest(entries[0]))
    except CannotResume:
        return None
    _note_topic_ids(pipeline, topics)
    committed = {each.name for each in entries}
    return Recovered(pipeline, end, False, [n for n in so_far.obsolete if n not in committed])


def _inputs(context: Context, client: ReadOnlyClient) -> dict[str, Topic]:
    """Those that exist."""
    names = context.settings.transactions_topic, context.settings.labels_topic
    return {name: topic for name in names if (topic := client.topic(name))}


def _note_topic_ids(pipeline: Pipeline, topics: Mapping[str, Topic]) -> None:
    """The same topics have ids from the day that their brokers are upgraded."""
    topic_ids = {name: topics[name].id for name in pipeline.entry.topic_ids}
    pipeline.entry = pipeline.entry.model_copy(update={"topic_ids": topic_ids})


class _Recovery:
    """One attempt to resume from a recovery point, or else to begin with an empty graph."""

    def __init__(self, context: Context, client: ReadOnlyClient, point: RecoveryPoint) -> None:
        self._context, self._settings, self._client = context, context.settings, client
        self._start_from = self._settings.start_from
        saved_window_us = parse_duration(point.origin.settings["window"]) if point.origin else None
        context.models.open(saved_window_us, has_checkpoint=bool(point.checkpoint))
        self._pipeline = context.new_pipeline()
        self._fixed = fixed_settings(self._settings, self._pipeline)
        self._point, self._last = point, point.end.entry
        self._topics, self._is_reset = self._await_inputs(), False
        self._extent = Extent(client, self._topics)

    def run(self) -> Recovered:
        try:
            if not self._last:
                self._check_is_first_start()
            elif not self._last.rewinds:
                return self._resume(self._last)
        except CannotResume as cause:
            if not self._settings.allow_reset:
                raise ResetNeeded(
                    f"Cannot resume exactly: {cause}. Undo that if you can. Otherwise --allow-reset"
                    f" goes on with an empty graph: {self._cost_of_reset()}."
                    " Another --name starts afresh at --start-from."
                ) from cause
            logger.warning("Cannot resume exactly: %s", cause)
            logger.warning("--allow-reset goes on with an empty graph: %s", self._cost_of_reset())
            self._is_reset = True
            self._pipeline = self._context.new_pipeline()
        return self._begin()

    def _check_is_first_start(self) -> None:
        no_journal = f"the topic {self._settings.journal_topic} is empty"
        if any(not name.startswith(JournalEntry.FIRST_NAME) for name in self._point.passed_over):
            raise CannotResume(f"there are checkpoints, but {no_journal}")
        if self._client.has_group_offsets(self._settings.transactions_topic):
            raise CannotResume(f"the group {self._settings.name} has offsets, but {no_journal}")

    def _await_inputs(self) -> dict[str, Topic]:
        name = self._settings.transactions_topic
        if name not in (topics := _inputs(self._context, self._client)):
            if self._last and (was := next(iter(self._last.topic_ids), name)) != name:
                raise EddywatchError(
                    f"There is no topic {name}, and the input has been {was} so far."
                    " Check --transactions-topic."
                )
            logger.info("Waiting for the topic %s to be created", name)
            self._start_from = self._start_from.replace("latest", "earliest")  # all of it is new
        while name not in topics:
            self._context.stop.wait(0.25)
            self._context.still(f"waiting for the topic {name}")
            topics = _inputs(self._context, self._client)
        return topics

    def _check_outbox(self, last: JournalEntry) -> None:
        """A running instance may have emptied it since the journal was read."""
        if self._point.end.unsent and not self._context.storage.has_outbox(last.name):
            now = JournalEnd()
            list(now.read_from(self._point.end.offset, self._context, self._client))
            if now.entry == last and now.unsent:
                raise CannotResume(lost_output(now.unsent))

    def _resume(self, last: JournalEntry) -> Recovered:
        point, no_checkpoint = self._point, "--state-dir has no usable checkpoint"
        if not point.origin:
            raise CannotResume(no_checkpoint)
        first, *later = point.entries
        check_topics(self._settings, self._topics, last)
        check_settings(point.origin.settings, self._fixed)
        if not self._settings.allow_reset:  # which goes on without the output, but with the graph
            self._check_outbox(last)
        if gaps := self._extent.gaps(first, last):
            raise CannotResume(gaps[0] if point.checkpoint else f"{no_checkpoint}, and {gaps[0]}")
        if point.checkpoint:
            logger.info("Resuming from a checkpoint, with %d commits to replay", len(later))
            self._pipeline.restore(first, *point.checkpoint, partial(find_model, self._context))
            point.checkpoint[0]["engine"].pop("runner", None)  # no reset needs it, and it is large
        elif point.origin.inherited:
            raise CannotResume(f"{no_checkpoint}, and the last reset took records over from one")
        elif (digest := point.origin.prime_digest) and digest != prime_digest(self._settings.prime):
            fault = "is not the file that it was" if self._settings.prime else "is missing"
            raise CannotResume(f"{no_checkpoint}, and --prime {fault}")
        else:
            logger.warning("No usable checkpoint: replaying all %d commits", len(later))
            history, desired = self._history(point.origin), desired_in(first, self._context)
            self._pipeline.begin(first, point.origin, history, desired)
            self._recall_alerts()
        replay(self._context, self._client, self._pipeline, later, self._extent.nearest(first))
        _note_topic_ids(self._pipeline, self._topics)
        return Recovered(self._pipeline, point.end, False, point.passed_over)

    @property
    def _last_state(self) -> State | None:
        """The state of the very last commit, if a checkpoint has it, as after any clean stop."""
        checkpoint = self._point.checkpoint
        return checkpoint[0] if checkpoint and len(self._point.entries) == 1 else None

    def _cost_of_reset(self) -> str:
        if not (last := self._last):
            return "it starts at --start-from, and so may repeat alerts or skip records"
        fate = "are kept" if self._last_state or not last.waiting else "will never be scored"
        waiting = f"the records that were waiting ({last.waiting:,}) {fate}"
        return "; ".join([waiting, *self._extent.gaps(last, last)])

    def _begin(self) -> Recovered:
        self._context.models.insist()
        if last := self._last:
            number, offsets = last.number + 1, self._extent.nearest(last)
        else:
            number, offsets = 0, self._client.offsets_at(self._extent.partitions, self._start_from)
            logger.info("A first start, reading from %s", self._start_from)
        state, digest = self._last_state, prime_digest(self._settings.prime)
        origin = Origin(settings=self._fixed, prime_digest=digest, inherited=bool(state))
        desired = self._context.models.desired(DesiredModels())
        entry = JournalEntry(
            number=number,
            offsets=offsets,
            topic_ids={name: topic.id for name, topic in self._topics.items()},
            origin=origin,
            waiting=last.waiting if last and state else 0,
            desired=desired.ids,
            model=desired.ids[0] or self._pipeline.model_id,
            **self._context.configuration().changes_from(self._pipeline.files),
        )
        self._pipeline.begin(entry, origin, self._history(origin), desired)
        if state:
            self._pipeline.inherit(state)
        self._recall_alerts()
        obsolete = self._context.storage.names()
        return Recovered(self._pipeline, self._point.end, True, obsolete, self._is_reset)

    def _recall_alerts(self) -> None:
        """A new graph has forgotten the payments, so any that is sent again would alert again."""
        checkpoint = self._point.checkpoint
        entries = JournalEnd().read_from(0, self._context, self._client)
        alerts = (alert for entry in entries for alert in entry.alerts)
        self._pipeline.engine.never_repeat(alerts, checkpoint and checkpoint[0]["engine"])

    def _history(self, origin: Origin) -> Iterator[Window]:
        if not (origin.prime_digest and (path := self._settings.prime)):
            return
        still = self._context.still
        opened = History.for_priming(path, self._settings, lambda _: still("reading --prime"))
        with opened as history:
            # Every window up to the last would count as closed, and all that comes as late.
            if history.last_us > self._context.now_us() + self._settings.max_clock_skew:
                raise EddywatchError(
                    f"--prime takes a history, but {path} runs into the future, to"
                    f" {format_instant(history.last_us)}. Remove such rows, or check --timezone."
                )
            if history.rejected:
                logger.warning("%s: %s", path, history.summary_of_rejects())
            logger.info("Priming the graph with %d transactions", history.usable)
            for window in history.windows(self._pipeline.buffer.window_us):
                still("priming the graph")
                yield window
