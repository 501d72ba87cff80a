"""The `eddywatch` command as a user starts it."""

import os
import subprocess
import sys
import time

_EDDYWATCH = [sys.executable, "-c", "from eddywatch.consumers.cli import main; main()"]


def run(*arguments: object, **environment: str) -> float:
    """Gives its seconds, from start to exit."""
    command, start_s = [*_EDDYWATCH, *map(str, arguments)], time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise RuntimeError(f"eddywatch {arguments[0]} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - start_s
