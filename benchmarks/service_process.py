"""The real service in a process of its own, for benchmarks that kill it."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from itertools import cycle
from multiprocessing.process import BaseProcess
from pathlib import Path
from random import randrange
from typing import Any

import orjson
import psutil
from kafka import TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from eddywatch.consumers.cli.live import run_service
from eddywatch.consumers.kafka.connecting import open_consumer
from eddywatch.consumers.service.serving import serve
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.tuning import tune_process

PATIENCE_S = 3600

# Each start forks a process that has done the imports, which take longer than most lives here.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([serve.__module__])


class Running:
    def __init__(self, process: BaseProcess, ports: range, log: Path) -> None:
        self._process, self._ports, self._log = process, ports, log

    def has_started(self) -> bool:
        return all(self._get("/healthz", port) for port in self._ports)

    def is_ready(self) -> bool:
        return all(self._get("/ready", port) for port in self._ports)

    def total(self, metric: str, **labels: str) -> float:
        """Over all workers, and all labels but these."""
        return sum(self.samples(f"eddywatch_{metric}", **labels))

    def samples(self, metric: str, **labels: str) -> list[float]:
        pages = "".join(self._get("/metrics", port) or "" for port in self._ports)
        return samples_in(pages, metric, **labels)

    def cpu_s(self) -> float:
        """The processor time of all its processes so far."""
        process = psutil.Process(self._process.pid)
        return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(True)))

    def freeze(self) -> None:
        self._signal_all(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_all(signal.SIGCONT)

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

    def kill_worker(self, rank: int) -> None:
        """Returns once the others have been started again."""
        restarts = self._log.read_text().count("Restarting")
        with suppress(psutil.NoSuchProcess):
            for each in self._listening_on(self._ports[rank]):
                each.kill()
        self.until(lambda: self._log.read_text().count("Restarting") > restarts)

    def pin(self) -> None:
        """Gives each worker one core for all its threads, as far as there are cores."""
        for port, core in zip(self._ports, cycle(sorted(os.sched_getaffinity(0)))):
            (worker,) = self._listening_on(port)
            for thread in worker.threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, {core})

    def peak_bytes(self) -> int:
        """A single process's highest resident memory so far."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def _listening_on(self, port: int) -> Iterator[psutil.Process]:
        process = psutil.Process(self._process.pid)
        for each in process, *process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if any(one.laddr.port == port for one in each.net_connections()):
                    yield each

    def _signal_all(self, number: int) -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self._process.pid)
            for each in process, *process.children(recursive=True):
                each.send_signal(number)

    def _get(self, path: str, port: int) -> str | None:
        connection = HTTPConnection("127.0.0.1", port)
        with suppress(OSError, HTTPException):
            connection.request("GET", path)
            with connection.getresponse() as response:
                return response.read().decode() if response.status == 200 else None
        return None


@contextmanager
def until_killed(settings: Settings, log: Path) -> Iterator[Running]:
    """Leaving the block is a kill -9."""
    port = free_ports(settings.workers)
    settings = settings.model_copy(update={"metrics_port": port})
    process = _PROCESSES.Process(target=_serve, args=(settings, log))
    process.start()
    try:
        yield Running(process, range(port, port + settings.workers), log)
    finally:
        process.kill()
        process.join()


def committed(settings: Settings, topic: str) -> list[Any]:
    partition, values = TopicPartition(topic, 0), []
    with open_consumer(settings, isolation_level="read_uncommitted") as consumer:
        end = consumer.end_offsets([partition])[partition]
    with open_consumer(settings) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, 0)
        while consumer.position(partition) < end:
            values += [orjson.loads(each.value) for each in consumer.poll(100).get(partition, [])]
    return values


def samples_in(page: str, metric: str, **labels: str) -> list[float]:
    """It parses only that metric's lines, since it shares the cores with the service."""
    wanted = "\n".join(line for line in page.splitlines() if line.startswith(metric))
    families = text_string_to_metric_families(wanted)
    samples = (each for family in families for each in family.samples if each.name == metric)
    return [each.value for each in samples if labels.items() <= each.labels.items()]


def free_ports(count: int) -> int:
    """The first of so many in a row, from below those that the system hands out."""
    while True:
        first = randrange(10_000, 30_000)
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


def _serve(settings: Settings, log: Path) -> None:
    def stop_with_the_benchmark() -> None:
        multiprocessing.parent_process().join()
        os.kill(os.getpid(), signal.SIGTERM)

    with log.open("a") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
    tune_process()
    threading.Thread(target=stop_with_the_benchmark, daemon=True).start()
    run_service(settings)
