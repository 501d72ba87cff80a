"""A temporary folder that does not outlive its process."""

import subprocess
import sys
import weakref
from pathlib import Path
from tempfile import TemporaryDirectory

# The read returns when the pipe's other end closes, as it does however a process ends.
_SWEEP = "import sys; sys.stdin.read(); import shutil; shutil.rmtree(sys.argv[1], True)"


class ScratchFolder(TemporaryDirectory[str]):
    """A `TemporaryDirectory` that is removed even after kill -9 or a crash.

    A small helper process waits for this one to end, and then removes the folder. It runs in a
    session of its own, so the terminal's signals do not reach it.
    """

    def __init__(self, prefix: str, dir: Path | None = None) -> None:
        super().__init__(prefix=prefix, dir=dir)
        command = [sys.executable, "-I", "-S", "-c", _SWEEP, self.name]
        sweeper = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        self._dismiss_sweeper = weakref.finalize(self, _end, sweeper)

    def cleanup(self) -> None:
        super().cleanup()
        self._dismiss_sweeper()


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()
