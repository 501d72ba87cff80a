import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from eddywatch.stream.io.scratch import ScratchFolder

HOLD = """
import pathlib, sys
from eddywatch.stream.io.scratch import ScratchFolder
with ScratchFolder("held-", sys.argv[1]) as folder:
    pathlib.Path(folder, "transactions").write_text("A,B")
    print(flush=True)
    input()
"""


def test_it_is_private_and_leaves_neither_folder_nor_process(tmp_path):
    before = set(psutil.Process().children())
    with ScratchFolder("held-", tmp_path) as folder:
        assert Path(folder).stat().st_mode & 0o777 == 0o700
    assert not list(tmp_path.iterdir())
    assert set(psutil.Process().children()) <= before


def test_it_goes_when_its_process_group_is_killed(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], process_group=0, **pipes) as held:
        held.stdout.readline()
        assert list(tmp_path.glob("held-*/transactions"))
        os.killpg(held.pid, signal.SIGKILL)
        held.stdout.read()  # until the sweeper has ended too
    assert not list(tmp_path.iterdir())
