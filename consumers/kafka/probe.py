"""A connection that only looks: it has no producer, creates no topic and joins no group."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from time import monotonic
from typing import Any

from kafka import errors
from kafka.admin import ConfigResource
from kafka.protocol.producer import AddOffsetsToTxnRequest

from eddywatch.consumers.kafka.clients import CALL_TIMEOUT_S, Admin, explained, open_consumer
from eddywatch.consumers.kafka.cluster import KafkaLog
from eddywatch.consumers.kafka.log import Record, partitions_of
from eddywatch.consumers.kafka.source import KafkaSource
from eddywatch.consumers.settings import Settings

SAMPLE = 500
"""About as many records are read, and never under `SAMPLE_A_PARTITION` of each partition."""

SAMPLE_A_PARTITION = 20


class Probe(KafkaLog):
    """Reads as the service does, without the part of opening that fences."""

    def __init__(self, settings: Settings) -> None:
        with ExitStack() as clients:
            self._admin = clients.enter_context(closing(Admin(settings)))
            KafkaSource.__init__(self, settings, clients.enter_context(open_consumer(settings)))
            self._clients = clients.pop_all()

    def journal(self, start: int) -> Iterator[tuple[int, bytes]]:
        return super().journal(start) if self.topic(self._settings.journal_topic) else iter(())

    def lacking(self, topic: str, *operations: str) -> list[str]:
        return self._admin.lacking(topic, *operations)

    def brokers(self) -> dict[int, str]:
        cluster = self._ask("describing the cluster", lambda admin: admin.describe_cluster())
        return {each["broker_id"]: f"{each['host']}:{each['port']}" for each in cluster["brokers"]}

    def configs(self, kind: str, name: str) -> dict[str, str]:
        """Of a `topic` or a `broker`. Empty without the DescribeConfigs ACL."""
        wanted = [ConfigResource(kind, name)]
        found = self._ask(
            f"reading the configuration of {kind} {name}",
            lambda admin: admin.describe_configs(wanted, config_filter="all"),
        )
        return {key: config["value"] for key, config in found[kind][name].items()}

    def rehearse_creating(self, topic: str) -> None:
        self._ask(
            f"trying whether topic {topic} could be created",
            lambda admin: admin.create_topics([topic], validate_only=True),
        )

    def refusal_to_commit(self) -> type[Exception]:
        """The broker's answer to a commit's first request, from a producer that does not exist.

        It checks the ACLs on the transactional id and the group before it finds that out. The
        usual ways to ask would fence the service, or create one of Kafka's internal topics.
        """
        name = self._settings.name
        request = AddOffsetsToTxnRequest(
            transactional_id=name, producer_id=-1, producer_epoch=-1, group_id=name, max_version=3
        )

        async def send(admin: Any) -> Any:
            return await admin._manager.send(request)

        answer = self._ask("trying a commit", lambda admin: admin._manager.run(send, admin))
        return errors.for_code(answer.error_code)

    def latest(self, name: str) -> Iterator[tuple[str, Record]]:
        """The last committed records of each partition, with their positions."""
        topic = self.topic(name)
        partitions = partitions_of(name, topic) if topic else []
        first, ends = self.offsets_at(partitions, "earliest"), self.offsets_at(partitions, "latest")
        share = max(SAMPLE_A_PARTITION, SAMPLE // max(1, len(partitions)))
        self.seek({each: max(first[each], ends[each] - share) for each in partitions})
        deadline_s = monotonic() + CALL_TIMEOUT_S
        while len(done := {n for n, at in self.positions().items() if at >= ends[n]}) < len(ends):
            for partition, records in self.poll(paused=done).items():
                yield from ((f"{partition}:{record.offset}", record) for record in records)
            if monotonic() > deadline_s:
                with explained(self._settings, f"reading {name}"):
                    raise TimeoutError

    def _ask(self, doing: str, call: Callable[[Any], Any]) -> Any:
        return self._admin.ask(doing, lambda: call(self._admin.client))
