from contextlib import closing

import pytest

from eddywatch.consumers.kafka import inputs, loop
from tests.consumers.kafka.rig import Rig


@pytest.fixture
def rig(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "COMMIT_EVERY_US", 200_000)
    monkeypatch.setattr(loop, "RECONNECT_AFTER_S", 0)
    monkeypatch.setattr(inputs, "LOOK_EVERY_US", 100_000)
    with closing(Rig(broker, tmp_path)) as rig:
        yield rig
