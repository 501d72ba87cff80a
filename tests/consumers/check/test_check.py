"""`eddywatch check`: the command against a real broker, and its reading of records."""

import shutil
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import orjson
import pytest
from click.testing import CliRunner

from eddywatch.consumers.check.checklist import check
from eddywatch.consumers.check.records import check_transactions
from eddywatch.consumers.cli import eddywatch
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import flag

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)


def command(rig, *flags):
    given = [f"{flag(name)}={value}" for name, value in rig.options.items()]
    return CliRunner().invoke(eddywatch, ["check", *given, "--metrics-port=0", *flags])


def problems(findings):
    return {
        each.subject: f"{each.verdict}: {each.text} {' '.join(each.details)}"
        for each in findings
        if each.verdict != "ok"
    }


def read(records, **settings):
    values = [each if isinstance(each, bytes) else orjson.dumps(each) for each in records]
    now_s = int(NOW.timestamp())
    sample = [
        (f"in:0:{offset}", SimpleNamespace(value=value, timestamp=now_s * 1000))
        for offset, value in enumerate(values)
    ]
    return problems(check_transactions(Settings(**settings), sample, now_s * 10**6))


def paid(**changes):
    return {"src": "A", "dst": "B", "amount": 5, "ts": NOW} | changes


def test_the_flags_that_it_suggests_pass_and_nothing_is_changed(rig):
    rig.create(partitions=2)
    payment = {"payer": {"iban": "\x1b[2J[red]A"}, "payee": {"iban": "B"}, "\x1b]0;": 1}
    rig.send([orjson.dumps(payment | {"createdAt": time.time(), "value": 5})] * 9, (0, 1))
    before = set(rig.admin.list_topics())

    refused = command(rig, "--window=1m")
    assert isinstance(refused.exception, EddywatchError)
    suggested = "--src payer.iban --dst payee.iban --ts createdAt --amount value"
    assert f"try {suggested}\n" in refused.output
    passed = command(rig, "--window=1m", *suggested.split())
    assert passed.exit_code == 0, passed.output
    assert "9 of the latest 9 can be used" in passed.output
    assert r"src '\x1b[2J[red]A', dst 'B'" in passed.output
    assert "\x1b" not in refused.output + passed.output

    assert set(rig.admin.list_topics()) == before
    assert not rig.options["state_dir"].exists()


def test_every_problem_is_told_in_one_go(rig, tmp_path):
    (file := tmp_path / "file").write_text("[[allow]]\naccount = 'A'")
    wrong = {"allow_list": file, "state_dir": file, "prime": tmp_path / "absent.csv"}
    wrong["model"] = tmp_path / "absent"
    found = problems(check(rig.settings(window=None, metrics_port=0, **wrong)))
    assert found.keys() == {"model", "allow-list", "prime", f"topic {rig.topic}", "state folder"}
    assert all(text.startswith("fail") for text in found.values())


def test_a_lost_state_folder_is_a_warning_with_the_commits_to_replay(rig):
    rig.create()
    rig.send(range(40))
    rig.run_until_scored(40)
    shutil.rmtree(rig.options["state_dir"])
    commits = len(rig.read("journal")) - 1
    found = problems(check(rig.settings(metrics_port=0)))["start"]
    assert found.startswith(f"warn: No checkpoint is usable, so it would replay all {commits} ")


def test_after_a_stop_for_a_mistyped_field_the_right_settings_pass(rig):
    rig.create()
    rig.send(range(40))
    with pytest.raises(EddywatchError, match="reads the same records again"):
        rig.run_until_scored(40, id="Id_")
    found = {each.subject: each for each in check(rig.settings(metrics_port=0))}["start"]
    assert (found.verdict, found.text) == ("ok", "It would start with an empty graph.")


def test_a_model_for_another_window_fails(rig, plain_model, tmp_path):
    plain_model.save(tmp_path / "model")
    assert "windows of 1d" in problems(check(rig.settings(model=tmp_path / "model")))["model"]


@pytest.mark.parametrize(
    ("configs", "expected"),
    [({"retention.ms": "600000"}, "for 10m"), ({"cleanup.policy": "compact"}, "is compacted")],
)
def test_retention_that_endangers_recovery_is_a_warning(rig, configs, expected):
    rig.admin.create_topics({rig.topic: {"configs": configs}}, wait_for_metadata=True)
    found = problems(check(rig.settings()))
    assert found[f"topic {rig.topic}"].startswith("warn")
    assert expected in found[f"topic {rig.topic}"]
    assert "mapping was not tried" in found["records"]


def test_clean_records_raise_nothing():
    assert read([paid(), paid()]) == {}
    assert read([{"src": "A", "dst": "B"}], kafka_time=True, amount="none") == {}


def test_it_fails_only_if_most_records_would_be_rejected():
    assert read([paid(), b"{"])["records"].startswith("warn: 1 of the latest 2")
    assert "fail: 1 of the latest 3" in read([paid(), b"{", b"\xff"])["records"]


@pytest.mark.parametrize(
    ("records", "subject", "expected"),
    [
        ([paid(ts=NOW + timedelta(hours=2))], "records", "fail: 0 of"),
        ([paid(ts=NOW + timedelta(hours=5.5))], "clocks", "5.5h after"),
        ([paid(ts=NOW - timedelta(hours=8, seconds=2))], "clocks", "check --timezone"),
        ([paid(ts=NOW + timedelta(minutes=3))], "clocks", "senders' clocks"),
        ([paid(ts=NOW - timedelta(seconds=40))], "clocks", "raise --grace"),
        ([paid(), paid(), paid(ts=NOW - timedelta(seconds=40))], "clocks", "up to 40s"),
        ([paid(id="same")] * 3, "ids", "2 of 3 repeat an id"),
        ([{"src": "A", "dst": "B", "ts": NOW, "txn_id": 1}], "fields", "try --id txn_id "),
        ([{"src": "A", "dst": "B", "ts": NOW, "amt $(x)": 1}], "fields", "--amount 'amt $(x)'"),
    ],
)
def test_what_looks_wrong_is_named(records, subject, expected):
    assert expected in read(records)[subject]


def test_a_setting_that_would_stop_the_service_fails():
    assert "--amount" in read([paid()], amount="amnt")["settings"]
    assert read([paid(amount=-5)] * 3)["settings"].startswith("fail")


def test_updates_and_other_accounts_may_share_an_id():
    changes = [paid(id=1, __op="c"), paid(id=1, __op="u"), paid(id=1, src="C", __op="c")]
    assert read(changes) == {}
