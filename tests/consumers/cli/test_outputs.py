"""What commands may write over, and what their outputs may hold."""

import csv
import json
import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from eddywatch.consumers.cli.outputs import OutputKind, writing
from eddywatch.consumers.cli.screen import show_logs
from eddywatch.stream.errors import EddywatchError

QUICK = "--detectors patterns --window 1d --device cpu"
REPLAY = f"replay in.csv {QUICK}"
TRAIN = f"train in.csv {QUICK}"
EVALUATE = f"evaluate in.csv {QUICK} --label-delay 0s"
SIMULATE = "simulate --people 50 --days 2"
WRITERS = {
    "scores": f"{REPLAY} --scores",
    "rejects": f"{REPLAY} --rejects",
    "report": f"{REPLAY} --report",
    "evaluate": f"{EVALUATE} --report",
    "simulate": f"{SIMULATE} --out",
}
NOTES = OutputKind("notes", lambda file: file.read().startswith(b"notes"))

each_writer = pytest.mark.parametrize("command", WRITERS.values(), ids=WRITERS)


@pytest.fixture(autouse=True)
def history(tmp_path):
    rows = [f"t{n},a{n},b,5,{1772366400 + n * 86_400},{n % 2}" for n in range(12)]
    (tmp_path / "in.csv").write_text("\n".join(["id,src,dst,amount,ts,label", *rows, "x,,,,,"]))


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.fixture
def refusal(eddywatch, tmp_path):
    """The error of a command that must stop before its work, and change nothing."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def refusal(command):
        before = contents()
        status, out, err = eddywatch(command)
        assert (status, out, err.startswith("eddywatch: ")) == (1, "", True), err
        assert contents() == before
        return err

    return refusal


def mode_of(path):
    return Path(path).stat().st_mode & 0o777


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("command", [WRITERS[each] for each in WRITERS if each != "simulate"])
def test_a_link_to_the_history_is_refused(refusal, command, link):
    link("in.csv", "link")
    assert "link is an input, in.csv" in refusal(f"{command} link")


@each_writer
def test_even_an_empty_settings_file_is_an_input(refusal, monkeypatch, command):
    Path("settings.csv").touch()
    assert "is an input" in refusal(f"{command} settings.csv --config settings.csv")
    monkeypatch.setenv("EDDYWATCH_CONFIG", str(Path("settings.csv").absolute()))
    assert "is an input" in refusal(f"{command} settings.csv")


@pytest.mark.parametrize("setting", ["allow_list", "prime"])
def test_so_is_a_file_that_the_settings_file_names(refusal, setting):
    Path("named").touch()
    Path("settings.toml").write_text(f'{setting} = "named"')
    assert "is an input" in refusal(f"{REPLAY} --config settings.toml --rejects named")


def test_a_model_gives_way_only_to_another_model(eddywatch, refusal, monkeypatch):
    assert eddywatch(f"{TRAIN} --out m")[0] == 0
    model = Path("m/model.safetensors")
    assert "is an input" in refusal(f"{REPLAY} --model m --scores m/../{model}")
    assert "is not a file of scores" in refusal(f"{REPLAY} --scores {model}")
    model.write_bytes(model.read_bytes()[:-9])
    monkeypatch.setenv("EDDYWATCH_MODEL", "m")
    assert eddywatch(f"{TRAIN} --out m")[0] == eddywatch(REPLAY)[0] == 0
    assert (list(Path("m").iterdir()), mode_of(model)) == ([model], 0o666)


def test_train_spares_other_models(eddywatch, refusal):
    Path("m").mkdir()
    safetensors.numpy.save_file({"weight": np.ones(3)}, "m/model.safetensors")
    assert "is not a model" in refusal(f"{TRAIN} --out m")
    assert eddywatch(f"{TRAIN} --out kept")[0] == 0
    kept = Path("kept/model.safetensors").read_bytes()
    Path("m/model.safetensors").unlink()
    Path("m/model.safetensors").symlink_to("../kept/model.safetensors")
    assert eddywatch(f"{TRAIN} --out m --label-delay 1d")[0] == 0
    assert Path("m/model.safetensors").read_bytes() != kept
    assert Path("kept/model.safetensors").read_bytes() == kept


def test_a_failed_training_leaves_no_folder(refusal):
    assert "missing.csv" in refusal("train missing.csv --out new/model")


@each_writer
@pytest.mark.parametrize(
    "text",
    [
        "a secret",
        "id,src,dst,amount,ts,label,scheme\nT-1,A-1,A-2,5.0,2026-03-01T12:00:00Z,0,\n",
        'id,window,score,verdict\n"t1",1,0.5,1\n',
        '{"position": 1, "name": "goalkeeper"}\n',
        "<!doctype html>\n<html><title>Notes on eddywatch report</title></html>",
    ],
)
def test_a_file_of_the_users_is_refused(refusal, command, text):
    Path("out.csv").write_text(text)
    assert "out.csv exists, and is not" in refusal(f"{command} out.csv")


@each_writer
def test_its_own_output_is_replaced_unless_it_was_added_to(eddywatch, refusal, command):
    assert eddywatch(f"{command} out.csv")[0] == 0
    shutil.copyfile("out.csv", copy := Path("copy.csv"))
    Path("link.csv").symlink_to(copy)
    assert mode_of(copy) == 0o666
    assert eddywatch(f"{command} link.csv")[0] == 0
    assert mode_of("out.csv") == mode_of(copy) == 0o600
    assert sorted(map(str, Path().iterdir())) == ["copy.csv", "in.csv", "link.csv", "out.csv"]
    copy.write_bytes(copy.read_bytes() + b"Reviewed on Monday.\n")
    assert "exists, and is not" in refusal(f"{command} copy.csv")
    Path("out.csv").chmod(0o400)
    assert "read-only" in refusal(f"{command} out.csv")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{REPLAY} --scores out --report ./out", "another output"),
        (f"{SIMULATE} --out out.xlsx", ".csv"),
        (f"{SIMULATE} --out missing/out.csv", "a folder that exists"),
        (f"{REPLAY} --scores .", "expected a file"),
        (f"{REPLAY} --scores /dev/fd/999", "Bad file descriptor"),
    ],
)
def test_a_bad_name_is_refused(refusal, command, cause):
    assert cause in refusal(command)


@each_writer
def test_a_pipe_gets_what_a_file_would(eddywatch, command):
    os.mkfifo(pipe := Path("pipe"))
    with ThreadPoolExecutor() as pool:
        piped = pool.submit(pipe.read_bytes)
        assert eddywatch(f"{command} pipe")[0] == 0
    Path("out.csv").touch()  # as mktemp leaves it
    assert eddywatch(f"{command} out.csv")[0] == 0
    assert piped.result() == Path("out.csv").read_bytes() != b""
    assert pipe.is_fifo()


def test_a_descriptor_is_written_where_it_stands(tmp_path):
    (log := tmp_path / "log").write_bytes(b"before ")
    with log.open("ab") as file:
        (tmp_path / "link").symlink_to(name := Path(f"/dev/fd/{file.fileno()}"))
        with writing({NOTES: tmp_path / "link"}, []) as outputs:
            outputs[NOTES].write(b"notes")
        with pytest.raises(EddywatchError, match="is an input"), writing({NOTES: name}, [log]):
            pass
    assert (log.read_bytes(), mode_of(log)) == (b"before notes", 0o666)


def test_a_file_that_comes_during_the_work_is_spared(tmp_path):
    def work(path):
        with writing({NOTES: path}, []) as outputs:
            outputs[NOTES].write(b"notes")
            path.write_text("mine")

    with pytest.raises(EddywatchError, match="is not notes"):
        work(tmp_path / "out")
    assert (tmp_path / "out").read_text() == "mine"


def test_no_output_carries_a_raw_control_character(eddywatch):
    marks = "\x1b\x7f\x85\x9b\u061c\u200f\u2028\u202e\u2066\r"
    ring = [(n, n % 4, (n + 1) % 4) for n in range(8)]
    rows = [
        {"id": f"t{marks}{n}", "src": f"a{marks}{src}", "dst": f"a{marks}{dst}", "amount": 900 - n}
        | {"ts": 1772366400 + n * 600}
        for n, src, dst in ring
    ]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, [*rows, rows[0] | {"ts": marks}])))
    command = f"replay in.jsonl {QUICK} --alert-threshold 0.001 --scores s --rejects x --report r"
    assert eddywatch(command)[0] == 0
    status, out, err = eddywatch(command)
    written = [Path(name).read_bytes().decode() for name in "sxr"]
    assert status == 0
    assert all(written)
    assert not set(marks) & set("".join([out, err, *written]))
    alerted = {json.loads(line)["transaction"]["id"] for line in out.splitlines()}
    assert set() < alerted <= {row["id"] for row in rows}
    spelled = r"\x1b\x7f\x85\x9b\u061c\u200f\u2028\u202e\u2066\r"
    assert next(csv.DictReader(written[0].splitlines()))["id"] == f"t{spelled}0"
    assert f"a{spelled}0" in written[2]


def test_nor_does_the_log(monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    show_logs()
    logging.getLogger("eddywatch").error("A\n\x9b", exc_info=ValueError("B\u202e"))
    assert capsys.readouterr().err.splitlines() == [r"A\n\x9b", r"ValueError: B\u202e"]
