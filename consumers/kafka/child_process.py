"""`python child_process.py FOLDER COMMAND...` runs the command while standard input is open.

The parent holds the other end of that pipe, and the system closes it however the parent ends,
kill -9 included. The command is then killed and its folder removed.
"""

import os
import shutil
import subprocess
import sys
import threading


def main(folder: str, *command: str) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    released = threading.Event()

    def watch_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        released.set()
        child.kill()

    threading.Thread(target=watch_parent, daemon=True).start()
    status = child.wait()
    if released.is_set():
        shutil.rmtree(folder, ignore_errors=True)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
