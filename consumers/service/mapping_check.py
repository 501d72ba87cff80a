"""The check, on a new graph's first records, that the settings read them as they are meant."""

from dataclasses import dataclass, field
from typing import Self

from pydantic import TypeAdapter

from eddywatch.consumers.service.journal import JournalEntry
from eddywatch.stream.reading import InputProfile
from eddywatch.stream.state import State

ENOUGH_RECORDS = 1000
ENOUGH_UNUSABLE = 20
"""While no record is usable no window will close, so fewer decide."""


@dataclass
class MappingCheck:
    """The profile of all that has been read since `start`, until there is enough of it to judge.

    That is at the latest when the first window is due, so nothing misread is ever scored.
    """

    start: JournalEntry
    profile: InputProfile = field(default_factory=InputProfile)

    @property
    def has_enough(self) -> bool:
        return self.profile.records >= (ENOUGH_RECORDS if self.profile.usable else ENOUGH_UNUSABLE)

    def rewind(self, last: JournalEntry) -> JournalEntry:
        """The entry that lets the next start read the same records again, under other settings."""
        offsets = dict.fromkeys(last.offsets, 0) | self.start.offsets
        topic_ids = self.start.topic_ids
        return JournalEntry(
            number=last.number + 1, offsets=offsets, topic_ids=topic_ids, rewinds=True
        )

    def state(self) -> State:
        return TypeAdapter(type(self)).dump_python(self, mode="json")

    @classmethod
    def restored(cls, state: State) -> Self:
        return TypeAdapter(cls).validate_python(state)
