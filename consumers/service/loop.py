"""The service loop: recover, take over, then read, score and commit until told to stop."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.kafka.interface import Client, ClusterLost
from eddywatch.consumers.service.commit import Commit
from eddywatch.consumers.service.context import Context, Stopped
from eddywatch.consumers.service.inputs import InputTopics
from eddywatch.consumers.service.journal import JournalEntry, Step
from eddywatch.consumers.service.mapping_check import MappingCheck
from eddywatch.consumers.service.models.manager import ModelManager
from eddywatch.consumers.service.recovery.outbox import Outbox
from eddywatch.consumers.service.recovery.recovery_point import find_recovery_point
from eddywatch.consumers.service.recovery.resuming import Recovered, catch_up, recover
from eddywatch.consumers.service.scheduler import Scheduler
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import MINUTE_US, NEVER, SECOND_US

COMMIT_EVERY_US = 2 * SECOND_US
"""Even with nothing to send, since that is how an instance learns that it has been fenced. The
group's offsets move this often too."""

MAX_UNCOMMITTED_REJECTS, MAX_UNCOMMITTED_QUOTED_BYTES = 5000, 256 * 1024
"""Rejects wait in memory, and JSON writes a control byte as six."""

RECONNECT_AFTER_S = 1

logger = logging.getLogger(__name__)


class Service:
    """The loop that turns records into committed alerts, exactly once.

    Any doubt, about a commit or anything else on the cluster, is settled by recovering.
    """

    def __init__(
        self,
        context: Context,
        connect: Callable[[], Client],
        preflight: Callable[[Context, Recovered], None] | None = None,
    ) -> None:
        """`preflight` may refuse the start, after its recovery and before it fences anyone."""
        self._context, self._metrics = context, context.metrics
        self._connect, self._preflight = connect, preflight
        self._checkpointer = context.checkpointer
        self._in_doubt: Commit | None = None
        self._stuck_at: int | None = None  # the `_progress` of a commit that has failed
        self._models, self._outbox = ModelManager(context), Outbox(context)

    def run(self) -> None:
        with suppress(Stopped):
            while not self._context.stop.is_set():
                try:
                    with self._connected():
                        self._start()
                        self._stream()
                except ClusterLost as error:
                    logger.warning("%s Trying again.", error)
                    if self._in_doubt:
                        self._stick_at(_progress(self._in_doubt.entry))
                    self._metrics.health.failing()
                    self._metrics.reconnects.inc()
                    self._context.stop.wait(RECONNECT_AFTER_S)
                    self._context.check_workers()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        with closing(self._connect()) as self._client:
            try:
                self._context.processor.connect(self._client)
                yield
            finally:
                self._context.processor.disconnect()
                self._models.close()

    def _take_over(self) -> Recovered:
        """The order of a start. Whatever can refuse it comes before anyone is fenced."""
        context, client = self._context, self._client

        def recover_afresh() -> Recovered:
            point = find_recovery_point(context, client, self._checkpointer.load)
            return recover(context, client, point)

        # 1. A whole recovery, which only reads. A running instance goes on meanwhile.
        so_far = recover_afresh()
        if self._preflight:
            self._preflight(context, so_far)
        context.still("taking over")
        # 2. From here on, nobody else can commit.
        client.take_over()
        self._preflight = None
        # 3. What the other instance committed until then, and what it left unsent.
        caught_up = catch_up(context, client, so_far)
        del so_far  # or two graphs would be in memory
        recovered = caught_up or recover_afresh()
        if recovered.end.entry and recovered.end.unsent:
            self._outbox.resume(client, recovered.end.entry, recovered.end.unsent)
        return recovered

    def _start(self) -> None:
        self._checkpointer.finish()
        context, client, recovered = self._context, self._client, self._take_over()
        self._metrics.resets.inc(recovered.is_reset)
        self._pipeline, self._journal_offset = recovered.pipeline, recovered.end.offset
        self._offsets_sent_us = self._checkpointed_us = self._context.now_us()
        self._checkpointed = self._pipeline.entry.name
        self._allowed: AllowList | None = None
        self._models.take_stock()
        if recovered.is_new:
            self._commit(Commit(self._pipeline.entry), checkpoint_first=True)
        else:  # an instance that was fenced meanwhile must leave its successor's files alone
            self._client.commit([], self._pipeline.entry.offsets)
        self._context.storage.remove(recovered.obsolete)
        if self._checkpointed not in self._context.storage.names():
            self._checkpointed, self._checkpointed_us = "", NEVER
            self._checkpoint_if_due()
        if self._in_doubt and self._in_doubt.entry.name == self._pipeline.entry.name:
            self._count(self._in_doubt)
            self._note_progress()
        elif recovered.is_new:
            self._stick_at(None)
        self._in_doubt = None
        self._metrics.inherit_waiting(self._pipeline.waiting)
        self._metrics.latency.begin(self._pipeline.unscored, context.now_us())
        self._metrics.waiting_labels.set(len(self._pipeline.engine.labels))
        self._models.open(self._pipeline)
        self._models.show(self._pipeline)
        self._models.tidy(self._pipeline)
        self._inputs = InputTopics(context, client, self._pipeline)
        self._scheduler = Scheduler(context, self._inputs, self._pipeline)
        self._metrics.backlog.set(1)
        self._metrics.health.ready = True
        logger.info("Reading %s", self._context.settings.transactions_topic)

    def _stream(self) -> None:
        proven_us = self._context.now_us() + min(
            MINUTE_US, self._context.settings.stall_timeout // 4
        )
        stop, scheduler = self._context.stop, self._scheduler
        while not stop.is_set():
            self._inputs.read()
            self._take(scheduler.arrivals())
            if scheduler.tick():
                self._tend_windows()
                if self._context.now_us() >= proven_us:
                    self._metrics.health.recovered()
        for step in scheduler.decisions(wait=True):
            self._pipeline.take(step)
        self._commit_so_far(with_offsets=True)
        if self._checkpointed != self._pipeline.entry.name:
            self._checkpoint(wait=True)
        self._checkpointer.finish()
        logger.info("Stopped, with everything read committed")

    def _tend_windows(self) -> None:
        """All that is not on a live record's way to its score."""
        pipeline, scheduler = self._pipeline, self._scheduler
        self._context.check_workers()
        self._take(scheduler.decisions())
        self._configure()
        self._models.look(pipeline)
        is_changing = not pipeline.has_asked_for(self._models.desired)
        self._take(scheduler.windows(draining=is_changing or self._checkpoint_is_due()))
        if (mapping_check := pipeline.mapping_check) and mapping_check.has_enough:
            self._check_mapping(mapping_check)
        if self._offsets_are_due() or self._has_many_rejects():
            self._commit_so_far()

    def _take(self, steps: Iterable[Step]) -> None:
        """Commits at once whatever a step gives to send, and each window's result."""
        pipeline = self._pipeline
        for step in steps:
            if pipeline.mapping_check:
                self._check_mapping(pipeline.mapping_check)
            pipeline.take(step)
            done = pipeline.uncommitted
            if done.alerts or done.scores or step.action in ("push", "decide"):
                self._commit_so_far()
            self._metrics.latency.finish(pipeline.unscored, self._context.now_us())
            if self._context.stop.is_set():
                return

    def _configure(self) -> None:
        """Puts a changed allow-list in force, and changed models once no window is undecided."""
        pipeline, allowed, desired = self._pipeline, self._inputs.allowed, self._models.desired
        is_new_list = allowed is not self._allowed and not pipeline.is_in_force(allowed)
        are_new_models = not (pipeline.has_asked_for(desired) or pipeline.engine.undecided)
        self._allowed = allowed
        if is_new_list or are_new_models:
            changes = allowed if is_new_list else None, desired if are_new_models else None
            pipeline.configure(self._inputs.positions, *changes)
            self._commit_so_far()

    def _offsets_are_due(self) -> bool:
        return abs(self._context.now_us() - self._offsets_sent_us) >= COMMIT_EVERY_US

    def _has_many_rejects(self) -> bool:
        rejected = self._pipeline.uncommitted.outcomes.rejected
        quoted = sum(len(each.value) for each in rejected)
        return len(rejected) >= MAX_UNCOMMITTED_REJECTS or quoted >= MAX_UNCOMMITTED_QUOTED_BYTES

    def _stick_at(self, progress: int | None) -> None:
        self._stuck_at, self._metrics.health.is_stuck = progress, progress is not None

    def _note_progress(self) -> None:
        """After a failed commit, smaller ones may succeed. Only getting as far counts."""
        if self._stuck_at is not None and _progress(self._pipeline.entry) >= self._stuck_at:
            self._stick_at(None)

    def _commit_so_far(self, with_offsets: bool = False) -> None:
        inputs, pipeline = self._inputs, self._pipeline
        with_offsets |= self._offsets_are_due()
        if pipeline.uncommitted.steps or inputs.positions != pipeline.entry.offsets:
            commit = pipeline.seal(inputs.positions, inputs.topic_ids)
            ends_warm_up = bool(commit.entry.model and not commit.model_before)
            self._commit(commit, checkpoint_first=ends_warm_up, with_offsets=with_offsets)
        else:
            self._client.commit([], inputs.positions)
        if with_offsets:
            self._offsets_sent_us = self._context.now_us()
        self._note_progress()
        self._checkpoint_if_due()

    def _check_mapping(self, mapping_check: MappingCheck) -> None:
        pipeline, settings = self._pipeline, self._context.settings
        try:
            mapping_check.profile.check(settings)
        except EddywatchError as error:
            way_out = "Nothing was scored, and the next start reads the same records again."
            if pipeline.origin.inherited:  # a start afresh would lose those
                way_out = "Nothing was scored. Start with the right settings and --allow-reset."
            else:
                self._outbox.commit(self._client, Commit(mapping_check.rewind(pipeline.entry)))
            cause = str(error).rstrip(".")
            raise EddywatchError(
                f"Cannot use the topic {settings.transactions_topic}: {cause}. {way_out}"
            ) from error
        pipeline.mapping_check = None

    def _commit(self, commit: Commit, checkpoint_first: bool, with_offsets: bool = True) -> None:
        """The order of a commit. A crash between any two lines loses and repeats nothing."""
        # 1. A replay cannot be trusted to make a new graph or model again, so it is saved first.
        #    Recovery ignores that checkpoint unless the journal has the entry that it names.
        #    Any other model that the entry names is saved too, for a replay to find.
        if not commit.leaves_models_alone:
            self._models.keep(self._pipeline)
        if checkpoint_first:
            self._checkpoint(wait=True, committed=False)
        # 2. Alerts, scores, rejects and the journal entry, all or nothing. Of a flood of
        #    output, the outbox saves what does not fit, and sends it in further transactions.
        self._in_doubt = commit
        with self._metrics.timer("commit"):
            self._journal_offset = self._outbox.commit(self._client, commit, with_offsets)
        self._in_doubt = None
        # 3. Only what is committed is counted.
        if not commit.leaves_models_alone:
            self._models.show(self._pipeline)
            self._models.tidy(self._pipeline)
        self._count(commit)

    def _count(self, commit: Commit) -> None:
        if rejected := commit.rejected:
            first, topic = rejected[0].reject, self._context.settings.rejected_topic
            logger.warning(
                "Rejected %d to %s; first %s, %s", len(rejected), topic, first.position, first.code
            )
        transactions, labels = commit.outcomes.transactions, commit.outcomes.labels
        codes = [each.reject.code for each in transactions.rejected]
        self._metrics.count_input(transactions.read, transactions.skipped, codes)
        self._metrics.count_labels(labels.read, labels.skipped, len(labels.rejected))
        self._metrics.waiting_labels.set(len(self._pipeline.engine.labels))
        self._metrics.show_waiting(self._pipeline.waiting)
        self._metrics.models.changes.inc(commit.changes_model)
        self._metrics.count_alerts(commit.alerts)
        for result in commit.results:
            self._metrics.count_result(result)

    def _checkpoint_is_due(self) -> bool:
        age_us = abs(self._context.now_us() - self._checkpointed_us)
        is_stale = self._checkpointed != self._pipeline.entry.name
        is_time = age_us >= self._context.settings.checkpoint_interval
        return not self._checkpointer.is_busy and is_stale and is_time

    def _checkpoint_if_due(self) -> None:
        """Straight after a commit. The last undecided window's is always followed by this."""
        if self._checkpoint_is_due() and not self._pipeline.engine.undecided:
            self._checkpoint(wait=False)

    def _checkpoint(self, wait: bool, committed: bool = True) -> None:
        self._models.keep(self._pipeline)
        self._checkpointer.finish()
        with self._metrics.timer("checkpoint"):
            state, place = self._pipeline.begin_state(), {"journal_offset": self._journal_offset}
        # Were it to prune before its commit, failed attempts could crowd out every good one.
        name, model = self._pipeline.entry.name, self._pipeline.engine.model
        self._checkpointer.save(name, lambda: state() | place, model, prune=committed)
        self._checkpointed, self._checkpointed_us = name, self._context.now_us()
        if wait:
            self._checkpointer.finish()


def _progress(entry: JournalEntry) -> int:
    """Grows with each record that has been dealt with."""
    return sum(entry.offsets.values()) - entry.waiting
