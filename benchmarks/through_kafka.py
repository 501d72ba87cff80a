"""The small workload through a real broker and the real service, all on this machine."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import workload
from benchmarks.measurements import Figures
from benchmarks.service_process import until_killed
from benchmarks.workload import SIZES
from eddywatch.consumers.kafka.broker import local_broker
from eddywatch.consumers.kafka.connecting import Admin
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.settings import Settings
from eddywatch.stream.windowing.watermark import LOOK_AHEAD

PARTITIONS = 4
PER_WINDOW = SIZES["small"].per_window


def rate(model: Path, device: str, count: int = 100) -> Figures:
    """Working off a backlog, from `/ready` until the commit of so many windows. The backlog goes on
    for as long as its watermarks look ahead."""
    with cluster(model, device) as settings:
        with Publisher(settings) as publisher:
            for window in workload.windows(
                "small", count + 2 + PARTITIONS * LOOK_AHEAD // PER_WINDOW
            ):
                publisher.send(window.transactions)
        with until_killed(settings, settings.state_dir / "log") as service:
            service.until(service.is_ready)
            start_s = time.perf_counter()
            service.until(lambda: service.total("windows_total") >= count, every_s=0.2)
            return {"per_s": count * PER_WINDOW / (time.perf_counter() - start_s)}


@contextmanager
def cluster(model: Path, device: str, **more: object) -> Iterator[Settings]:
    with local_broker() as address, TemporaryDirectory() as folder:
        settings = Settings(
            bootstrap_servers=address, model=model, state_dir=folder, device=device, **more
        )
        with closing(Admin(settings)) as admin:
            admin.ensure(settings.transactions_topic, {"num_partitions": PARTITIONS})
        yield settings
