"""Plain torchrun on two hosts, with the command that docs/scaling.md gives."""

import os
from contextlib import ExitStack

import pytest

from tests.consumers.workers.hosts import NoNamespaces, two_hosts
from tests.consumers.workers.launched import SCRIPTS, launched
from tests.consumers.workers.story import Story


@pytest.fixture
def hosts(broker):
    with ExitStack() as stack:
        try:
            yield stack.enter_context(two_hosts(broker))
        except NoNamespaces as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture
def torchrun(hosts, tmp_path):
    def torchrun(host, flags):
        command = [
            *(*host.prefix, SCRIPTS / "torchrun", "--nnodes=2", "--max-restarts=10"),
            *(f"--master-addr={hosts[0].address}", "--master-port=29400"),
            f"--node-rank={hosts.index(host)}",
            *("--no-python", SCRIPTS / "eddywatch", "run", *flags),
        ]
        return launched(command, tmp_path, 1, new_socket=host.socket, TMPDIR=str(tmp_path))

    return torchrun


def test_two_hosts_outlive_a_cut_link_and_a_stop_and_yield_to_a_successor(
    rig, hosts, torchrun, village, plain_model, tmp_path
):
    plain_model.save(model := tmp_path / "model")
    quick = {"detectors": "patterns,dominant", "worker_timeout": "10s"}
    story = Story(rig, village[0][30:42], partitions=2, model=model, **quick)
    story.send(4)
    with torchrun(hosts[0], story.flags()) as first:
        with torchrun(hosts[1], story.flags()) as second:
            first.until_caught_up(story)
            second.until(lambda: second.values("stage_seconds_count", stage="graph") > [0])

            with hosts[1].cut_off():
                story.send(4)
                first.until_logged("lost touch")
                second.until_logged("lost touch")
            first.until_caught_up(story)

            second.process.terminate()
            second.status()
            first.until_logged("Another worker was told to stop")
            assert "Stopped, with everything read committed" in first.log()

        story.send(4)
        with torchrun(hosts[1], story.flags()) as second:
            first.until_caught_up(story)
            with rig.in_charge():
                assert first.status() == second.status() == 0
            assert "Another instance has taken over" in first.log()
            assert "Another instance has taken over" in second.log()
    story.assert_nothing_is_lost_or_repeated()


def test_a_group_outlives_the_loss_of_the_host_that_holds_the_rendezvous(
    rig, hosts, torchrun, village, plain_model, tmp_path
):
    plain_model.save(model := tmp_path / "model")
    quick = {"detectors": "patterns", "worker_timeout": "10s"}
    story = Story(rig, village[0][30:38], partitions=2, model=model, **quick)
    story.send(4)
    with torchrun(hosts[1], story.flags()) as second:
        with torchrun(hosts[0], story.flags()) as first:
            first.until_caught_up(story)
        assert second.status() == 1  # so that systemd or Kubernetes starts it again

    story.send(4)
    with torchrun(hosts[1], story.flags()), torchrun(hosts[0], story.flags()) as first:
        first.until_caught_up(story)
    story.assert_nothing_is_lost_or_repeated()
