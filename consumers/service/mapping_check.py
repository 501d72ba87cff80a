"""The check, on a new graph's first records, that the settings read them as they are meant."""

from dataclasses import dataclass, field
from typing import Self

from pydantic import TypeAdapter

from eddywatch.consumers.service.journal import JournalEntry
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.reading import InputProfile
from eddywatch.stream.state import State
from eddywatch.stream.times import SECOND_US

ENOUGH_RECORDS = 1000
ENOUGH_UNUSABLE = 20
"""While no record is usable no window will close, so fewer decide."""

GATHER_US = SECOND_US // 2
"""The first records of a live stream wait this long for others, so that few are judged alone."""


@dataclass
class MappingCheck:
    """The profile of all that has been read since `start`, until there is enough of it to judge.

    Nothing is scored until then. A few records are enough if they leave no doubt. Otherwise the
    verdict comes when the first window is due, at the latest.
    """

    start: JournalEntry
    profile: InputProfile = field(default_factory=InputProfile)

    @property
    def has_enough(self) -> bool:
        return self.profile.records >= (ENOUGH_RECORDS if self.profile.usable else ENOUGH_UNUSABLE)

    def leaves_no_doubt(self, fields: Fields) -> bool:
        """Whether it would pass even with more such records, since it forgives one or two."""
        try:
            (self.profile + self.profile + self.profile).check(fields)
        except EddywatchError:
            return False
        return True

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
