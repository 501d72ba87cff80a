"""A temporary folder that does not outlive its process."""

import subprocess
import sys
import weakref
from pathlib import Path
from tempfile import TemporaryDirectory

# The read returns when the pipe's other end closes, as it does however a process ends.
_SWEEP = "import sys; sys.stdin.read(); import shutil; shutil.rmtree(sys.argv[1], True)"


class ScratchFolder(TemporaryDirectory[str]):
    """A `TemporaryDirectory` that also goes after kill -9, a crash or the out-of-memory killer.

    A small process, out of reach of the terminal's signals, waits for this one to end.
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
