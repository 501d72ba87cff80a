"""What the service needs of its topics. `run` and `check` both go by this."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from eddywatch.consumers.kafka.connecting import SAFE_REPLICAS
from eddywatch.consumers.kafka.interface import Topic
from eddywatch.consumers.settings import Settings

MIN_MESSAGE_BYTES = 512
"""Of an output topic's max.message.bytes. No message can be shortened to fit under that."""

_UNCOMPACTED = {"cleanup.policy": "delete"}  # whatever the cluster's default is

# Bounded by size alone: after however long a lull, the last entries must still be there.
# The size of its segments is the cluster's, since managed ones refuse any other.
_JOURNAL = {
    "num_partitions": 1,
    "configs": {**_UNCOMPACTED, "retention.ms": "-1", "retention.bytes": str(256 * 2**20)},
}


class TopicNeed(NamedTuple):
    """A topic, and what the service must be able to do with it."""

    name: str
    operations: tuple[str, ...]
    create_with: Mapping[str, Any] | None = None
    """The options of a topic that `run` creates if it is missing."""

    compaction_loses: str = ""
    """Set for the topics that must lose nothing."""

    is_optional: bool = False
    """Whether `run` goes without it if it must. Only the default withheld topic is."""

    def config_fault(self, configs: Mapping[str, str]) -> str | None:
        """A loss or a failure that is certain, so `run` refuses."""
        if (
            self.create_with
            and int(configs.get("max.message.bytes", MIN_MESSAGE_BYTES)) < MIN_MESSAGE_BYTES
        ):
            return (
                f"The topic {self.name} takes messages of only {configs['max.message.bytes']}"
                " bytes. Raise its max.message.bytes, best to Kafka's default of 1048588."
            )
        if not (self.compaction_loses and is_compacted(configs)):
            return None
        return (
            f"The topic {self.name} is compacted, so Kafka would delete {self.compaction_loses}."
            " Set its cleanup.policy to delete."
        )

    def replication_fault(self, topic: Topic, brokers: int) -> str | None:
        """A loss that is only possible. To refuse would make an outage certain, so `run` warns."""
        if not (self.compaction_loses and topic.replicas == 1 < brokers):
            return None
        return (
            f"The topic {self.name} has one replica on a cluster of {brokers} brokers, so it is"
            f" lost with one broker's disk. Give it {min(SAFE_REPLICAS, brokers)} replicas, with"
            " kafka-reassign-partitions."
        )


def topic_needs(settings: Settings) -> list[TopicNeed]:
    output = {"configs": _UNCOMPACTED}
    scores = [settings.scores_topic] if settings.scores_topic else []
    withheld = [settings.withheld_destination] if settings.withheld_destination else []
    return [
        TopicNeed(settings.transactions_topic, ("Read",)),
        TopicNeed(settings.labels_topic, ("Read",)),
        TopicNeed(settings.alerts_topic, ("Write",), output, "all but one alert of each case"),
        TopicNeed(settings.rejected_topic, ("Write",), output),
        *(
            TopicNeed(name, ("Write",), output, "all but one score of each sender")
            for name in scores
        ),
        *(
            TopicNeed(name, ("Write",), output, is_optional=not settings.withheld_topic)
            for name in withheld
        ),
        TopicNeed(settings.journal_topic, ("Read", "Write"), _JOURNAL, "what a restart needs"),
    ]


def is_compacted(configs: Mapping[str, str]) -> bool:
    return "compact" in configs.get("cleanup.policy", "")
