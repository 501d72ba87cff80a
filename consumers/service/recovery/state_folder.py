"""Where the service keeps its checkpoints."""

from contextlib import closing

from platformdirs import user_state_path

from eddywatch.consumers.kafka.connecting import Admin
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.storage.checkpoints import Checkpoints
from eddywatch.consumers.storage.location import Location


def open_storage(settings: Settings) -> Checkpoints:
    return Checkpoints(state_folder(settings))


def state_folder(settings: Settings) -> Location:
    """One for each name and cluster, so that neither staging nor a new local broker meets it."""
    with closing(Admin(settings)) as admin:
        name = f"{settings.name}-{admin.cluster_id()}"
    parent = settings.state_dir or user_state_path("eddywatch")
    return f"{parent}/{name}" if isinstance(parent, str) else parent / name
