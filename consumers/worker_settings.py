"""The settings of several workers."""

from pydantic import BaseModel, Field

from eddywatch.stream.times import Duration


class WorkerSettings(BaseModel, frozen=True, validate_default=True):
    workers: int = Field(
        1, ge=1, le=256, description="Shard the graph over this many processes on this machine."
    )
    worker_timeout: Duration = Field(
        "2m",  # type: ignore[assignment]
        gt=0,
        description="A worker that keeps the others waiting this long has hung, and all restart.",
    )
