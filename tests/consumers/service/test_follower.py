"""What a follower keeps between the leader's calls."""

import threading
from types import SimpleNamespace

from eddywatch.consumers.engine.sharded import LocalData
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.service.sharded.processor import ShardedProcessor
from eddywatch.consumers.settings import Settings
from eddywatch.stream.times import DAY_US, now_us


def test_a_checkpoint_that_the_start_did_not_use_is_freed_when_reading_begins():
    settings, local = Settings(), LocalData()
    follower = SimpleNamespace(
        rank=1,
        size=2,
        stop=threading.Event(),
        expose=lambda _: None,
        call_each=lambda method, *args: [method(*args)],
    )
    metrics = Metrics((), (), Health(settings.stall_timeout, now_us))
    processor = ShardedProcessor(settings, metrics, now_us, None, follower, local)

    local.checkpoint = {"held": [], "runner": {"graph": {}}}
    processor.new_buffer(DAY_US)
    assert local.checkpoint, "a recovery makes its buffer between loading and restoring"
    processor.poll({}, set(), set())
    assert not local.checkpoint
