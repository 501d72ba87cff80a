"""A broker of these tests' own, which they freeze, kill and start again."""

import subprocess
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from eddywatch.consumers.kafka import client, connecting, consumer, delivery, read_only_client
from eddywatch.consumers.kafka.broker import local_broker
from eddywatch.consumers.kafka.client import KafkaClient
from tests.consumers.rig import undisturbed

QUICK_TO_RETURN = {"broker.heartbeat.interval.ms": "500", "broker.session.timeout.ms": "3000"}


class Machine:
    """The broker's Java process, under the child process that ends it with the tests."""

    def __init__(self, stack):
        self._stack, before = stack, psutil.Process().children()
        self.address = stack.enter_context(local_broker(more=QUICK_TO_RETURN))
        [self._wrapper] = [each for each in psutil.Process().children() if each not in before]

    @contextmanager
    def frozen(self):
        [java] = self._wrapper.children()
        java.suspend()
        try:
            yield
        finally:
            java.resume()

    @contextmanager
    def killed(self):
        command, folder, [java] = (
            self._wrapper.cmdline(),
            self._wrapper.cwd(),
            self._wrapper.children(),
        )
        java.kill()
        java.wait()
        yield
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        again = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, **quiet)
        self._wrapper = psutil.Process(self._stack.enter_context(again).pid)


@pytest.fixture(scope="module")
def machine():
    with ExitStack() as stack:
        yield Machine(stack)


@pytest.fixture
def broker(broker, machine, monkeypatch, short_look_ahead):
    """Asks for the shared one, so as to be skipped where no broker can be had."""
    monkeypatch.setattr(connecting, "CONNECT_TIMEOUT_S", 1)
    for module in client, connecting, delivery, read_only_client:
        monkeypatch.setattr(module, "CALL_TIMEOUT_S", 2)
    monkeypatch.setattr(read_only_client, "CALL_TIMEOUT_MS", 2000)
    monkeypatch.setattr(consumer, "MAX_POLL_RECORDS", 15)
    return machine.address


def struck_in_a_commit(outage, stack):
    """A log on which the outage begins when the second lot of alerts is sent, not yet committed."""
    commits = []

    class Struck(KafkaClient):
        def commit(self, messages, offsets):
            def strike():
                stack.enter_context(outage())
                finish()

            if any(each.topic.endswith(".alerts") for each in messages):
                commits.append(messages)
                if len(commits) == 2:
                    finish, self._producer.commit_transaction = (
                        self._producer.commit_transaction,
                        strike,
                    )
            return super().commit(messages, offsets)

    return Struck


@pytest.mark.parametrize("outage", ["frozen", "killed"])
def test_an_outage_in_the_middle_of_a_commit_is_waited_out(rig, machine, outage):
    rig.create(partitions=2)
    rig.send([*range(50), b"bad", *range(50, 100)], partitions=(0, 1))
    with (
        ExitStack() as stack,
        rig.running(client=struck_in_a_commit(getattr(machine, outage), stack)) as service,
    ):
        service.until(lambda: service.value("reconnects_total") >= 2)
        assert not service.metrics.health.ready
        stack.close()
        service.until_scored(100)
    assert rig.alert_ids() == undisturbed(range(100))
    assert service.value("alerts_total") == len(rig.alerts())
    assert [each["value"] for each in rig.rejects()] == ["bad"]


def test_a_stop_does_not_wait_for_a_frozen_broker_to_thaw(rig, machine):
    rig.create()
    rig.send(range(40))
    with rig.running() as service:
        service.until_scored(40)
        with machine.frozen():
            time.sleep(0.2)
            service.stop.set()
            service.outcome.result(timeout=25)
    rig.send(range(40, 60))
    rig.run_until_scored(20)
    assert rig.alert_ids() == undisturbed(range(60))
