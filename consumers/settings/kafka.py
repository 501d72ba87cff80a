"""Settings for the cluster and its topics."""

from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from eddywatch.consumers.settings.security import SecuritySettings


def _check_addresses(addresses: str) -> str:
    if "/" in addresses or "@" in addresses:  # not quoted, since a URL may hold a password
        raise ValueError(
            "expected HOST:PORT, not a URL. Leave out the scheme, such as tcp:// or SSL://;"
            " --security-protocol chooses TLS and SASL"
        )
    for address in addresses.split(","):
        host, _, port = address.strip().rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise ValueError(f"expected HOST:PORT, or several with commas, got {addresses!r}")
    return addresses


KafkaName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._-]*$", max_length=200)]

NO_TOPIC = "none"
"""Switches --withheld-topic off."""


class ClusterSettings(SecuritySettings, frozen=True):
    """The settings of every command that talks to Kafka."""

    bootstrap_servers: Annotated[str, AfterValidator(_check_addresses)] = Field(
        default="127.0.0.1:9092", description="Brokers, as HOST:PORT,HOST:PORT."
    )
    transactions_topic: KafkaName = Field(default="transactions", description="The input topic.")
    alerts_topic: KafkaName = Field(default="alerts", description="The topic for alerts.")


class TopicSettings(BaseModel, frozen=True, validate_default=True):
    """The service's name, and the topics that it uses besides the input and the alerts."""

    name: KafkaName = Field(
        "eddywatch", description="Names the group, the transactional id and the journal topic."
    )
    labels_topic: KafkaName = Field(
        "labels", description="The topic of labels and verdicts. It need not exist."
    )
    rejected_topic: KafkaName = Field(
        "transactions.rejected", description="The topic for records that cannot be used."
    )
    scores_topic: KafkaName | None = Field(
        None, description="A topic for every transaction's score on arrival. Default: none."
    )
    withheld_topic: KafkaName | None = Field(
        None,
        description="The topic for what has the evidence to alert and is held back, or none. "
        "Default: the alerts topic's name plus .withheld.",
    )

    @property
    def journal_topic(self) -> str:
        return f"{self.name}.journal"

    @property
    def named_topics(self) -> list[str]:
        """All but a default withheld topic, with the journal last."""
        off = ("withheld_topic", NO_TOPIC)
        given = [topic for name, topic in self if name.endswith("_topic") and (name, topic) != off]
        return [*filter(None, given), self.journal_topic]

    @model_validator(mode="after")
    def _check_topics_differ(self) -> Self:
        if len({*(topics := self.named_topics)}) < len(topics):
            raise ValueError(
                f"expected a topic of its own for each purpose, got {', '.join(topics[:-1])}"
                f" and the journal {self.journal_topic}"
            )
        return self
