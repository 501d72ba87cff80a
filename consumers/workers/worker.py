"""One life of a worker that `--workers` has started.

The agent restarts all of them after any failure, and forgets what the others returned. So whatever
must end the job goes into a pipe that outlasts them: an error that no restart cures, or None for a
stop. Workers only look whether it is empty, and the launcher reads it last.
"""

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
from typing import TYPE_CHECKING

from eddywatch.consumers.kafka.interface import ClusterLost
from eddywatch.consumers.tuning import tune_process
from eddywatch.consumers.workers.signals import admit_signals
from eddywatch.stream.errors import EddywatchError, WorkerLost

if TYPE_CHECKING:
    from eddywatch.stream.group import Group

_FAILED, _LOST_TOUCH, _STOPPED, _NO_CLUSTER = 1, 3, 4, 5
_CAUSES = {
    _LOST_TOUCH: "A worker did not answer within --worker-timeout.",
    _STOPPED: "A worker was told to stop, and the others stopped with it.",
    _NO_CLUSTER: "Kafka does not answer.",
}


@dataclass(frozen=True)
class WorkerJob:
    work: Callable[["Group"], None]
    """What each worker runs. It must pickle."""
    workers: int
    device: str
    timeout_us: int
    is_service: bool = False
    """If so, SIGTERM and Ctrl-C are held until the work calls `stop_on_signals`."""


def cause_of(rank: int, status: int) -> str:
    if status < 0:
        return f"Worker {rank} was killed by signal {-status}."
    return _CAUSES.get(status, f"Worker {rank} exited with status {status}.")


def live(job: WorkerJob, folder: Path, ending: Connection, end: Connection) -> None:
    threading.Thread(target=_watch, args=(job, folder, ending), daemon=True).start()
    if ending.poll():
        return
    life = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    try:
        _work(job, folder / f"store-{life}")
    except WorkerLost as error:
        time.sleep(0.5)  # so that the agent first hears from the worker that is the cause
        if ending.poll():
            end.send(WorkerLost(f"{error} The next start recovers as after a crash."))
        os._exit(_LOST_TOUCH)
    except (EddywatchError, OSError) as error:
        if life and isinstance(error, ClusterLost):
            os._exit(_NO_CLUSTER)
        end.send(error)
        os._exit(_FAILED)
    except Exception:
        traceback.print_exc()
        end.send(EddywatchError(f"Worker {os.environ['RANK']} crashed."))
        os._exit(_FAILED)
    if job.is_service and not ending.poll(0.5):  # Ctrl-C reaches the launcher no sooner than us
        os._exit(_STOPPED)


def _work(job: WorkerJob, store: Path) -> None:
    tune_process()
    from eddywatch.consumers.workers.joining import joined_on_this_machine

    if not job.is_service:
        admit_signals()
    with joined_on_this_machine(store, job.device, job.timeout_us) as group:
        job.work(group)


def _watch(job: WorkerJob, folder: Path, ending: Connection) -> None:
    launcher = multiprocessing.parent_process()
    assert launcher
    if job.is_service and launcher.sentinel not in wait([launcher.sentinel, ending]):
        os.kill(os.getpid(), signal.SIGTERM)
    launcher.join()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(_FAILED)
