"""Settings for the cluster and for the service that runs against it."""

from pydantic import BaseModel, Field


class ClusterSettings(BaseModel, frozen=True, validate_default=True):
    """What every command that talks to Kafka needs."""

    bootstrap_servers: str = Field("127.0.0.1:9092", description="Brokers, as HOST:PORT,HOST:PORT.")


class ServiceSettings(BaseModel, frozen=True, validate_default=True):
    """What only `run` needs."""

    name: str = Field("eddywatch", description="Names the group, transactional id and journal.")
