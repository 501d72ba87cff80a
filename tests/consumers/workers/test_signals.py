import subprocess
import sys

PROGRAM = """
import signal, threading
from eddywatch.consumers.workers.signals import stop_on_signals, wait_for

stop = stop_on_signals()
threading.Timer(0.3, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
wait_for(stop)
print("stopped")
"""


def test_a_signal_that_reaches_another_thread_ends_the_wait():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, timeout=60)
    assert ended.stdout == b"stopped\n"
