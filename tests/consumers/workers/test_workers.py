"""`run --workers N`, through the real command and the real broker."""

import os
import re
import signal
import socket
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from benchmarks.service_process import free_ports
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from tests.consumers.rig import until
from tests.consumers.workers.launched import SCRIPTS, is_alive, launched
from tests.consumers.workers.story import Story


@pytest.fixture
def run(tmp_path):
    def run(workers, *flags, **options):
        command = [SCRIPTS / "eddywatch", "run", f"--workers={workers}", *flags]
        return launched(command, tmp_path, workers, TMPDIR=folder, **options)

    with TemporaryDirectory() as folder:  # pytest's are too long for the path of a socket
        run.temporary_folder = folder
        yield run


def restarts(group):
    return re.findall(r"WARNING (.*) Restarting all \d workers\.", group.log())


def whole(window):
    """With a currency, an attribute and an entity."""
    keys = (paid := window.transactions)["src_key"].tolist()
    columns = {"currency": ["EUR" if key % 4 else "CHF" for key in keys]}
    columns |= {"attribute.channel": [["web", "shop", None][key % 3] for key in keys]}
    columns |= {"entity.device": [f"d{key % 200}" for key in keys]}
    return replace(window, transactions=paid.with_columns(**columns))


def test_a_group_starts_cold_and_outlives_kills_and_a_hang(rig, run, village, tmp_path):
    (rates := tmp_path / "rates.csv").write_text("currency,rate\nEUR,1\nCHF,1.05")
    (rules := tmp_path / "rules.toml").write_text(
        "[[rule]]\nname = 'web'\nwhen = \"channel = 'web' and amount > 2000\"\n"
        "[[watch]]\ndevice = 'd7'\nreason = 'stolen'"
    )
    options = {"attributes": "channel", "entities": "device", "rules": rules, "rates": rates}
    days = [*map(whole, village[0][:30])]
    story = Story(rig, days, partitions=2, detectors="patterns,dominant", **options)
    with run(3, *story.flags(worker_timeout="20s", checkpoint_interval="3s")) as group:
        group.until_logged("Waiting for the topic")
        assert group.statuses("/healthz") == {200}
        assert group.statuses("/ready") == {503}

        story.send(22)
        group.until_caught_up(story)
        group.until(lambda: sum(group.values("records_total", outcome="scored")) == story.scored)
        assert [*map(bool, group.values("stage_seconds_count", stage="graph"))] == [0, 1, 1]
        group.until(lambda: all(group.values("exchanged_bytes_total")))
        group.until(lambda: not any(group.values("backlog")))
        group.until(lambda: sum(group.values("alerts_total")) == len(rig.alerts()))
        for name, total in {
            "read_records_total": story.scored + story.waiting + len(story.junk),
            "rejects_total": len(story.junk),
            "labels_total": len(story.labels),
            "score_count": story.scored,
            "windows_total": 21,
            "late_records_total": 0,
        }.items():
            assert sum(group.values(name)) == total, name

        assert {address.ip for address in group.listening()} == {"127.0.0.1"}
        for path in filter(Path.is_file, Path(run.temporary_folder).rglob("*")):
            assert rig.name.encode() not in path.read_bytes(), "settings may hold secrets"

        [reader] = group.worker(0).children()
        reader.kill()  # this is as if the cluster were lost
        group.until(lambda: sum(group.values("reconnects_total")))
        group.until_logged("Reading test", 2)
        assert not restarts(group)

        blows = [(1, signal.SIGKILL), (0, signal.SIGKILL), (2, signal.SIGSTOP), (1, signal.SIGTERM)]
        for count, (rank, blow) in enumerate(blows, 1):
            victim = group.worker(rank)
            story.send(2)
            victim.send_signal(blow)
            group.until_logged("Restarting", count)
            assert not is_alive(victim)
            group.until(lambda: group.statuses("/ready") == {200})
        group.until_caught_up(story)

        family = group.family()
        group.process.terminate()
        assert group.status() == 0
        until(lambda: not any(map(is_alive, family)))
    follower, leader, hung, stopped = restarts(group)
    assert follower == "Worker 1 was killed by signal 9."
    assert leader == "Worker 0 was killed by signal 9."
    assert hung == "A worker did not answer within --worker-timeout."
    assert stopped == "A worker was told to stop, and the others stopped with it."
    assert group.log().endswith("Stopped, with everything read committed\n")
    assert "Traceback" not in group.log()
    story.assert_nothing_is_lost_or_repeated()
    assert {"rule", "watch_list"} < {each["reasons"][0]["code"] for each in rig.alerts()}
    assert all(each["transaction"]["entities"] for each in rig.alerts())


def test_the_number_of_workers_changes_between_starts(rig, run, village, labelled_model, tmp_path):
    labelled_model.save(model := tmp_path / "model")
    options = {"model": model, "detectors": "dyngcn,patterns", "prime": tmp_path / "earlier.jsonl"}
    story = Story(rig, village[0][30:44], 3, earlier=village[0][27:30], **options)
    with run(3, *story.flags(checkpoint_interval="0s")) as three:
        for _ in range(2):
            before = {*parts_of_whole_checkpoints(tmp_path)}
            story.send(3)
            three.until_caught_up(story)
            three.until(lambda old=before: {*parts_of_whole_checkpoints(tmp_path)} - old)
        family = three.family()
        three.process.kill()
        until(lambda: not any(map(is_alive, family)))

    (lost := max(parts_of_whole_checkpoints(tmp_path))).unlink()
    story.send(3)
    with run(1, *story.flags()) as one:
        one.until_caught_up(story)
        assert f"Passing over checkpoint {lost}" in one.log()
        assert re.search(r"Resuming from a checkpoint, with [1-9]\d* commits", one.log())

    story.send(3)
    with run(2, *story.flags()) as two:
        two.until_caught_up(story)
        os.killpg(two.process.pid, signal.SIGINT)  # as Ctrl-C does
        assert two.status() == 0
    assert "Traceback" not in two.log()
    story.assert_nothing_is_lost_or_repeated()

    scored_before = story.scored
    story.send(2)
    with run(3, *story.flags(seed=1), "--allow-reset") as three:
        three.until_caught_up(story)
        kept_and_new = story.scored - scored_before
        three.until(lambda: sum(three.values("records_total", outcome="scored")) == kept_and_new)


def parts_of_whole_checkpoints(folder):
    leaders = folder.glob("state/*/*.checkpoint")
    parts = ([*path.parent.glob(f"{path.stem}.*.part")] for path in leaders)
    return [part for each in parts if len(each) == 2 for part in each]


def test_a_late_model_scores_what_a_group_held_in_its_cold_start(
    rig, run, village, plain_model, tmp_path
):
    plain_model.save(model := tmp_path / "model")
    story = Story(rig, village[0][30:42], partitions=2, model=model, detectors="patterns")
    story.send(6)
    with run(2, *story.flags(model=None)) as cold:
        cold.until(lambda: all(cold.values("ready")) and story.is_committed())
        cold.until(lambda: sum(cold.values("waiting_records", place="warm_up")) == story.scored)
        cold.process.terminate()
        assert cold.status() == 0

    story.send(6)
    at_once = story.flags(max_waiting=story.scored)  # a low limit shortens the look-ahead
    with run(2, *at_once, EDDYWATCH_READ_AHEAD="false") as group:
        group.until_caught_up(story)
        group.until(lambda: group.values("affected_accounts_count") == [11, 0])
        group.until(lambda: sum(group.values("records_total", outcome="scored")) == story.scored)
    story.assert_nothing_is_lost_or_repeated()


def test_one_workers_port_in_use_ends_all_with_one_message(rig, run):
    port, flags = free_ports(2), [f"--bootstrap-servers={rig.broker}", "--window=1d"]
    with (
        socket.create_server(("127.0.0.1", port + 1)),
        run(2, *flags, f"--state-dir={rig.options['state_dir']}", port=port) as group,
    ):
        assert group.status() == 1
    [message] = [line for line in group.log().splitlines() if " INFO " not in line]
    assert message.startswith(f"eddywatch: Cannot serve metrics on 127.0.0.1:{port + 1}")


def test_a_timeout_that_healthy_workers_would_trip_is_refused():
    with pytest.raises(EddywatchError, match="--worker-timeout: expected at least 10s"):
        Settings.gather({"worker_timeout": "3s"}, {})


def test_a_group_with_a_bad_setting_leaves_the_healthy_group_alone(rig, run, village):
    story = Story(rig, village[0][:26], partitions=2, detectors="patterns")
    story.send(22)
    with run(2, *story.flags(checkpoint_interval="1s")) as healthy:
        healthy.until_caught_up(story)
        for changes, cause in [
            ({"seed": 5}, "--seed was 0 and is now 5"),
            ({"shadow_model": "absent"}, "Cannot read a model"),
        ]:
            with run(2, *story.flags(**changes)) as mistyped:
                assert mistyped.status() == 1
                assert cause in mistyped.log()
        story.send(2)
        healthy.until_caught_up(story)
        with run(3, *story.flags()) as successor:
            assert healthy.status() == 1
            assert "Another instance has taken over" in healthy.log()
            story.send(2)
            successor.until_caught_up(story)
    assert not restarts(healthy)
    story.assert_nothing_is_lost_or_repeated()
