"""The commands that work on files, as a user types them."""

import csv
import io
import json
import subprocess
import sys

import pytest

from eddywatch.consumers.cli import formats
from eddywatch.consumers.cli.screen import print_json

QUICK = "--detectors dominant,patterns --device cpu"


@pytest.fixture
def town(eddywatch):
    assert eddywatch("simulate --out town.csv --people 150 --days 45 --scheme-rate 8")[0] == 0


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.usefixtures("town")
def test_replay_needs_no_model_labels_or_window(eddywatch, tmp_path):
    outputs = "--scores s.csv --report r.html --cases c.csv --withheld w.jsonl"
    status, out, err = eddywatch(
        f"replay town.csv {QUICK} --label none --alert-rate 0.01 {outputs}"
    )
    alerts, scores = [json.loads(line) for line in out.splitlines()], rows_of(tmp_path / "s.csv")
    assert status == 0
    assert "Using windows of 8h" in err
    assert list(scores[0]) == ["id", "window", "score", "dominant", "patterns", "arrival_score"]
    assert sorted(row["id"] for row in scores) == sorted(
        row["id"] for row in rows_of(tmp_path / "town.csv")
    )
    row_of, column_of = {row["id"]: row for row in scores}, {"arrival": "arrival_score"}
    assert [alert["score"] for alert in alerts] == [
        float(row_of[alert["transaction"]["id"]][column_of.get(alert["stage"], "score")])
        for alert in alerts
    ]
    assert {alert["stage"] for alert in alerts} == {"arrival", "window"}
    assert f"Alerts: {len(alerts)}," in err
    assert any(alert["case_id"] in (tmp_path / "r.html").read_text() for alert in alerts)
    cases = {row["case_id"] for row in rows_of(tmp_path / "c.csv")}
    assert cases == {alert["case_id"] for alert in alerts}
    withheld = (tmp_path / "w.jsonl").read_text().splitlines()
    never = {json.loads(each)["alert_id"] for each in withheld} - {a["alert_id"] for a in alerts}
    assert never
    assert f"with {len(never):,} more held back" in err
    for name, kind in ("w.jsonl", formats.WITHHELD), ("c.csv", formats.CASES):
        assert kind.recognises(io.BytesIO((tmp_path / name).read_bytes()))
        assert not kind.recognises(io.BytesIO(out.encode()))


@pytest.mark.usefixtures("town")
def test_a_trained_model_keeps_its_window_its_horizon_and_its_delay(eddywatch):
    flags = "--window 1d --horizon 5d --label-delay 3d --detectors trees,patterns"
    status, _, err = eddywatch(f"train town.csv --out m {flags}")
    assert (status, "with labels" in err) == (0, True)
    status, out, replayed = eddywatch("replay town.csv --model m")
    assert (status, "known after 3d" in replayed) == (0, True)
    assert json.loads(out.splitlines()[0])["model"] in err
    status, _, err = eddywatch("replay town.csv --model m --window 1h")
    assert (status, "trained on windows of 1d, and --window is 1h" in err) == (1, True)
    status, _, err = eddywatch("replay town.csv --model m --horizon 10d")
    assert (status, "with --horizon 5d, and --horizon is 10d" in err) == (1, True)


@pytest.mark.usefixtures("town")
def test_scores_without_an_arrival_pass_can_be_written_again(eddywatch, tmp_path):
    for _ in range(2):
        assert eddywatch("replay town.csv --detectors dominant --window 7d --scores s.csv")[0] == 0
    assert {row["arrival_score"] for row in rows_of(tmp_path / "s.csv")} == {"nan"}


def test_replay_says_when_the_capacity_cuts_the_memory_short(eddywatch, tmp_path, caplog):
    rows = (f"a{n},b{n},{1772366400 + 60 * n}" for n in range(10_000))
    (tmp_path / "in.csv").write_text("\n".join(["src,dst,ts", *rows]))
    replay = "replay in.csv --detectors patterns --window 1d"
    assert "--capacity" not in eddywatch(replay)[2] + caplog.text
    assert "--capacity" in eddywatch(f"{replay} --capacity 1000")[2] + caplog.text


@pytest.mark.usefixtures("town")
def test_evaluate_puts_the_baselines_beside_the_detectors(eddywatch, tmp_path):
    command = "evaluate town.csv --window 1d --label-delay 0s --detectors trees,patterns"
    results = json.loads(eddywatch(f"{command} --json")[1])["results"]
    assert list(results) == ["blend", "arrival_score", "trees", "patterns", "degree", "lightgbm"]
    assert {len(measures) for measures in results.values()} == {8}
    assert results["blend"]["average_precision"] > 3 * results["degree"]["average_precision"]
    out = eddywatch(f"{command} --report r.html --cases c.csv")[1]
    assert f"{results['lightgbm']['roc_auc']:.3f}" in next(
        line for line in out.splitlines() if "LightGBM" in line
    )
    assert "LightGBM" in (tmp_path / "r.html").read_text()
    assert "fraud" in {row["label"] for row in rows_of(tmp_path / "c.csv")}


def test_evaluate_says_what_it_took_for_clean_and_could_not_measure(eddywatch, tmp_path):
    rows = [f"a{n},b,{1772366400 + n * 86_400},{1 if n == 19 else ''}" for n in range(20)]
    (tmp_path / "in.csv").write_text("\n".join(["src,dst,ts,label", *rows]))
    command = "evaluate in.csv --window 1d --label-delay 0s --detectors patterns"
    out = " ".join(eddywatch(command)[1].split())
    assert "1 labelled fraud and the rest taken for clean" in out
    assert "n/a n/a n/a n/a n/a" in out
    assert json.loads(eddywatch(f"{command} --json")[1])["results"]["blend"]["f1"] is None


def test_bad_rows_are_counted_and_users_text_stays_text(eddywatch, tmp_path):
    ids = ["=cmd()", "@x", "+1+1", "-7", 'a,"b"']
    lines = [
        {"id": id, "src": "\x1b[2J", "dst": "<script>", "ts": 1772366400} for id in [*ids, "@x"]
    ]
    (tmp_path / "in.jsonl").write_text("\n".join([*map(json.dumps, lines), '{"src": "\\u001b"}']))
    status, _, err = eddywatch(f"replay in.jsonl {QUICK} --scores s.csv --rejects r.jsonl")
    assert status == 0
    assert "Read 7: 5 scored in 1 window, 1 rejected, 1 duplicate, 0 skipped" in err
    assert json.loads((tmp_path / "r.jsonl").read_text()).keys() >= {"position", "code", "message"}
    written = {row["id"] for row in rows_of(tmp_path / "s.csv")}
    assert written == {"'=cmd()", "'@x", "'+1+1", "-7", 'a,"b"'}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("replay missing.csv", "missing.csv"),
        ("replay in.csv", "payer"),
        ("replay in.csv --src payer --scores in.csv", "is an input"),
        ("replay in.csv --src payer --prime p.csv --rejects p.csv", "is an input"),
        ("replay in.csv --src payer --prime later.csv --window 1h", "takes an earlier history"),
        ("replay in.csv --src payer --report no/r.html", "a folder that exists"),
        ("replay in.csv --src payer --model nowhere", "Cannot read a model"),
        ("replay in.csv --src payer --allow-list in.csv", "allow-list"),
        ("replay in.csv --windw 1h", "--window"),
        ("train in.csv --src payer --out in.csv", "File exists"),
        ("evaluate in.csv --src payer", "no labels"),
    ],
)
def test_bad_usage_ends_with_its_cause(eddywatch, monkeypatch, tmp_path, command, cause):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / "in.csv").write_text("payer,dst,ts\nA,B,2026-03-01T12:00:00Z\n")
    (tmp_path / "later.csv").write_text("payer,dst,ts\nA,B,2026-03-02T12:00:00Z\n")
    status, out, err = eddywatch(command)
    assert (status != 0, out) == (True, "")
    assert cause in err


def test_help_imports_nothing_heavy():
    program = "import sys, eddywatch.consumers.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert "click" in loaded.stdout.split()
    assert not {"torch", "numpy", "pyarrow", "kafka"} & set(loaded.stdout.split())


def test_json_is_utf8_whatever_the_locale(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    print_json({"src": "Müller"})
    assert json.loads(sys.stdout.buffer.getvalue()) == {"src": "Müller"}


def test_help_has_whole_summaries_and_sorts_flags_by_subject(eddywatch):
    assert "..." not in eddywatch("--help")[1].partition("Commands:")[2]
    text = eddywatch("run --help")[1]
    order = "Cluster:", "  --bootstrap-servers ", "Window and model:", "  --window ", "  --tls-ca "
    assert sorted(order, key=text.index) == list(order)
    assert "Cluster:" not in eddywatch("replay --help")[1]


@pytest.mark.usefixtures("town")
def test_train_says_when_it_finds_no_labels(eddywatch, tmp_path):
    renamed = (tmp_path / "town.csv").read_text().replace("label", "is_fraud", 1)
    (tmp_path / "town.csv").write_text(renamed)
    train = "train town.csv --out model --window 7d --detectors patterns"
    assert "give that to --label" in eddywatch(train)[2]
    assert "give that to --label" not in eddywatch(f"{train} --label is_fraud")[2]


@pytest.fixture
def parts(tmp_path):
    (tmp_path / "in").mkdir()
    for day in (1, 2):
        (tmp_path / "in" / f"{day}.csv").write_text(f"src,dst,ts,label\nA,B,2026-03-0{day},0\n")


@pytest.mark.usefixtures("parts")
@pytest.mark.parametrize("files", ["in", "in/*.csv", "in/2.csv in/1.csv"])
def test_several_files_are_one_history(eddywatch, files):
    assert "Read 2: 2 scored" in eddywatch(f"replay {files} {QUICK} --report r.html")[2]


@pytest.mark.usefixtures("parts")
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("replay in --scores link.csv", "is an input"),
        ("replay in/1.csv in/2.csv --scores in/2.csv", "is an input"),
        ("replay in/2.csv --prime in/1* --scores link.csv", "is an input"),
        ("replay in --scores in/s.csv", "next time"),
        ("replay in/*.csv --scores in/s.csv", "next time"),
        ("evaluate in --report in/r.html", "next time"),
        ("train in --out in/model", "next time"),
    ],
)
def test_no_output_goes_among_the_inputs(eddywatch, tmp_path, command, cause):
    (tmp_path / "link.csv").hardlink_to(tmp_path / "in" / "1.csv")
    assert cause in eddywatch(command)[2]
    assert sorted(each.name for each in (tmp_path / "in").iterdir()) == ["1.csv", "2.csv"]


def test_a_plain_history_primes_the_graph_for_mapped_changes(eddywatch, tmp_path):
    (tmp_path / "old.csv").write_text("src,dst,amount,ts\nA,B,5,2026-02-28\n")
    after = {"src": "B", "dst": "C", "amount": 5, "ts": "2026-03-01"}
    (tmp_path / "in.jsonl").write_text(json.dumps({"op": "c", "after": after}))
    mapping = " ".join(f"--{part} after.{part}" for part in after)
    status, _, err = eddywatch(f"replay in.jsonl {QUICK} {mapping} --window 1d --prime old.csv")
    assert (status, "Read 1: 1 scored" in err) == (0, True)
