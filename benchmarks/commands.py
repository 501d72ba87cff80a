"""The `eddywatch` command as a user starts it, with its time and its peak memory."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryFile
from typing import NamedTuple

_EDDYWATCH = [sys.executable, "-c", "from eddywatch.consumers.cli import main; main()"]


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    """Of the largest of its processes."""


def run(*arguments: object, **environment: str) -> Cost:
    command = [*_EDDYWATCH, *map(str, arguments)]
    with TemporaryFile("w+") as said:
        start_s = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=said, env=os.environ | environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start_s, status
        if status:
            said.seek(0)
            raise RuntimeError(f"eddywatch {arguments[0]} failed:\n{said.read()[-3000:]}")
    return Cost(seconds, usage.ru_maxrss / 2**10)
