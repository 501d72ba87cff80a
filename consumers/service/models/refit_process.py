"""One refit, in a child process.

It ends when its standard input closes, and so when its parent does, however that ends.
"""

import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import TYPE_CHECKING, NoReturn

from eddywatch.consumers.storage.folder import remove_abandoned
from eddywatch.stream.errors import EddywatchError

if TYPE_CHECKING:
    from eddywatch.consumers.engine.refitting import RefitJob

MOST_MEMORY_SHARE = 0.9
_WATCH_EVERY_S = 0.1
_LEAST_PRIORITY = 19  # as `nice` counts
_CGROUPS = Path("/sys/fs/cgroup")
_JOB_FILE, _ERROR_FILE = "job.pickle", "error.txt"


class RefitProcess:
    """A child process that runs one `RefitJob`, on the CPU.

    Args:
        threads: The service's own number, if it waits for the refit. The order of sums follows from
            that, so the model is then `replay`'s to the last bit. Otherwise the process has one
            thread, and gives way to everything else.
    """

    def __init__(self, job: "RefitJob", threads: int | None = None) -> None:
        prefix = f"eddywatch-refit-{os.getuid()}-"
        with suppress(PermissionError):  # a container that is killed leaves its records behind
            remove_abandoned(Path(gettempdir()).glob(f"{prefix}*"))
        self._folder = TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
        folder = self._folder.name
        with Path(folder, _JOB_FILE).open("wb") as file:
            pickle.dump(job, file)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(0 if threads else _LEAST_PRIORITY), folder],
            stdin=subprocess.PIPE,
            env=os.environ | {"TMPDIR": folder, "OMP_NUM_THREADS": str(threads or 1)},
            process_group=0,  # not a session, to which Linux may give its own share of the CPU
        )
        assert self.process.stdin
        self._stdin = self.process.stdin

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
        self._stdin.close()
        self._folder.cleanup()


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


def _refit(folder: Path) -> None:
    import torch  # only once the priority is set, since it takes seconds

    job: RefitJob = pickle.loads((folder / _JOB_FILE).read_bytes())
    replace(job, recipe=replace(job.recipe, device=torch.device("cpu"))).run().save(folder)


def _work(folder: Path, niceness: int) -> NoReturn:
    os.nice(niceness)
    with suppress(OSError):  # if memory runs out, Linux should end this and not the service
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_watch, args=[folder], daemon=True).start()
    try:
        _refit(folder)
    except (EddywatchError, OSError) as error:
        _fail(folder, str(error))
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals both; the parent ends this
    _work(Path(sys.argv[2]), int(sys.argv[1]))
