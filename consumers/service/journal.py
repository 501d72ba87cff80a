"""The journal: for each commit, whatever a replay of the input could not work out again."""

import secrets
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Literal

import orjson
from pydantic import BaseModel, Field

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.issued import Issued
from eddywatch.consumers.kafka.interface import Message, Offsets
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.windowing.buffer import Trigger

FORMAT = 2
MAX_PART_BYTES = 512 * 1024

_HEAD = b'{"format":'
_QUICKEST = 1  # of zlib's levels, since arrivals wait meanwhile


class CannotResume(Exception):
    """The state of the last commit cannot be had again. The text is the cause."""


class Origin(BaseModel, frozen=True):
    """The settings and the history that a graph was started with, and must go on with."""

    settings: dict[str, Any]
    prime_digest: str | None = None
    """Of the files that it was primed with."""

    inherited: bool
    """Whether it took over waiting records from a checkpoint, which no replay can bring back."""


@dataclass(frozen=True)
class Step:
    """One call on the engine, and how far the input had been read by then.

    - `release` scores held records on arrival.
    - `close` hands windows to the window pass, and `decide` raises the oldest one's alerts.
    - `advance` works off a backlog. For each of some windows it decides those before, releases the
      window's records and closes it.
    - `push` gives windows to a cold start, and takes each through all of that once it has ended.
    - `train` ends a cold start within a window, and is then a `release`.
    - `screen` applies the rules to what a cold start holds.
    - `erase` carries out some requests to erase an account.
    - `configure` puts the entry's allow-list, rules, rates and models in force.
    """

    action: Literal[
        "release", "close", "decide", "advance", "push", "train", "screen", "erase", "configure"
    ]
    offsets: Offsets
    """The journal has only those that have moved since the step before."""

    trigger: Trigger | None = None
    """Says which windows are closed or pushed."""

    until_us: int | None = None
    """Limits a release to the oldest open window's records from before this time, and an erasure to
    the requests that were made by then."""

    @property
    def scores(self) -> bool:
        """Until the first step that does, a start can be undone: see `JournalEntry.rewinds`."""
        return self.action not in ("configure", "screen", "erase")


class JournalEntry(BaseModel, frozen=True):
    """One commit's record in the journal."""

    FIRST_NAME: ClassVar[str] = "0" * 12
    """How the name of a journal's first entry starts."""

    format: int = FORMAT
    number: int
    token: str = Field(default_factory=lambda: secrets.token_hex(8))
    """Tells this entry from another attempt at the same number."""

    offsets: Offsets
    """How far each input partition had been read."""

    topic_ids: dict[str, str] = {}
    """The transactions topic's, and then the labels topic's from when it was found."""

    origin: Origin | None = None
    """Present where an empty graph starts, at those offsets."""

    rewinds: bool = False
    """The settings misread the first records. An empty graph is to start at those offsets again."""

    read: int = 0
    rejected: int = 0
    """These two count the records since the entry before, and check a replay."""

    waiting: int = 0
    """The transactions that have been read, and whose window is not yet decided."""

    from_future: dict[str, list[int]] = {}
    """The offsets that were rejected for being ahead of the wall clock."""

    allowed: AllowList | None = None
    rules: str | None = None
    rates: str | None = None
    """Each of these three is present where it changes. The last two are their files' text."""

    steps: list[Step] = []
    desired: tuple[str | None, str | None] = (None, None)
    """The ids of the models that are desired from this commit on: to alert, and as the shadow."""

    model: str | None = None
    """The one that alerts after this commit."""

    alerts: list[Issued] = []
    """A replay repeats these and decides nothing, since a score may differ in its last bits."""

    erased: dict[str, bool] | None = None
    """The position of each request that was carried out, and whether its account was known."""

    alerted_ids: list[str] = Field(default=[], exclude=True)
    """In their place in format 1, which recorded only the ids of the transactions."""

    @property
    def name(self) -> str:
        """Unique, and sorts in the order of the journal."""
        return f"{self.number:012}-{self.token}"

    @property
    def edits_files(self) -> bool:
        return any(each is not None for each in (self.allowed, self.rules, self.rates))

    def messages(self, topic: str) -> list[Message]:
        """One line of JSON, over as many messages as it needs.

        Long files are compressed, or a few edits would push all else out of the journal.
        """
        line = self.model_dump_json(exclude_none=True).encode()
        if len(line) > MAX_PART_BYTES and self.edits_files:
            packed = b64encode(zlib.compress(line, _QUICKEST))
            line = b'%b%d,"zlib":"%b"}' % (_HEAD, self.format, packed)
        line += b"\n"
        return [
            Message(topic, b"%d" % self.number, line[start : start + MAX_PART_BYTES])
            for start in range(0, len(line), MAX_PART_BYTES)
        ]


def read_entries(parts: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, JournalEntry]]:
    """Each entry, with the offset of its first part."""
    line, start = bytearray(), 0
    for offset, part in parts:
        if not line or part.startswith(_HEAD):  # a crash may have left a huge entry unfinished
            line, start = bytearray(), offset
        line += part
        if line.endswith(b"\n"):
            if line.startswith(_HEAD):  # else retention has cut off its head
                yield start, _parse(line, start)
            line.clear()


def _parse(line: bytearray, offset: int) -> JournalEntry:
    try:
        fields = orjson.loads(line)
        if fields["format"] == FORMAT and "zlib" in fields:
            fields = orjson.loads(zlib.decompress(b64decode(fields["zlib"])))
        if fields["format"] == 1:
            fields = _from_format_1(fields)
        if fields["format"] in (1, FORMAT):
            return JournalEntry.model_validate(fields)
        problem = f"has format {fields['format']}, and this version reads up to format {FORMAT}"
    except (ValueError, KeyError, zlib.error):
        problem = "is damaged"
    raise EddywatchError(
        f"The journal's entry at offset {offset} {problem}."
        " Run the version that wrote it, or start afresh under another --name."
    )


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Each commit read its records, changed the settings, and then pushed any windows."""
    steps = [{"action": "configure", "offsets": fields["offsets"]}]
    if trigger := fields["cut"]:
        steps.append({"action": "push", "offsets": {}, "trigger": trigger})
    alerted_ids = [*chain(fields["alerted_of_held"], *fields["alerted"])]
    return fields | {"steps": steps, "desired": fields["wanted"], "alerted_ids": alerted_ids}
