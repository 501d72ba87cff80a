import os
import re
import signal
import subprocess
import sys
from urllib.request import urlopen

import psutil
import pytest

DEMO = [sys.executable, "-c", "from eddywatch.consumers.cli import main; main()", "demo"]


def watch(environment):
    """Runs the demo until it shows the alert on its ring, reads its metrics, and presses Ctrl-C."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(DEMO, env=os.environ | environment, **options) as demo:
        try:
            output = ""
            while not re.search(
                r"hop 4 .*\n(.*\n)*.* cycle .* at risk .* planted .* ms after publ", output
            ):
                output += (line := demo.stdout.readline())
                assert line, output
            with urlopen(re.search(r"http://127.0.0.1:\d+/metrics", output)[0]) as response:
                metrics = response.read().decode()
            children = psutil.Process(demo.pid).children(recursive=True)
            demo.send_signal(signal.SIGINT)
            output += demo.communicate(timeout=60)[0]
        finally:
            demo.kill()
    assert (demo.returncode, output.splitlines()[-1]) == (0, "Stopped."), output
    assert not psutil.wait_procs(children, timeout=10)[1]
    assert re.search(r"^eddywatch_alerts_total [1-9]", metrics, re.MULTILINE)
    return output


@pytest.mark.usefixtures("broker")
def test_the_demo_shows_alerts_from_a_broker_of_its_own():
    assert "Kafka is ready on 127.0.0.1" in watch({"EDDYWATCH_BOOTSTRAP_SERVERS": "127.0.0.1:1"})


def test_without_java_it_says_so_and_runs_the_same_engine():
    first_line = watch({"PATH": "", "JAVA_HOME": ""}).splitlines()[0]
    assert "needs Java" in first_line
    assert "without a broker" in first_line
