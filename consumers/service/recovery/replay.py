"""The silent replay: the input again, cut where the journal says, with no output."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.kafka.interface import Consumer, Offsets
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.journal import CannotResume, JournalEntry
from eddywatch.consumers.service.models.manager import find_model
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.service.replay_fetcher import ReplayFetcher
from eddywatch.stream.transactions import keys_of

logger = logging.getLogger(__name__)


def replay(
    context: Context,
    consumer: Consumer,
    pipeline: Pipeline,
    entries: Sequence[JournalEntry],
    start: Offsets,
) -> None:
    """Brings the pipeline from its own entry, which left off at `start`, through the others."""
    if not entries:
        return
    fetcher = ReplayFetcher(consumer, start)
    # Format 1 could hold a record back for a later window than it joins now.
    alerted_ids = keys_of([id for entry in entries for id in entry.alerted_ids])
    for entry in entries:
        if entry.number != pipeline.entry.number + 1:
            raise CannotResume(f"the journal lacks entry {pipeline.entry.number + 1}")
        while not (context.stop.is_set() or fetcher.fetch_towards(entry.offsets)):
            pass
        context.still("replaying")
        _check_read(entry, fetcher.count_before(entry.offsets))
        desired = desired_in(entry, context) if entry.desired != pipeline.entry.desired else None
        read = partial(_read_through, entry, context, fetcher, pipeline)
        rejected = pipeline.repeat(entry, read, desired, alerted_ids)
        _check_rejected(entry, rejected)
    if pipeline.model_id != entries[-1].model:
        logger.warning("Model %s was lost; %s replaces it", entries[-1].model, pipeline.model_id)


def desired_in(entry: JournalEntry, context: Context) -> DesiredModels:
    """The model that is offered now stands in for one that is lost."""
    found = DesiredModels.found(entry.desired, partial(find_model, context))
    if entry.desired[0] and not found.model:
        return replace(found, model=context.models.desired(DesiredModels()).model)
    return found


def _read_through(
    entry: JournalEntry,
    context: Context,
    fetcher: ReplayFetcher,
    pipeline: Pipeline,
    offsets: Offsets,
) -> None:
    for summary in context.processor.process(fetcher.take(offsets), entry.from_future):
        pipeline.add(summary, context.now_us())


def _check_read(entry: JournalEntry, read: int) -> None:
    if read != entry.read:
        raise CannotResume(
            f"commit {entry.number} had {entry.read} records and the input now has"
            f" {read} there, as if some had expired or been compacted"
        )


def _check_rejected(entry: JournalEntry, rejected: int) -> None:
    # Format 1 was written under other rules for reading.
    if rejected != entry.rejected and entry.format > 1:
        raise CannotResume(
            f"commit {entry.number} rejected {entry.rejected} records and would now reject"
            f" {rejected}, as if --schema-registry or the release had changed"
        )
