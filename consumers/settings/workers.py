"""The settings of several workers."""

from pydantic import BaseModel, Field, field_validator

from eddywatch.stream.times import SECOND_US, Duration, format_duration

MIN_WORKER_TIMEOUT_US = 10 * SECOND_US
"""A healthy worker may spend half of this on one attempt to connect to Kafka."""


class WorkerSettings(BaseModel, frozen=True, validate_default=True):
    """Settings for sharding the graph over several processes."""

    workers: int = Field(
        1, ge=1, le=256, description="Run this many processes. All but the first share the graph."
    )
    worker_timeout: Duration = Field(
        "2m",  # type: ignore[assignment]
        description="A worker that keeps the others waiting this long has hung, and all restart.",
    )

    @field_validator("worker_timeout")
    @classmethod
    def _long_enough(cls, timeout_us: int) -> int:
        if timeout_us < MIN_WORKER_TIMEOUT_US:
            least = format_duration(MIN_WORKER_TIMEOUT_US)
            raise ValueError(f"expected at least {least}, or healthy workers would count as hung")
        return timeout_us
