"""One refit, in a child process that gives way to everything else.

The job, secrets and all, goes over its standard input. It ends when that closes, and so when its
parent does, however that ends.
"""

import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import TYPE_CHECKING, NoReturn

from eddywatch.consumers.kafka.interface import Offsets
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.storage.folder import remove_abandoned
from eddywatch.stream.errors import EddywatchError

if TYPE_CHECKING:
    from eddywatch.models.model import Model

MOST_MEMORY_SHARE = 0.9
_WATCH_EVERY_S = 0.1
_CGROUPS = Path("/sys/fs/cgroup")
_ERROR_FILE = "error.txt"


@dataclass(frozen=True)
class RefitJob:
    """The records and settings for a refit. The records end where the service was, so no window
    is scored by a model that knows later ones."""

    settings: Settings
    window_us: int
    offsets: Offsets
    last_window: int


class RefitProcess:
    """A child process that runs one `RefitJob`."""

    def __init__(self, job: RefitJob) -> None:
        prefix = f"eddywatch-refit-{os.getuid()}-"
        with suppress(PermissionError):  # a container that is killed leaves its records behind
            remove_abandoned(Path(gettempdir()).glob(f"{prefix}*"))
        self._folder = TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._folder.name],
            stdin=subprocess.PIPE,
            env=os.environ | {"TMPDIR": self._folder.name, "OMP_NUM_THREADS": "1"},
            process_group=0,  # not a session, to which Linux may give its own share of the CPU
        )
        assert self.process.stdin
        self._stdin = self.process.stdin
        with suppress(BrokenPipeError):  # `result` finds that out
            self._stdin.write(pickle.dumps(job))
            self._stdin.flush()

    def result(self) -> Path | None:
        """The model's folder, or None while it is still at work."""
        status, folder = self.process.poll(), Path(self._folder.name)
        if not status:
            return None if status is None else folder
        if (folder / _ERROR_FILE).exists() and (cause := (folder / _ERROR_FILE).read_text()):
            raise EddywatchError(cause)
        how = f"signal {-status}" if status < 0 else f"status {status}"
        raise EddywatchError(f"Its process ended with {how}.")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        with suppress(BrokenPipeError):
            self._stdin.close()
        self._folder.cleanup()


def refit(job: RefitJob) -> "Model":
    """Without labels: those that a service gets are mostly on its own alerts, or still to come."""
    from eddywatch.consumers.engine.refitting import MOST_TRANSACTIONS
    from eddywatch.consumers.engine.setup import recipe_of
    from eddywatch.consumers.engine.warm_up import ENOUGH_TRANSACTIONS
    from eddywatch.consumers.kafka.topic_history import TopicHistory
    from eddywatch.models.training.fitting import train
    from eddywatch.models.training.plan import Plan
    from eddywatch.stream.transactions import Window

    start = job.settings.start_from.replace("latest", "earliest")
    changes = {"ignore_labels": True, "device": "cpu", "start_from": start}
    settings = job.settings.model_copy(update=changes)
    with TopicHistory(settings, ends=job.offsets, most=MOST_TRANSACTIONS) as history:
        whole = range(history.whole_from_us // job.window_us + 1, job.last_window + 1)
        sizes = {w.index: len(w.transactions) for w in history.windows(job.window_us)}
        chosen = {index for index in sizes if index in whole}
        if (count := sum(sizes[index] for index in chosen)) < ENOUGH_TRANSACTIONS:
            raise EddywatchError(
                f"{settings.transactions_topic} gave {count:,} transactions in {len(chosen)} whole"
                " windows, which is less than a warm-up takes. Check the topic's retention."
            )

        def windows() -> Iterator[Window]:
            return (each for each in history.windows(job.window_us) if each.index in chosen)

        recipe = recipe_of(settings, job.window_us)
        return train(windows, recipe, Plan.of(windows, use_labels=False))


def is_short_of_memory(cgroup: Path) -> bool:
    """Whether what cannot be reclaimed is near the limit, if there is one (cgroup v2)."""
    try:
        limit = int((cgroup / "memory.max").read_text())
        used = dict(map(str.split, (cgroup / "memory.stat").read_text().splitlines()))
        return int(used["anon"]) + int(used["shmem"]) > MOST_MEMORY_SHARE * limit
    except (OSError, ValueError, KeyError):
        return False


def _own_cgroup() -> Path:
    with suppress(OSError):
        path = Path("/proc/self/cgroup").read_text().partition("0::/")[2].partition("\n")[0]
        return _CGROUPS / path
    return _CGROUPS


def _watch(folder: Path) -> NoReturn:
    """At a container's limit Kubernetes kills all its processes, so this gives up before that."""
    cgroup = _own_cgroup()
    while not select.select([sys.stdin], [], [], _WATCH_EVERY_S)[0]:
        with suppress(OSError):
            os.utime(folder)  # so that it does not look abandoned
        if is_short_of_memory(cgroup):
            _fail(folder, "Memory is near its limit. Raise that, or set --refit-every 0s.")
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _fail(folder: Path, cause: str) -> NoReturn:
    with suppress(OSError):
        (folder / _ERROR_FILE).write_text(cause)
    os._exit(1)


def _work(folder: Path) -> NoReturn:
    job = pickle.load(sys.stdin.buffer)
    os.nice(19)
    with suppress(OSError):  # if memory runs out, Linux should end this and not the service
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_watch, args=[folder], daemon=True).start()
    try:
        refit(job).save(folder)
    except (EddywatchError, OSError) as error:
        _fail(folder, str(error))
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals both; the parent ends this
    _work(Path(sys.argv[1]))
