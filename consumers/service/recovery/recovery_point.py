"""Finding the way to the journal's end, from a checkpoint or else from the last empty graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from eddywatch.consumers.kafka.interface import ReadOnlyClient
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.journal import JournalEntry, Origin, read_entries
from eddywatch.consumers.service.recovery.outbox import unsent_in
from eddywatch.consumers.storage.checkpoints import Checkpoint
from eddywatch.stream.errors import EddywatchError


@dataclass
class JournalEnd:
    """A cursor on the journal: the last entry that has been read, and its offset."""

    entry: JournalEntry | None = None
    offset: int = 0
    unsent: int = 0
    """How many messages of its output are still in the outbox."""

    def read_from(
        self, start: int, context: Context, client: ReadOnlyClient
    ) -> Iterator[JournalEntry]:
        """The entries from that offset on. It moves along with them."""

        def parts() -> Iterator[tuple[int, bytes]]:
            for offset, part in client.journal(start):
                self.unsent = unsent_in(part)
                yield offset, part

        for offset, entry in read_entries(parts()):
            context.still("reading the journal")
            self.entry, self.offset = entry, offset
            yield entry


@dataclass
class RecoveryPoint:
    """The start of a recovery, with the journal's entries from there to its end."""

    entries: list[JournalEntry] = field(default_factory=list)
    """From the checkpoint's own, or from the one that has the origin. Empty if there is neither."""

    checkpoint: Checkpoint | None = None
    origin: Origin | None = None
    end: JournalEnd = field(default_factory=JournalEnd)
    passed_over: list[str] = field(default_factory=list)
    """Newer checkpoints, which are damaged or were never committed."""


def find_recovery_point(
    context: Context, client: ReadOnlyClient, load: Callable[[str], Checkpoint | None]
) -> RecoveryPoint:
    """A running instance may write and prune checkpoints meanwhile. If that matters, it looks
    again."""
    while not (point := _find_once(context, client, load)):
        context.still("looking for a checkpoint")
    return point


def unrepeatable(entries: Sequence[JournalEntry]) -> set[str]:
    """The names of those that begin a graph or end a warm-up. Each has a checkpoint of its own,
    since a replay cannot be trusted to make a new graph or model again."""
    names = {each.name for before, each in pairwise(entries) if each.model and not before.model}
    return names | {each.name for each in entries if each.origin}


def _find_once(
    context: Context, client: ReadOnlyClient, load: Callable[[str], Checkpoint | None]
) -> RecoveryPoint | None:
    """A checkpoint counts only if the journal has its entry: some are written ahead of it."""
    storage, passed_over = context.storage, []
    for name in (listed := storage.names()):
        try:
            checkpoint = load(name)
        except EddywatchError:
            if name in storage.names():
                raise
            return None
        if checkpoint and (point := _follow(context, client, name, checkpoint)).entries:
            break
        if name not in storage.names():
            return None
        passed_over.append(name)
    else:
        point = _follow(context, client, "", None)
    point.passed_over = passed_over
    written_since = set(storage.names()).difference(listed)
    return None if written_since & unrepeatable(point.entries) else point


def _follow(
    context: Context, client: ReadOnlyClient, name: str, checkpoint: Checkpoint | None
) -> RecoveryPoint:
    point, end = RecoveryPoint(), JournalEnd()
    for entry in end.read_from(
        checkpoint[0]["journal_offset"] if checkpoint else 0, context, client
    ):
        if checkpoint and entry.name == name:
            point = RecoveryPoint([entry], checkpoint, Origin(**checkpoint[0]["origin"]))
        elif entry.origin:
            point = RecoveryPoint([entry], None, entry.origin)
        elif entry.rewinds:
            point = RecoveryPoint()
        elif point.entries:
            point.entries.append(entry)
    point.end = end
    return point
