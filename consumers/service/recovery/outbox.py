"""Output in Kafka transactions of bounded size, exactly once.

Nearly always a commit's output fits in one transaction with its journal entry. But a window can
raise any number of alerts, so a commit can take several:

1. The output that does not fit is saved in the state folder.
2. The head of a huge entry goes first. Readers pass over an entry that has no end.
3. The entry's end is the commit, with the first of the output.
4. The rest follows. From 3 on, each transaction ends with a note in the journal of how many
   messages are still unsent, and a recovery sends those.
"""

import logging
import re
from collections.abc import Sequence

import numpy as np

from eddywatch.consumers.kafka.interface import Client, ClusterLost, Message, Offsets, TooLarge
from eddywatch.consumers.service.commit import Commit, shortened
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.journal import JournalEntry
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State

MAX_COMMIT_BYTES = 16 * 2**20
"""A commit has 20 seconds, so this takes under 1 MB a second."""

MIN_COMMIT_BYTES = 256 * 1024
"""On a slower link, each commit that fails halves the limit, down to this."""

MAX_MESSAGE_BYTES = 900 * 1024
"""Under Kafka's default limit, and the client's."""

_OVERHEAD_BYTES = 400
"""What a message takes besides its value: a batch's header, and an alert's or a reject's key."""

_NOTE = re.compile(rb'\{"unsent":(\d+)\}\n')

logger = logging.getLogger(__name__)


def unsent_in(journal_value: bytes) -> int:
    """What a note says. Any other message means that nothing is unsent."""
    return int(note[1]) if (note := _NOTE.fullmatch(journal_value)) else 0


def lost_output(unsent: int) -> str:
    return f"{unsent:,} messages of the last commit are unsent, and not in --state-dir"


class Outbox:
    """The sender of each commit's messages. It outlives connections, and learns from failures."""

    def __init__(self, context: Context) -> None:
        self._context, self._settings, self._storage = context, context.settings, context.storage
        self._commit_bytes = MAX_COMMIT_BYTES
        self._message_bytes: dict[str, int] = {}  # for topics that have refused a larger one

    def commit(self, client: Client, commit: Commit, with_offsets: bool = True) -> int:
        """Returns the entry's offset in the journal, once all of the output is committed.

        `with_offsets` moves the group's offsets too. That takes two more requests to the broker.
        """
        entry, output = commit.entry, commit.output(self._settings, client.withheld_topic)
        parts, offsets = self._parts(client, entry), []
        while (count := self._fitting(parts)) < len(parts):
            offsets.append(self._commit(client, parts[:count], {}))
            parts = parts[count:]
        count = self._fitting([*parts, *output]) - len(parts)
        if rest := output[count:]:
            self._storage.save_outbox(entry.name, self._packed(client, rest))
            parts.append(self._note(entry, len(rest)))
        group_offsets = entry.offsets if with_offsets else {}
        offsets.append(self._commit(client, output[:count] + parts, group_offsets))
        if rest:
            self._drain(client, entry, rest)
        return offsets[0]

    def resume(self, client: Client, entry: JournalEntry, unsent: int) -> None:
        """Sends what a crash or a takeover has left of the last entry's output."""
        if saved := self._storage.load_outbox(entry.name):
            logger.info("Sending the last %d messages of commit %d", unsent, entry.number)
            self._drain(client, entry, self._unpacked(client, saved)[-unsent:])
        elif self._settings.allow_reset:
            logger.warning("%s. --allow-reset goes on without them.", lost_output(unsent))
            client.commit([self._note(entry, 0)], {})
        else:
            raise EddywatchError(
                f"Cannot resume exactly: {lost_output(unsent)}. Bring that folder back, or go on"
                " without them with --allow-reset."
            )

    def _drain(self, client: Client, entry: JournalEntry, rest: list[Message]) -> None:
        while rest:
            self._context.metrics.health.beat("committing")
            count = self._fitting(rest)
            output, rest = rest[:count], rest[count:]
            wanted = [each for each in output if each.topic]
            self._commit(client, [*wanted, self._note(entry, len(rest))], {})
        self._storage.remove_outbox(entry.name)

    def _commit(self, client: Client, messages: list[Message], offsets: Offsets) -> int:
        """A commit that fails is not tried again unchanged, if it can be made smaller."""
        rooms = {topic: self._room(client, topic) for topic in self._topics(client) if topic}
        messages = [
            shortened(each, rooms[each.topic]) if each.topic in rooms else each for each in messages
        ]
        try:
            return client.commit(messages, offsets)
        except TooLarge as error:
            if not _OVERHEAD_BYTES < error.size <= self._room(client, error.topic):
                raise
            self._message_bytes[error.topic] = error.size // 2
            raise ClusterLost(f"{error} Until then, messages are made smaller.") from error
        except ClusterLost:
            if (half := sum(map(_size, messages)) // 2) >= MIN_COMMIT_BYTES:
                self._commit_bytes = half
            raise

    def _room(self, client: Client, topic: str) -> int:
        """The longest value that the topic takes, as far as is known."""
        told = client.max_message_bytes.get(topic, 2 * MAX_MESSAGE_BYTES) - _OVERHEAD_BYTES
        return max(min(told, self._message_bytes.get(topic, MAX_MESSAGE_BYTES)), _OVERHEAD_BYTES)

    def _fitting(self, messages: Sequence[Message]) -> int:
        """How many of the first go in one transaction: at least one, if there is one."""
        size = 0
        for count, message in enumerate(messages):
            if (size := size + _size(message)) > self._commit_bytes:
                return max(count, 1)
        return len(messages)

    def _parts(self, client: Client, entry: JournalEntry) -> list[Message]:
        room = self._room(client, self._settings.journal_topic)
        return [
            Message(topic, key, part[start : start + room])
            for topic, key, part in entry.messages(self._settings.journal_topic)
            for start in range(0, len(part), room)
        ]

    def _note(self, entry: JournalEntry, unsent: int) -> Message:
        """A line of its own, which readers of entries pass over."""
        note = b'{"unsent":%d}\n' % unsent
        return Message(self._settings.journal_topic, b"%d" % entry.number, note)

    def _topics(self, client: Client) -> list[str | None]:
        """Saved output names its topic by its place here, so a new one goes last."""
        own = self._settings
        return [own.alerts_topic, own.rejected_topic, own.scores_topic, client.withheld_topic]

    def _packed(self, client: Client, messages: Sequence[Message]) -> State:
        topics = self._topics(client)
        return {
            "topics": [topics.index(each.topic) for each in messages],
            "keys": [each.key.decode() for each in messages],
            "json_lines": np.frombuffer(b"\n".join(each.value for each in messages), np.uint8),
        }

    def _unpacked(self, client: Client, saved: State) -> list[Message]:
        """Scores and withheld records have no topic if theirs has been switched off since."""
        topics, values = self._topics(client), saved["json_lines"].tobytes().split(b"\n")
        return [
            Message(topics[topic] or "", key.encode(), value)
            for topic, key, value in zip(saved["topics"], saved["keys"], values, strict=True)
        ]


def _size(message: Message) -> int:
    return len(message.key) + len(message.value) + _OVERHEAD_BYTES
