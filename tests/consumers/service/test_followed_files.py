"""--rules and --rates, under the whole service with the real engine, on the real broker."""

import shutil

import orjson
import pytest

from eddywatch.consumers.service.journal import MAX_PART_BYTES, read_entries
from eddywatch.consumers.service.mapping_check import ENOUGH_RECORDS
from eddywatch.models.rules import syntax
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import SECOND_US, now_us
from eddywatch.stream.transactions import keys_of
from tests.consumers.rig import START_S, payment

FIELDS = {"attributes": "channel", "entities": "device", "failed": "declined"}
RULES = """
[[rule]]
name = "large"
when = "amount > 1000 and channel = 'web'"
limit = 2

[[rule]]
name = "declined"
when = "failed"
action = "shadow"
"""


def watching(*accounts, kind="account"):
    return "".join(f'[[watch]]\n{kind} = "{each}"\nreason = "Reported"\n' for each in accounts)


def paid(id, **changes):
    """Of this moment, so that its window stays open."""
    usual = {"id": id, "ts": now_us() // SECOND_US, "amount": 5, "currency": "EUR"}
    return payment(0, **usual | {"channel": "web", "device": "d", "status": "ok"} | changes)


def alerted(rig):
    return [each["transaction"]["id"] for each in rig.alerts()]


def write(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


@pytest.fixture
def files(tmp_path):
    paths = {"rules": tmp_path / "rules.toml", "rates": tmp_path / "rates.csv"}
    paths["rules"].write_text(RULES + watching("mule") + watching("stolen", kind="device"))
    paths["rates"].write_text("currency,rate\nEUR,1\nJPY,0.01\n")
    return paths


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("rules", RULES.replace("channel", "chanel"), "rule 'large'.*nearest is channel"),
        ("rates", "currency,rate\nEUR,one", "line 2"),
    ],
)
def test_a_bad_file_stops_the_start(serving, files, name, text, fault):
    files[name].write_text(text)
    with pytest.raises(EddywatchError, match=fault), serving(**FIELDS, **files):
        pass


def test_rules_alert_from_the_first_record_and_follow_their_file(rig, serving, files, caplog):
    with serving(window="1d", **FIELDS, **files) as service:
        rig.send([paid("first", dst="mule")])
        service.until(lambda: service.value("alerts_total") == 1)
        rig.send([paid("yen", amount=9000, currency="JPY"), paid("no", status="declined")])
        rig.send([paid(f"large{n}", amount=2000, src=f"s{n}") for n in range(3)])
        rig.send([paid("device", device="stolen")])
        service.until(lambda: service.value("alerts_total") == 4)
        assert service.value("rule_hits_total", rule="large", action="alert") == 3
        assert service.value("rule_hits_total", rule="declined", action="shadow") == 1
        assert service.value("rule_alerts_total", rule="watch_list") == 2
        assert service.value("rule_withheld_alerts_total", rule="large") == 1
        assert "The rule 'large' has reached its limit" in caplog.text

        for name in files:
            write(files[name], "[[rule")
            service.until(lambda name=name: service.value(f"{name}_broken") == 1)
        rig.send([paid("still", src="mule")])
        service.until(lambda: service.value("alerts_total") == 5)
        assert caplog.text.count("The version from before stays in force") == 2

        write(files["rules"], watching("new"))
        service.until(lambda: service.value("watch_list_entries") == 1)
        rig.send([paid("cleared", src="mule"), paid("added", src="new")])
        service.until(lambda: service.value("alerts_total") == 6)
        assert service.value("rules_broken") == service.value("warm_up_progress") == 0
        assert service.value("rule_alerts_total", rule="large") is None
    ids = sorted(each.rstrip("012") for each in alerted(rig))
    assert ids == ["added", "device", "first", "large", "large", "still"]


def test_rules_do_not_wait_for_a_field_and_alert_once_if_that_was_mistyped(rig, serving, files):
    files["rules"].write_text(watching("mule"))
    rig.send([paid("first", dst="mule")])

    def start_with_a_typo():
        with serving(window="1d", entities="devise", **files) as service:
            service.until(lambda: service.value("alerts_total") == 1)
            rig.send([paid(f"t{number}") for number in range(ENOUGH_RECORDS)])
            service.until(lambda: False)

    with pytest.raises(EddywatchError, match="no record has 'devise'"):
        start_with_a_typo()
    rig.send([paid("second", src="mule")])
    with serving(window="1d", entities="device", **files) as service:
        service.until(lambda: service.value("alerts_total"))
    assert alerted(rig) == ["first", "second"]


def test_a_reset_gets_past_a_checkpoint_whose_rules_are_refused(rig, serving, files, monkeypatch):
    files["rules"].write_text('rule = [{name = "r", when = "lower(dst) = \'mule\'"}]')
    with serving(window="1d", **files) as service:
        rig.send([paid("first", dst="mule")])
        service.until(lambda: service.value("alerts_total") == 1)
    monkeypatch.delitem(syntax.FUNCTIONS, "lower")
    files["rules"].write_text(watching("mule"))
    refusal = "refuses the rules that the checkpoint.*may not call lower.*--allow-reset"
    with pytest.raises(EddywatchError, match=refusal), serving(window="1d", **files):
        pass
    rig.send([paid("second", dst="mule")])
    with serving(window="1d", allow_reset=True, **files) as service:
        service.until(lambda: service.value("alerts_total"))
    assert alerted(rig) == ["first", "second"]


def test_a_replay_goes_by_the_files_of_its_time_however_long(
    rig, serving, files, plain_model, tmp_path, caplog
):
    def of_day(day, id, **changes):
        return paid(id, ts=START_S + day * 86_400, **changes)

    plain_model.save(model := tmp_path / "model")
    options = {"window": "1d", "model": model, "detectors": "patterns", **FIELDS, **files}
    many = [f"{key:x}" for key in keys_of([*map(str, range(100_000))]).tolist()]
    days = (f"{2014 + n // 336}-{n // 28 % 12 + 1:02}-{n % 28 + 1:02}" for n in range(3360))
    rates = "".join(f"EUR,1,{day}\nJPY,0.5,{day}\n" for day in days)
    with serving(**options) as service:
        rig.send([of_day(0, "cheap", amount=9000, currency="JPY"), of_day(0, "early", src=many[7])])
        rig.send([of_day(0, code, currency=code) for code in ("HUF", "HUF", "points")])
        service.until_scored(4)
        unrated = [service.value("unrated_records_total", currency=c) for c in ("HUF", "other")]
        assert (unrated, caplog.text.count("--rates lacks")) == ([1, 1], 1)

        write(files["rates"], f"currency,rate,date\n{rates}CHF,1.1,\n")
        write(files["rules"], RULES + watching(*many))
        service.until(lambda: service.value("watch_list_entries") == len(many))
        service.until(lambda: service.value("rated_currencies") == 3)
        rig.send([of_day(1, "dear", amount=9000, currency="JPY"), of_day(1, "late", src=many[7])])
        service.until_scored(6)
    journal = [(each.offset, each.value) for each in rig.read("journal")]
    assert files["rules"].read_text() in [entry.rules for _, entry in read_entries(journal)]
    assert (
        MAX_PART_BYTES < sum(len(part) for _, part in journal) < files["rules"].stat().st_size / 2
    )

    shutil.rmtree(rig.options["state_dir"])
    write(files["rules"], watching("A"))
    with serving(**options | {"rates": None}) as service:
        rig.send([of_day(2, "after")])
        service.until_scored(1)
        assert service.value("rule_hits_total", rule="watch_list", action="alert") == 1
    alerts = {each["transaction"]["id"]: each["transaction"] for each in rig.alerts()}
    assert sorted(alerted(rig)) == ["after", "dear", "late"]
    assert (alerts["dear"]["currency"], alerts["dear"]["entities"]) == ("JPY", {"device": "d"})


def test_a_label_whose_id_fits_no_single_payment_is_rejected_once(
    rig, serving, labelled_model, tmp_path
):
    def on_days(days):
        return [payment(day * 86_400) for day in days]

    labelled_model.save(model := tmp_path / "model")
    options = {"window": "1d", "model": model, "detectors": "patterns,trees"}
    labels = [{"id": id, "label": 1, "label_ts": START_S} for id in ("t0", "typo", "t86400")]
    rig.create(suffix="labels")
    rig.send([*map(orjson.dumps, labels)], suffix="labels")
    rig.send([payment(0, src="C"), *on_days(range(4))])
    with serving(**options) as service:
        service.until_scored(5)
        assert service.value("unmatched_labels_total", code="ambiguous_id") == 1
        assert service.value("waiting_labels") == 1
    rig.send(on_days(range(4, 13)))
    with serving(**options) as service:
        service.until_scored(9)
        assert service.value("unmatched_labels_total", code="unknown_id") == 1
        assert service.value("waiting_labels") == 0
    assert [(each["position"], each["code"]) for each in rig.rejects()] == [
        (f"{rig.name}.labels:0:{offset}", code)
        for offset, code in enumerate(["ambiguous_id", "unknown_id"])
    ]
