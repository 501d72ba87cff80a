"""Where the service keeps its checkpoints."""

from contextlib import closing
from pathlib import Path

from platformdirs import user_state_path

from eddywatch.consumers.checkpoints import Checkpoints
from eddywatch.consumers.kafka.clients import Admin
from eddywatch.consumers.settings import Settings


def open_storage(settings: Settings) -> Checkpoints:
    return Checkpoints(state_folder(settings))


def state_folder(settings: Settings) -> Path:
    """One for each name and cluster, so that neither staging nor a new local broker meets it."""
    with closing(Admin(settings)) as admin:
        cluster_id = admin.cluster_id()
    return (settings.state_dir or user_state_path("eddywatch")) / f"{settings.name}-{cluster_id}"
