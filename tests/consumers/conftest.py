from contextlib import closing

import pytest

from eddywatch.consumers.service import committer, loop, periodic
from tests.consumers.rig import Rig
from tests.consumers.secured import Secured


@pytest.fixture
def rig(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(committer, "COMMIT_EVERY_US", 200_000)
    monkeypatch.setattr(loop, "RECONNECT_AFTER_S", 0)
    monkeypatch.setattr(periodic, "LOOK_EVERY_US", 100_000)
    with closing(Rig(broker, tmp_path)) as rig:
        yield rig


@pytest.fixture(scope="session")
def secured(broker, tmp_path_factory):
    """A second broker. It asks for the first so as to be skipped where no broker can be had."""
    with Secured(tmp_path_factory.mktemp("certificates")).running() as secured:
        yield secured
