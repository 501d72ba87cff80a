"""A `Reader` in a child process. On a thread, it would keep Python's global lock from the engine.

The two talk over the child's standard input and output, so it ends when its parent does, however
that ends.
"""

import fcntl
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import IO

from eddywatch.consumers.kafka.bulk.unpacking import unpack_in_bulk
from eddywatch.consumers.kafka.connecting import open_consumer
from eddywatch.consumers.kafka.consumer import PartitionConsumer
from eddywatch.consumers.kafka.interface import ClusterLost, Offsets
from eddywatch.consumers.kafka.read_ahead import ReadAhead
from eddywatch.consumers.kafka.reader import Poll, Read, Reader
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.tuning import tune_process
from eddywatch.stream.errors import EddywatchError

_MOMENT_S = 0.2
_PIPE_BYTES = 2**20
"""The parent takes Python's global lock for each pipeful, and the default is a sixteenth."""


@contextmanager
def reading_ahead(settings: Settings) -> Iterator[Read]:
    with closing(ReaderProcess(settings)) as reader:
        yield ReadAhead(reader)


class ReaderProcess:
    """A `BackgroundReader` in a child process."""

    def __init__(self, settings: Settings) -> None:
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        assert self.process.stdin
        self._requests = self.process.stdin
        self._answers: SimpleQueue[Poll | EddywatchError] = SimpleQueue()
        threading.Thread(
            target=self._collect, args=[self.process.stdout], name="polls", daemon=True
        ).start()
        _send(settings, self._requests)

    def ask(self, added: Offsets, paused: Collection[str]) -> None:
        _send((added, paused), self._requests)

    def answer(self, wait: bool = True) -> Poll | None:
        try:
            answer = self._answers.get(wait, timeout=_MOMENT_S)
        except Empty:
            return None
        if isinstance(answer, EddywatchError):
            raise answer
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        with suppress(BrokenPipeError):
            self._requests.close()

    def _collect(self, answers: IO[bytes]) -> None:
        try:
            with answers, suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._answers.put(pickle.load(answers))
        finally:
            self._answers.put(ClusterLost("The process that reads from Kafka has died."))


def _send(message: object, pipe: IO[bytes]) -> None:
    """That the other side has gone is found out by reading."""
    with suppress(BrokenPipeError):
        pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
        pipe.flush()


def _serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    settings = pickle.load(requests)
    with suppress(AttributeError, OSError):  # only Linux can, and a user's share is limited
        fcntl.fcntl(answers, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    try:
        consumer = PartitionConsumer(settings, open_consumer(settings), unpack_in_bulk)
        read = Reader(consumer, settings)
        unpack_in_bulk("", [])  # so that the first record does not wait for Numba
        gc.freeze()
        while True:
            _send(read(*pickle.load(requests)), answers)
    except EddywatchError as error:
        _send(error, answers)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals both; the parent still commits
    tune_process()
    with suppress(EOFError):
        _serve(sys.stdin.buffer, sys.stdout.buffer)
    os._exit(0)  # there is nothing to flush, and a frozen broker would hold up the client's close
