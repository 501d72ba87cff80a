"""The silent replay: the input again, cut where the journal says, with no output."""

import logging
from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter

from eddywatch.consumers.kafka.context import Context
from eddywatch.consumers.kafka.journal import CannotResume, Entry
from eddywatch.consumers.kafka.log import Log, Offsets, Record
from eddywatch.consumers.kafka.pipeline import Pipeline
from eddywatch.consumers.kafka.reader import Batch

logger = logging.getLogger(__name__)


def replay(
    context: Context, log: Log, pipeline: Pipeline, entries: Sequence[Entry], start: Offsets
) -> None:
    """Brings the pipeline from its own entry, which left off at `start`, through the others."""
    if not entries:
        return
    log.seek(start)
    fetched: dict[str, list[Record]] = {partition: [] for partition in start}
    for entry in entries:
        if entry.number != pipeline.entry.number + 1:
            raise CannotResume(f"the journal lacks entry {pipeline.entry.number + 1}")
        _fetch_through(entry, context, log, fetched)
        _repeat(entry, context, pipeline, fetched)
        context.still("replaying")
    pipeline.windower.grace_us = context.settings.grace
    if pipeline.model_id != entries[-1].model:
        logger.warning("Model %s was lost; %s replaces it", entries[-1].model, pipeline.model_id)


def _fetch_through(
    entry: Entry, context: Context, log: Log, fetched: dict[str, list[Record]]
) -> None:
    """Goes by positions, since the offset before a cut may be a marker that no poll returns."""
    while not context.stop.is_set():
        enough = {name for name, at in log.positions().items() if at >= entry.offsets.get(name, 0)}
        if len(enough) == len(fetched):
            break
        for partition, records in log.poll(paused=enough).items():
            fetched[partition] += records
    context.still("replaying")


def _repeat(
    entry: Entry, context: Context, pipeline: Pipeline, fetched: dict[str, list[Record]]
) -> None:
    pipeline.windower.grace_us = entry.grace_us
    for partition, end in entry.offsets.items():
        records = fetched[partition]
        if count := bisect_left(records, end, key=attrgetter("offset")):
            from_future = entry.from_future.get(partition, ())
            pipeline.take(Batch.of(partition, records[:count]), context.now_us(), from_future)
            del records[:count]
    if pipeline.intake.read != entry.read:
        raise CannotResume(
            f"commit {entry.number} had {entry.read} records and the input now has"
            f" {pipeline.intake.read} there, as if some had expired or been compacted"
        )
    if (rejected := len(pipeline.intake.refusals)) != entry.rejected:
        raise CannotResume(
            f"commit {entry.number} rejected {entry.rejected} records and would now reject"
            f" {rejected}, as if --schema-registry or the release had changed"
        )
    pipeline.repeat(entry)
