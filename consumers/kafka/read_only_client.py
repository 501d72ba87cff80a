"""A client that only reads: it has no producer, creates no topic and joins no group."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from time import monotonic, sleep
from typing import Any

from kafka import TopicPartition, errors
from kafka.protocol.producer import AddOffsetsToTxnRequest

from eddywatch.consumers.kafka.batch import Batch, Record
from eddywatch.consumers.kafka.connecting import CALL_TIMEOUT_S, Admin, explained, open_consumer
from eddywatch.consumers.kafka.consumer import (
    MAX_POLL_RECORDS,
    POLL_TIMEOUT_MS,
    PartitionConsumer,
    Unpack,
    parse_partition,
)
from eddywatch.consumers.kafka.interface import Offsets, Topic, partitions_of
from eddywatch.consumers.kafka.record_batches import unpack_one_by_one
from eddywatch.consumers.settings import Settings

CALL_TIMEOUT_MS = CALL_TIMEOUT_S * 1000

SAMPLE = 500
"""About as many records are read, and never under `SAMPLE_A_PARTITION` of each partition."""

SAMPLE_A_PARTITION = 20
MAX_SAMPLE_BYTES = 32 * 2**20
"""A sample is held in memory, so one of huge records ends early."""


class ReadOnlyKafkaClient(PartitionConsumer):
    """The `ReadOnlyClient` for a real cluster. It also answers the questions of `check`."""

    def __init__(self, settings: Settings, unpack: Unpack = unpack_one_by_one) -> None:
        with ExitStack() as clients:
            self.admin = clients.enter_context(closing(Admin(settings)))
            super().__init__(settings, clients.enter_context(open_consumer(settings)), unpack)
            self._clients = clients.pop_all()

    def close(self) -> None:
        self._clients.close()

    def topic(self, name: str) -> Topic | None:
        return self.admin.topic(name)

    def offsets_at(self, partitions: Collection[str], when: str) -> Offsets:
        if when == "earliest":
            return self._offsets_by(self._consumer.beginning_offsets, partitions)
        if when == "latest":
            return self._offsets_by(self._consumer.end_offsets, partitions)
        with explained(self._settings, "looking up offsets"):
            return {name: self._offset_from(parse_partition(name), when) for name in partitions}

    def extent(self, name: str, start: str = "earliest") -> tuple[Offsets, Offsets]:
        """Each partition's offset at `start`, and its committed end. A missing topic has none."""
        if not (topic := self.topic(name)):
            return {}, {}
        partitions = partitions_of(name, topic)
        return self.offsets_at(partitions, start), self.offsets_at(partitions, "latest")

    def between(self, starts: Offsets, ends: Offsets) -> Iterator[Batch]:
        """One partition after another, so that the same topics are always read in one order."""
        for name, end in ends.items():
            self.seek({name: (position := starts[name])})
            moved_s = monotonic()
            while position < end:
                for batch in self.poll(paused=()):
                    if count := batch.count_before(end):
                        yield batch[:count]
                before, position = position, self.positions()[name]
                if position != before:
                    moved_s = monotonic()
                elif monotonic() - moved_s > CALL_TIMEOUT_S:
                    with explained(self._settings, f"reading {name}"):
                        raise TimeoutError

    def journal(self, start: int) -> Iterator[tuple[int, bytes]]:
        if not self.topic(self._settings.journal_topic):
            return
        journal = TopicPartition(self._settings.journal_topic, 0)
        with (
            open_consumer(self._settings, fetch_max_wait_ms=0) as reader,
            explained(self._settings, "reading the journal"),
        ):
            first = reader.beginning_offsets([journal], CALL_TIMEOUT_MS)[journal]
            end = reader.end_offsets([journal], CALL_TIMEOUT_MS)[journal]
            reader.assign([journal])
            reader.seek(journal, max(start, first))
            heard_s = monotonic()
            while reader.position(journal, CALL_TIMEOUT_MS) < end:
                if records := reader.poll(POLL_TIMEOUT_MS, MAX_POLL_RECORDS).get(journal):
                    yield from ((record.offset, record.value or b"") for record in records)
                    heard_s = monotonic()
                elif monotonic() - heard_s > CALL_TIMEOUT_S:
                    raise TimeoutError

    def has_group_offsets(self, topic: str) -> bool:
        return topic in self.admin.topics_read_by(self._settings.name)

    def refusal_to_commit(self) -> type[Exception]:
        """The broker's answer to a commit's first request, from a producer that does not exist.

        It checks the ACLs on the transactional id and the group before it finds that out. The
        usual ways to ask would fence the service, or create one of Kafka's internal topics.
        """
        name, manager = self._settings.name, self.admin.client.connections
        request = AddOffsetsToTxnRequest(
            transactional_id=name, producer_id=-1, producer_epoch=-1, group_id=name, max_version=3
        )

        async def send() -> Any:
            return await manager.send(request)

        answer = self.admin.ask("trying a commit", lambda: manager.run(send))
        return errors.for_code(answer.error_code)

    def sees_commits(self, within_s: float) -> bool:
        """Whether some instance commits under this name in that time. Before Kafka 3.0, no."""
        name, deadline_s = self._settings.name, monotonic() + within_s

        def last_start_ms() -> int | None:
            with suppress(errors.IncompatibleBrokerVersion, errors.TransactionalIdNotFoundError):
                found = self.admin.client.describe_transactions([name])
                return found[name].transaction_start_time_ms
            return None

        doing = "looking for a running instance"
        before = self.admin.ask(doing, last_start_ms)
        while before is not None and monotonic() < deadline_s:
            sleep(0.1)
            if self.admin.ask(doing, last_start_ms) not in (before, -1):  # -1 between transactions
                return True
        return False

    def latest(self, name: str) -> Iterator[tuple[str, Record]]:
        """The last committed records of each partition, with their positions."""
        first, ends, share = self._sampling(name)
        return self._sample(
            name, {at: max(first[at], end - share) for at, end in ends.items()}, ends
        )

    def earliest(self, name: str) -> Iterator[tuple[str, Record]]:
        """The first ones."""
        first, ends, share = self._sampling(name)
        return self._sample(
            name, first, {at: min(first[at] + share, end) for at, end in ends.items()}
        )

    def _sampling(self, name: str) -> tuple[Offsets, Offsets, int]:
        """Where each partition starts and ends, and its share of a sample."""
        first, ends = self.extent(name)
        return first, ends, max(SAMPLE_A_PARTITION, SAMPLE // max(1, len(ends)))

    def _sample(self, name: str, starts: Offsets, ends: Offsets) -> Iterator[tuple[str, Record]]:
        self.seek(starts)
        deadline_s, room = monotonic() + CALL_TIMEOUT_S, MAX_SAMPLE_BYTES
        while room > 0:
            done = {each for each, at in self.positions().items() if at >= ends[each]}
            if len(done) == len(ends):
                return
            for batch in self.poll(paused=done):
                for record in batch[: batch.count_before(ends[batch.partition])]:
                    room -= len(record.value or b"")
                    yield f"{batch.partition}:{record.offset}", record
            if monotonic() > deadline_s:
                with explained(self._settings, f"reading {name}"):
                    raise TimeoutError

    def _offsets_by(self, ask: Callable[..., Any], partitions: Collection[str]) -> Offsets:
        named = {name: parse_partition(name) for name in partitions}
        with explained(self._settings, "looking up offsets"):
            try:
                found = ask(named.values(), CALL_TIMEOUT_MS)
            except KeyError:  # the client waits for a partition's leader only if asked for it alone
                found = {each: ask([each], CALL_TIMEOUT_MS)[each] for each in named.values()}
        return {name: found[each] for name, each in named.items()}

    def _offset_from(self, partition: TopicPartition, time: str) -> int:
        time_ms = max(0, int(datetime.fromisoformat(time).timestamp() * 1000))
        end = self._consumer.end_offsets([partition], CALL_TIMEOUT_MS)[partition]
        first = self._consumer.offsets_for_times({partition: time_ms}, CALL_TIMEOUT_MS)[partition]
        return first.offset if first else end
