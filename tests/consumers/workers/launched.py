"""A command that starts workers, as its user sees it: processes, ports and a log."""

import os
import socket
import subprocess
import sysconfig
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

from benchmarks.service_process import free_ports, samples_in

SCRIPTS = Path(sysconfig.get_path("scripts"))
PATIENCE_S = 120


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Launched:
    """Workers are known by their number on the machine."""

    def __init__(self, process, log_path, port, workers, new_socket):
        self.process, self._log_path, self._port = process, log_path, port
        self._workers, self._new_socket = range(workers), new_socket

    def log(self):
        return self._log_path.read_text()

    def family(self):
        with suppress(psutil.NoSuchProcess):
            launcher = psutil.Process(self.process.pid)
            return [launcher, *launcher.children(recursive=True)]
        return []

    def listening(self):
        return {
            each.laddr: process
            for process in self.family()
            for each in process.net_connections()
            if each.status == psutil.CONN_LISTEN
        }

    def worker(self, number):
        return self.listening()["127.0.0.1", self._port + number]

    def until(self, condition):
        deadline_s = time.monotonic() + PATIENCE_S
        while True:
            has_ended = self.process.poll() is not None
            if condition():
                return
            assert not has_ended, self.log()
            assert time.monotonic() < deadline_s, self.log()
            time.sleep(0.1)

    def until_logged(self, text, times=1):
        self.until(lambda: self.log().count(text) >= times)

    def until_caught_up(self, story):
        self.until(lambda: self.statuses("/ready") == {200} and story.is_committed())
        self.until(lambda: sum(self.values("waiting_records")) == story.waiting)

    def statuses(self, path):
        return {self._get(number, path)[0] for number in self._workers}

    def values(self, name, **labels):
        """Each worker's."""
        pages = (self._get(number, "/metrics")[1] for number in self._workers)
        return [sum(samples_in(page, f"eddywatch_{name}", **labels)) for page in pages]

    def status(self):
        return self.process.wait(PATIENCE_S)

    def _get(self, number, path):
        with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1")) as connection:
            connection.sock = self._new_socket()
            connection.sock.settimeout(5)
            connection.sock.connect(("127.0.0.1", self._port + number))
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        return None, ""


@contextmanager
def launched(command, folder, workers, port=None, new_socket=socket.socket, **environment):
    """In a process group of its own, as a shell would start it. It all ends with the block."""
    port, log_path = port or free_ports(workers), folder / f"{time.time_ns()}.log"
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            [*map(str, command), f"--metrics-port={port}"],
            stdout=log,
            stderr=log,
            env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
            process_group=0,
        ) as process,
    ):
        running = Launched(process, log_path, port, workers, new_socket)
        try:
            yield running
        finally:
            for each in running.family() if process.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            print(running.log())
