"""The service loop: recover, take over, then read, score and commit until told to stop."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from eddywatch.consumers.kafka.interface import Client, ClusterLost
from eddywatch.consumers.service.commit import Commit
from eddywatch.consumers.service.committer import Committer
from eddywatch.consumers.service.configuration import Configuration
from eddywatch.consumers.service.context import Context, Stopped
from eddywatch.consumers.service.inputs import InputTopics
from eddywatch.consumers.service.journal import Step
from eddywatch.consumers.service.mapping_check import MappingCheck
from eddywatch.consumers.service.models.manager import ModelManager
from eddywatch.consumers.service.recovery.outbox import Outbox
from eddywatch.consumers.service.recovery.recovery_point import find_recovery_point
from eddywatch.consumers.service.recovery.resuming import Recovered, catch_up, recover
from eddywatch.consumers.service.scheduler import Scheduler
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import MINUTE_US

RECONNECT_AFTER_S = 1

_COMMITTED_AT_ONCE = ("decide", "advance", "push", "train", "erase")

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
        self._models, self._outbox = ModelManager(context), Outbox(context)
        self._committer = Committer(context, self._models, self._outbox)

    def run(self) -> None:
        with suppress(Stopped):
            while not self._context.stop.is_set():
                try:
                    with self._connected():
                        self._start()
                        self._stream()
                except ClusterLost as error:
                    logger.warning("%s Trying again.", error)
                    self._committer.note_lost_cluster()
                    with suppress(AttributeError):  # or the recovery would hold two graphs
                        del self._pipeline, self._inputs, self._scheduler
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
        wanted_topic = context.settings.withheld_destination
        self._metrics.withheld_broken.set(client.withheld_topic != wanted_topic)
        self._pipeline = recovered.pipeline
        self._pipeline.end_replay()
        self._compared: Configuration | None = None  # the last, with the engine's
        self._committer.begin(client, recovered)
        self._metrics.inherit_waiting(self._pipeline.waiting)
        self._metrics.latency.begin(self._pipeline.unscored, context.now_us())
        self._metrics.waiting_labels.set(self._pipeline.engine.waiting_labels)
        self._models.open(self._pipeline)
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
        self._committer.finish(self._inputs.positions, self._inputs.topic_ids)
        logger.info("Stopped, with everything read committed")

    def _tend_windows(self) -> None:
        """All that is not on a live record's way to its score."""
        pipeline, scheduler = self._pipeline, self._scheduler
        self._context.check_workers()
        self._take(scheduler.decisions())
        if scheduler.awaits_refit:
            self._commit()
            self._models.await_refit(pipeline)
        self._configure()
        self._models.look(pipeline)
        if (erasure := scheduler.erasure()) and not pipeline.engine.undecided:
            with scheduler.while_erasing():
                self._take([erasure])
        is_changing = bool(erasure) or not pipeline.has_asked_for(self._models.desired)
        self._take(scheduler.windows(draining=is_changing or self._committer.checkpoint_is_due))
        if (mapping_check := pipeline.mapping_check) and mapping_check.has_enough:
            self._check_mapping(mapping_check)
        if self._committer.is_due:
            self._commit()

    def _take(self, steps: Iterable[Step]) -> None:
        """Commits at once whatever a step gives to send, and each window's result.

        Deep in a backlog those are late anyway, and go with the next commit that is due. Scores do
        not wait even then, since they would be too many for one.
        """
        pipeline = self._pipeline
        for step in steps:
            if pipeline.mapping_check and step.scores:
                self._check_mapping(pipeline.mapping_check)
            pipeline.take(step)
            done = pipeline.uncommitted
            has_news = done.alerts or step.action in _COMMITTED_AT_ONCE
            can_wait = step.action == "advance" and self._scheduler.is_far_behind
            if done.scores or (self._committer.is_due if can_wait else has_news):
                self._commit()
            self._metrics.latency.finish(pipeline.unscored, self._context.now_us())
            if self._context.stop.is_set():
                return

    def _configure(self) -> None:
        """Puts changed files in force, and changed models once no window is undecided."""
        pipeline, files, desired = self._pipeline, self._inputs.configuration, self._models.desired
        are_new_files = files is not self._compared and not pipeline.is_in_force(files)
        are_new_models = not (pipeline.has_asked_for(desired) or pipeline.engine.undecided)
        self._compared = files
        if are_new_files or are_new_models:
            changes = files if are_new_files else None, desired if are_new_models else None
            pipeline.configure(self._inputs.positions, *changes)
            self._commit()

    def _commit(self) -> None:
        self._committer.commit(self._inputs.positions, self._inputs.topic_ids)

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
