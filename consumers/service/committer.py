"""Committing what a pipeline has done, and taking its checkpoints, in a safe order."""

import logging
from contextlib import suppress

from eddywatch.consumers.kafka.interface import Client, Offsets
from eddywatch.consumers.service.commit import Commit
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.journal import JournalEntry
from eddywatch.consumers.service.models.manager import ModelManager
from eddywatch.consumers.service.recovery.outbox import Outbox
from eddywatch.consumers.service.recovery.resuming import Recovered
from eddywatch.stream.times import NEVER, SECOND_US

COMMIT_EVERY_US = 2 * SECOND_US
"""Even with nothing to send, since that is how an instance learns that it has been fenced. The
group's offsets move this often too."""

MAX_UNCOMMITTED_REJECTS, MAX_UNCOMMITTED_QUOTED_BYTES = 5000, 256 * 1024
"""Rejects wait in memory, and JSON writes a control byte as six."""

logger = logging.getLogger(__name__)


class Committer:
    """The writer of commits and checkpoints. It outlives connections, to settle a commit in doubt.

    `begin` it with each connection.
    """

    def __init__(self, context: Context, models: ModelManager, outbox: Outbox) -> None:
        self._context, self._metrics = context, context.metrics
        self._checkpointer, self._models, self._outbox = context.checkpointer, models, outbox
        self._in_doubt: Commit | None = None
        self._stuck_at: int | None = None  # the `_progress` of a commit that has failed

    @property
    def is_due(self) -> bool:
        """Whether it is time for a commit that has no alert or score to send."""
        rejected = self._pipeline.uncommitted.outcomes.rejected
        quoted = sum(len(each.value) for each in rejected)
        is_full = len(rejected) >= MAX_UNCOMMITTED_REJECTS or quoted >= MAX_UNCOMMITTED_QUOTED_BYTES
        return is_full or self._offsets_are_due

    @property
    def checkpoint_is_due(self) -> bool:
        """If so, it follows the first commit that leaves no window undecided."""
        return self._may_checkpoint and self._checkpointed != self._pipeline.entry.name

    def begin(self, client: Client, recovered: Recovered) -> None:
        """Makes the first commit after a takeover, and tidies the state folder."""
        self._client, self._pipeline = client, recovered.pipeline
        entry, storage = self._pipeline.entry, self._context.storage
        self._journal_offset, self._checkpointed = recovered.end.offset, entry.name
        self._offsets_sent_us = self._checkpointed_us = self._context.now_us()
        self._models.take_stock()
        self._show_files()
        if recovered.is_new:
            self._commit(Commit(entry), checkpoint_first=True, with_offsets=True)
        else:  # an instance that was fenced meanwhile must leave its successor's files alone
            client.commit([], entry.offsets)
        storage.remove(recovered.obsolete)
        if self._checkpointed not in storage.names():
            self._checkpointed, self._checkpointed_us = "", NEVER
            self._checkpoint_if_due()
        if self._in_doubt and self._in_doubt.entry.name == entry.name:
            self._count(self._in_doubt)
            self._note_progress()
        elif recovered.is_new:
            self._stick_at(None)
        self._in_doubt = None
        self._models.show(self._pipeline)
        self._models.tidy(self._pipeline)

    def commit(self, positions: Offsets, topic_ids: dict[str, str]) -> None:
        """Commits all that has been read and done, and begins a checkpoint if one is due."""
        pipeline, with_offsets = self._pipeline, self._offsets_are_due
        # Each checkpoint needs an entry of its own, even on a quiet stream.
        rotates = pipeline.erasures.checkpoints_owed and self._may_checkpoint
        if pipeline.uncommitted.steps or positions != pipeline.entry.offsets or rotates:
            commit = pipeline.seal(positions, topic_ids)
            ends_warm_up = bool(commit.entry.model and not commit.model_before)
            self._commit(commit, checkpoint_first=ends_warm_up, with_offsets=with_offsets)
        else:
            self._client.commit([], positions)
        if with_offsets:
            self._offsets_sent_us = self._context.now_us()
        self._note_progress()
        self._checkpoint_if_due()

    def finish(self, positions: Offsets, topic_ids: dict[str, str]) -> None:
        """The last commit and its checkpoint, once every closed window has been decided."""
        self._offsets_sent_us = NEVER
        self.commit(positions, topic_ids)
        if self._checkpointed != self._pipeline.entry.name:
            self._checkpoint()
        self._checkpointer.finish()

    def note_lost_cluster(self) -> None:
        """Lets go of the pipeline, if it has begun one."""
        with suppress(AttributeError):
            del self._pipeline
        if self._in_doubt:
            self._stick_at(_progress(self._in_doubt.entry))

    @property
    def _may_checkpoint(self) -> bool:
        age_us = abs(self._context.now_us() - self._checkpointed_us)
        is_time = age_us >= self._context.settings.checkpoint_interval
        return not self._checkpointer.is_busy and is_time

    @property
    def _offsets_are_due(self) -> bool:
        return abs(self._context.now_us() - self._offsets_sent_us) >= COMMIT_EVERY_US

    def _commit(self, commit: Commit, *, checkpoint_first: bool, with_offsets: bool) -> None:
        """The order of a commit. A crash between any two lines loses and repeats nothing."""
        # 1. A replay cannot be trusted to make a new graph or model again, so it is saved first.
        #    Recovery ignores that checkpoint unless the journal has the entry that it names.
        #    Any other model that the entry names is saved too, for a replay to find.
        if not commit.leaves_models_alone:
            self._models.keep(self._pipeline)
        if checkpoint_first:
            self._checkpoint(committed=False)
            self._checkpointer.finish()
        # 2. The output and the journal entry, all or nothing. Of a flood of output, the outbox
        #    saves what does not fit, and sends it in further transactions.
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
        if erased := commit.entry.erased:
            logger.info("Erased the accounts that were asked for at %s", ", ".join(erased))
            self._metrics.count_erasures(len(erased), commit.erased_records)
        self._metrics.waiting_labels.set(self._pipeline.engine.waiting_labels)
        self._metrics.show_waiting(self._pipeline.waiting)
        self._metrics.models.changes.inc(commit.changes_model)
        self._metrics.count_alerts(commit.alerts)
        if commit.entry.edits_files and not commit.entry.origin:
            self._show_files()
        self._metrics.files.count(commit.counts)
        for result in commit.results:
            self._metrics.count_result(result)

    def _show_files(self) -> None:
        files = self._pipeline.files
        self._metrics.files.show(files.allowed, files.rules, files.rates)

    def _stick_at(self, progress: int | None) -> None:
        self._stuck_at, self._metrics.health.is_stuck = progress, progress is not None

    def _note_progress(self) -> None:
        """After a failed commit, smaller ones may succeed. Only getting as far counts."""
        if self._stuck_at is not None and _progress(self._pipeline.entry) >= self._stuck_at:
            self._stick_at(None)

    def _checkpoint_if_due(self) -> None:
        if self.checkpoint_is_due and not self._pipeline.engine.undecided:
            self._checkpoint()

    def _checkpoint(self, committed: bool = True) -> None:
        """Begins one, which is written in the background."""
        self._models.keep(self._pipeline)
        self._checkpointer.finish()
        self._pipeline.erasures.note_checkpoint()
        with self._metrics.timer("checkpoint"):
            state, place = self._pipeline.begin_state(), {"journal_offset": self._journal_offset}
        # Were it to prune before its commit, failed attempts could crowd out every good one.
        name, model = self._pipeline.entry.name, self._pipeline.engine.model
        self._checkpointer.save(name, lambda: state() | place, model, prune=committed)
        self._checkpointed, self._checkpointed_us = name, self._context.now_us()


def _progress(entry: JournalEntry) -> int:
    """Grows with each record that has been dealt with."""
    return sum(entry.offsets.values()) - entry.waiting
