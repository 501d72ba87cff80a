"""Settings for the service, with one class for each subject."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, field_validator

from eddywatch.consumers.settings.kafka import TopicSettings
from eddywatch.consumers.storage.location import Location, parse_location
from eddywatch.stream.times import Duration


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


class InputSettings(BaseModel, frozen=True, validate_default=True):
    """Settings for where reading starts, and how records are fetched."""

    start_from: Annotated[str, AfterValidator(_check_start)] = Field(
        "earliest",
        description="Where a first start, or `train`, reads from: earliest, latest or a time.",
    )
    prime: Path | None = Field(
        None, description="A history file that fills the graph at a first start, without alerts."
    )
    read_ahead: bool = Field(
        True, description="Fetch and decode in a second process, while this one scores (default)."
    )


class EventTimeSettings(BaseModel, frozen=True, validate_default=True):
    """Settings for when a window closes, and which timestamps are believed."""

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


class RolloutSettings(BaseModel, frozen=True, validate_default=True):
    """Settings for changing the model while the service runs."""

    shadow_model: Path | None = Field(
        None, description="A model's folder. It scores beside the one in force, without alerts."
    )


class RecoverySettings(BaseModel, frozen=True, validate_default=True):
    """Settings for checkpoints, and for resuming from them."""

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

    @field_validator("state_dir")
    @classmethod
    def _folder_or_url(cls, given: Location | None) -> Location | None:
        return None if given is None else parse_location(given)


class MetricsSettings(BaseModel, frozen=True, validate_default=True):
    """Settings for the server of /metrics, /healthz and /ready."""

    metrics_host: str = Field("127.0.0.1", description="The address that serves /metrics.")
    metrics_port: int = Field(
        9464, ge=0, lt=2**16, description="The port for /metrics, /healthz and /ready; 0 picks one."
    )
    stall_timeout: Duration = _duration(
        "10m", "/healthz fails after this long without progress.", gt=0
    )


class ServiceSettings(
    MetricsSettings,
    RecoverySettings,
    RolloutSettings,
    EventTimeSettings,
    InputSettings,
    TopicSettings,
    frozen=True,
):
    """The settings that `run` takes besides those of the cluster, the engine and the workers."""
