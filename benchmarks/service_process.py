"""The real service in a process of its own, for benchmarks that kill it."""

import logging
import multiprocessing
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from multiprocessing.process import BaseProcess
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from eddywatch.consumers.kafka.service import serve
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.signals import stop_on_signals
from eddywatch.consumers.tuning import tune_process

PATIENCE_S = 3600

# Each start forks a process that has done the imports, which take longer than most lives here.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([serve.__module__])


class Running:
    def __init__(self, process: BaseProcess, port: int, log: Path) -> None:
        self._process, self._port, self._log = process, port, log

    def has_started(self) -> bool:
        return self._get("/healthz") is not None

    def is_ready(self) -> bool:
        return self._get("/ready") is not None

    def total(self, metric: str) -> float:
        """Over all its labels."""
        families = text_string_to_metric_families(self._get("/metrics") or "")
        samples = (sample for family in families for sample in family.samples)
        return sum(each.value for each in samples if each.name == f"eddywatch_{metric}")

    def until(self, condition: Callable[[], object], every_s: float = 0.03) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            if not self._process.is_alive() or time.monotonic() > deadline_s:
                raise RuntimeError(f"The service died or stalled:\n{self._log.read_text()[-3000:]}")
            time.sleep(every_s)

    def stop(self) -> None:
        """SIGTERM."""
        self._process.terminate()
        self._process.join()

    def _get(self, path: str) -> str | None:
        connection = HTTPConnection("127.0.0.1", self._port)
        with suppress(OSError, HTTPException):
            connection.request("GET", path)
            with connection.getresponse() as response:
                return response.read().decode() if response.status == 200 else None
        return None


@contextmanager
def until_killed(settings: Settings, log: Path) -> Iterator[Running]:
    """Leaving the block is a kill -9."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = settings.model_copy(update={"metrics_port": port})
    process = _PROCESSES.Process(target=_serve, args=(settings, log), daemon=True)
    process.start()
    try:
        yield Running(process, port, log)
    finally:
        process.kill()
        process.join()


def _serve(settings: Settings, log: Path) -> None:
    logging.basicConfig(filename=log, level=logging.INFO, format="%(asctime)s %(message)s")
    tune_process()
    stop = stop_on_signals()

    def stop_with_the_benchmark() -> None:
        multiprocessing.parent_process().join()
        stop.set()

    threading.Thread(target=stop_with_the_benchmark, daemon=True).start()
    serve(settings, stop)
