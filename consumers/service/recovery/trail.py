"""Finding the way to the journal's end, from a checkpoint or else from the last empty graph."""

from collections.abc import Callable
from dataclasses import dataclass, field

from eddywatch.consumers.kafka.log import Log
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.journal import Entry, Origin, read_entries
from eddywatch.consumers.storage.checkpoints import Checkpoint


@dataclass
class Trail:
    entries: list[Entry] = field(default_factory=list)
    """From the checkpoint's own, or from the one that has the origin. Empty if there is neither."""

    checkpoint: Checkpoint | None = None
    origin: Origin | None = None
    last: Entry | None = None
    last_offset: int = 0
    passed_over: list[str] = field(default_factory=list)
    """Newer checkpoints, which are damaged or were never committed."""


def find_trail(context: Context, log: Log, load: Callable[[str], Checkpoint | None]) -> Trail:
    """A checkpoint counts only if the journal has its entry: some are written ahead of it."""
    passed_over: list[str] = []
    for name in context.storage.names():
        if checkpoint := load(name):
            trail = _follow(context, log, name, checkpoint)
            if trail.entries:
                break
        passed_over.append(name)
    else:
        trail = _follow(context, log, "", None)
    trail.passed_over = passed_over
    return trail


def _follow(context: Context, log: Log, name: str, checkpoint: Checkpoint | None) -> Trail:
    trail, start = Trail(), checkpoint[0]["journal_offset"] if checkpoint else 0
    for offset, entry in read_entries(log.journal(start)):
        context.still("reading the journal")
        if checkpoint and entry.name == name:
            trail = Trail([entry], checkpoint, Origin(**checkpoint[0]["origin"]))
        elif entry.origin:
            trail = Trail([entry], None, entry.origin)
        elif trail.entries:
            trail.entries.append(entry)
        trail.last, trail.last_offset = entry, offset
    return trail
