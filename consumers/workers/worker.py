"""A worker process that `--workers` has started, from its start to its exit status."""

import multiprocessing
import os
import shutil
import signal
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from eddywatch.consumers.kafka.interface import ClusterLost
from eddywatch.consumers.tuning import tune_process
from eddywatch.consumers.workers.signals import admit_signals
from eddywatch.stream.errors import EddywatchError, WorkerLost

if TYPE_CHECKING:
    from eddywatch.stream.distributed.communicator import Communicator

_HEAD_START_S = 0.5
"""A worker waits this long before it exits for a second-hand reason, so that the launcher first
hears of the real one: another worker's death, or Ctrl-C."""

_FAILED, _LOST_TOUCH, _STOPPED, _NO_CLUSTER = 1, 3, 4, 5
_CAUSES = {
    _LOST_TOUCH: "A worker did not answer within --worker-timeout.",
    _STOPPED: "A worker was told to stop, and the others stopped with it.",
    _NO_CLUSTER: "Kafka does not answer.",
}


@dataclass(frozen=True)
class WorkerJob:
    """The work for a group of workers, and how to run it."""

    work: Callable[["Communicator"], None]
    """What each worker runs. It must pickle."""
    workers: int
    device: str
    timeout_us: int
    is_service: bool = False
    """If so, SIGTERM and Ctrl-C are held until the work calls `stop_on_signals`."""


class StopPipe(NamedTuple):
    """A pipe through which a worker or the launcher ends the job, so that nobody is restarted.

    Workers only look whether it is empty. The launcher reads it after they have exited.
    """

    reader: Connection
    writer: Connection

    def stop(self, error: Exception | None = None) -> None:
        self.writer.send(error)

    def is_stopping(self, wait_s: float = 0) -> bool:
        return self.reader.poll(wait_s)

    def raise_first_error(self) -> None:
        while self.reader.poll():
            if error := self.reader.recv():
                raise error


def cause_of(rank: int, status: int) -> str:
    if status < 0:
        return f"Worker {rank} was killed by signal {-status}."
    return _CAUSES.get(status, f"Worker {rank} exited with status {status}.")


def run_worker(rank: int, job: WorkerJob, folder: Path, restarts: int, pipe: StopPipe) -> None:
    # The variables that torchrun would set, so that a worker joins its group in one way.
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(job.workers))
    os.environ.update(LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(job.workers))
    threading.Thread(target=_watch_launcher, args=(job, folder, pipe), daemon=True).start()
    if pipe.is_stopping():
        return
    try:
        _work(job, folder / f"store-{restarts}")
    except WorkerLost as error:
        time.sleep(_HEAD_START_S)
        if pipe.is_stopping():
            pipe.stop(WorkerLost(f"{error} The next start recovers as after a crash."))
        os._exit(_LOST_TOUCH)
    except (EddywatchError, OSError) as error:
        if restarts and isinstance(error, ClusterLost):
            os._exit(_NO_CLUSTER)
        pipe.stop(error)
        os._exit(_FAILED)
    except Exception:
        traceback.print_exc()
        pipe.stop(EddywatchError(f"Worker {rank} crashed."))
        os._exit(_FAILED)
    if job.is_service and not pipe.is_stopping(_HEAD_START_S):
        os._exit(_STOPPED)


def _work(job: WorkerJob, store: Path) -> None:
    tune_process()
    from eddywatch.consumers.workers.joining import joined_on_this_machine

    if not job.is_service:
        admit_signals()
    with joined_on_this_machine(store, job.device, job.timeout_us) as comm:
        job.work(comm)


def _watch_launcher(job: WorkerJob, folder: Path, pipe: StopPipe) -> None:
    """Stops a service cleanly when the job ends, and exits at once if the launcher dies."""
    launcher = multiprocessing.parent_process()
    assert launcher
    if job.is_service and launcher.sentinel not in wait([launcher.sentinel, pipe.reader]):
        os.kill(os.getpid(), signal.SIGTERM)
    launcher.join()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(_FAILED)
