"""`--workers N`: starting the workers on this machine, and again if one is lost.

torchrun's own agent does not suit this: it waits 30 s for a hung worker, allows a stop no longer
than that, and restarts after errors that no restart cures. This module imports no torch.
"""

import logging
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import TYPE_CHECKING, TypeAlias

from eddywatch.consumers.kafka.log import ClusterLost
from eddywatch.consumers.tuning import tune_process
from eddywatch.consumers.workers.signals import admit_signals, holding_signals
from eddywatch.stream.errors import EddywatchError, WorkerLost

if TYPE_CHECKING:
    from eddywatch.stream.group import Group

Work: TypeAlias = Callable[["Group"], None]
"""What each worker runs. It must pickle."""

MOST_SHORT_LIVES, SHORT_LIFE_S = 10, 60
_LAST_WORDS_S = 2

# A fork of a process that has only done the imports starts at once, and shares their memory.
_PROCESSES = multiprocessing.get_context("forkserver")
_PRELOADED = ["eddywatch.consumers.service.serving"] if sys.platform == "linux" else []

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    work: Work
    workers: int
    device: str
    timeout_us: int
    handles_signals: bool = False
    """If so, SIGTERM and Ctrl-C are held until the work calls `stop_on_signals`."""


def keep_running(job: Job, stop: threading.Event) -> None:
    """Until `stop` is set, or a worker meets an error that would end a single process too."""
    is_restart, short_lives = False, 0
    while not stop.is_set():
        started_s = monotonic()
        try:
            run_once(job, stop)
            cause = "A worker was told to stop, and the others stopped with it."
        except WorkerLost as error:
            short_lives = short_lives + 1 if monotonic() - started_s < SHORT_LIFE_S else 0
            if stop.is_set():
                raise WorkerLost(f"{error} The next start recovers as after a crash.") from error
            if short_lives == MOST_SHORT_LIVES:
                raise WorkerLost(f"{error} That is {short_lives} losses in a row.") from error
            cause = str(error)
        except ClusterLost as error:
            if not is_restart:
                raise
            cause = str(error)
        if not stop.is_set():
            logger.warning("%s Restarting all %d workers.", cause, job.workers)
        is_restart = True


def run_once(job: Job, stop: threading.Event | None = None) -> None:
    """One life of a group. Setting `stop` sends SIGTERM to its workers."""
    with _started(job) as workers:
        is_told = False
        while _listen(workers, 0.1) and not any(each.error for each in workers):
            if stop and stop.is_set() and not is_told:
                is_told = True
                for each in workers:
                    each.send_signal(signal.SIGTERM)
    if cause := _cause(workers):
        raise cause


def _cause(workers: list["_Worker"]) -> Exception | None:
    """A worker that has lost touch cannot tell with whom, or why, so its word comes last."""
    for each in workers:
        if each.error and not isinstance(each.error, WorkerLost):
            return each.error
    for each in workers:
        if each.was_killed:
            return each.error
    if silent := " or ".join(str(each.rank) for each in workers if not each.has_ended):
        return WorkerLost(f"No answer from worker {silent} within --worker-timeout.")
    return next((each.error for each in workers if each.error), None)


class _Worker:
    """The worker's end of the pipe says how it ended. Closing this end, however, ends it."""

    def __init__(self, job: Job, rank: int, store: Path) -> None:
        self.rank, self.has_ended, self.was_killed = rank, False, False
        self.error: Exception | None = None
        self.pipe, its_end = _PROCESSES.Pipe()
        self._process = _PROCESSES.Process(target=_work, args=(job, rank, store, its_end))
        with its_end:
            self._process.start()

    def hear(self) -> None:
        self.has_ended = True
        try:
            self.error = self.pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(_LAST_WORDS_S)
            status = self._process.exitcode or 0
            if status < 0:
                self.was_killed = True
                self.error = WorkerLost(f"Worker {self.rank} was killed by signal {-status}.")
            else:  # it has printed a traceback
                self.error = EddywatchError(f"Worker {self.rank} crashed, with status {status}.")

    def send_signal(self, number: int) -> None:
        if not self.has_ended and self._process.pid:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    def close(self) -> None:
        self.send_signal(signal.SIGKILL)
        self._process.join(_LAST_WORDS_S)
        self._process.kill()
        self._process.join()
        self.pipe.close()


@contextmanager
def _started(job: Job) -> Iterator[list[_Worker]]:
    """They meet in a file, because torch's TCP store listens on every address."""
    os.environ["PYTHONSAFEPATH"] = "1"  # or those imports would search the current folder
    _PROCESSES.set_forkserver_preload(_PRELOADED)
    with ExitStack() as stack:
        store = Path(stack.enter_context(TemporaryDirectory(prefix="eddywatch-workers-")), "store")
        workers: list[_Worker] = []
        resource_tracker.ensure_running()  # starting it would let the signals in again
        with holding_signals():
            for rank in range(job.workers):
                workers.append(_Worker(job, rank, store))
                stack.callback(workers[-1].close)
        try:
            yield workers
        finally:
            deadline_s = monotonic() + _LAST_WORDS_S
            while monotonic() < deadline_s and _listen(workers, 0.1):
                pass


def _listen(workers: list[_Worker], timeout_s: float) -> bool:
    """Whether any is still running."""
    running = {each.pipe: each for each in workers if not each.has_ended}
    heard = wait(running, timeout_s) if running else []
    for pipe, each in running.items():
        if pipe in heard:
            each.hear()
    return not all(each.has_ended for each in workers)


def _work(job: Job, rank: int, store: Path, launcher: Connection) -> None:
    def end_with_the_launcher() -> None:
        launcher.poll(None)
        shutil.rmtree(store.parent, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=end_with_the_launcher, name="launcher", daemon=True).start()
    tune_process()
    from eddywatch.consumers.workers.joining import joined_on_this_machine

    try:
        if not job.handles_signals:
            admit_signals()
        with joined_on_this_machine(store, rank, job.workers, job.device, job.timeout_us) as group:
            job.work(group)
    except (EddywatchError, OSError) as error:
        launcher.send(error)
    except KeyboardInterrupt:
        launcher.send(EddywatchError(f"Worker {rank} was interrupted."))
    else:
        launcher.send(None)
