"""Settings for the cluster and for the service that runs against it."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field, field_validator, model_validator

from eddywatch.consumers.settings.security import SecuritySettings
from eddywatch.consumers.storage.location import Location, parse_location
from eddywatch.stream.times import Duration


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


def _check_start(start: str) -> str:
    """`earliest`, `latest`, or the time with its zone spelled out."""
    if start in ("earliest", "latest"):
        return start
    try:
        time = datetime.fromisoformat(start)
    except ValueError:
        expected = "earliest, latest or a time such as 2026-03-01T12:00:00Z"
        raise ValueError(f"expected {expected}, got {start!r}") from None
    return time.replace(tzinfo=time.tzinfo or UTC).isoformat()


def _duration(default: str, description: str, gt: int | None = None) -> Any:
    return Field(default, description=description, gt=gt)


KafkaName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._-]*$", max_length=200)]


class ClusterSettings(SecuritySettings, frozen=True):
    """What every command that talks to Kafka needs."""

    bootstrap_servers: Annotated[str, AfterValidator(_check_addresses)] = Field(
        default="127.0.0.1:9092", description="Brokers, as HOST:PORT,HOST:PORT."
    )
    transactions_topic: KafkaName = Field(default="transactions", description="The input topic.")
    alerts_topic: KafkaName = Field(default="alerts", description="The topic for alerts.")


class ServiceSettings(BaseModel, frozen=True, validate_default=True):
    """What only `run` needs."""

    name: KafkaName = Field(
        "eddywatch", description="Names the group, the transactional id and the journal topic."
    )
    labels_topic: KafkaName = Field(
        "labels", description="The topic of labels and verdicts. It need not exist."
    )
    rejected_topic: KafkaName = Field(
        "transactions.rejected", description="The topic for records that cannot be used."
    )
    start_from: Annotated[str, AfterValidator(_check_start)] = Field(
        "earliest",
        description="Where a first start, or `train`, reads from: earliest, latest or a time.",
    )
    prime: Path | None = Field(
        None, description="A history file that fills the graph at a first start, without alerts."
    )
    shadow_model: Path | None = Field(
        None, description="A model's folder. It scores beside the one in force, without alerts."
    )
    refit_every: Duration | None = Field(
        None,
        description="Without --model, the longest time between refits in the background; 0s for "
        "none. Default: 7d, and at least ten minutes apart by the clock.",
    )
    grace: Duration = _duration(
        "5s", "How long past its end a window waits for records out of order."
    )
    idle_timeout: Duration = _duration(
        "5s", "How long a silent partition without lag holds windows back.", gt=0
    )
    max_clock_skew: Duration = _duration(
        "5m", "A time further ahead of this machine's clock is rejected."
    )
    max_waiting: int = Field(
        5_000_000, gt=0, description="With this many records in open windows, the oldest closes."
    )
    read_ahead: bool = Field(
        True, description="Fetch and decode in a second process, while this one scores (default)."
    )
    state_dir: Location | None = Field(
        None,
        description="Where checkpoints are kept: a folder, or s3://BUCKET/PREFIX. "
        "Default: the user's state folder.",
    )
    checkpoint_interval: Duration = _duration(
        "1m", "The time between checkpoints, which bounds what a restart replays."
    )
    allow_reset: bool = Field(
        False, description="Where resuming exactly is impossible, go on with an empty graph."
    )
    metrics_host: str = Field("127.0.0.1", description="The address that serves /metrics.")
    metrics_port: int = Field(
        9464, ge=0, lt=2**16, description="The port for /metrics, /healthz and /ready; 0 picks one."
    )
    stall_timeout: Duration = _duration(
        "10m", "/healthz fails after this long without progress.", gt=0
    )

    @property
    def journal_topic(self) -> str:
        return f"{self.name}.journal"

    @field_validator("state_dir")
    @classmethod
    def _folder_or_url(cls, given: Location | None) -> Location | None:
        return None if given is None else parse_location(given)

    @model_validator(mode="after")
    def _check_topics_differ(self) -> Self:
        topics = [topic for field, topic in self if field.endswith("_topic")]
        if len({*topics, self.journal_topic}) <= len(topics):
            raise ValueError(
                f"expected a topic of its own for each purpose, got {', '.join(topics)}"
                f" and the journal {self.journal_topic}"
            )
        return self
