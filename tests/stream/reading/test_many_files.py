"""Folders, patterns and archives."""

import gzip
import os
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import Fields, History, files_of
from eddywatch.stream.reading.listing import would_list
from tests.stream.reading.forms import CLEAN, FILE_FORMS, NOON, load, write


def paid(ts, **changes):
    return {"src": "A", "dst": "B", "ts": ts} | changes


@pytest.fixture(params=FILE_FORMS)
def table(request, tmp_path):
    """As Spark leaves one, with the later rows first."""
    for day, at in [(1, "13:00"), (2, "09:00")]:
        (folder := tmp_path / "table" / f"day=2026-03-0{day}").mkdir(parents=True)
        write(folder / f"part-0.{request.param}", [paid(f"2026-04-0{3 - day}", at=at)])
        (folder / f".part-0.{request.param}.crc").write_bytes(b"crc\0")
        (folder / "part-1.csv.gz").write_bytes(gzip.compress(b""))
    (tmp_path / "table" / "_SUCCESS").write_text("{}")
    return tmp_path / "table"


def test_a_folder_a_pattern_and_a_list_are_one_history(table):
    parts = sorted(table.glob("*/part-0.*"))
    alone = [record for part in reversed(parts) for record in load(part).records]
    for paths in (table, f"{table}/*", table / "**" / "part-*", parts, [*parts, table]):
        assert load(paths).records == alone


def test_a_folders_name_is_a_column(table):
    times = load(table, ts="day+at").column("ts")
    assert times == ["2026-03-01T13:00:00Z", "2026-03-02T09:00:00Z"]


def test_one_file_proves_anothers_date_order_and_a_reject_names_its_file(tmp_path):
    write(tmp_path / "a.csv", [paid("03/04/2026")])
    write(tmp_path / "_b.csv", [paid("14/04/2026"), paid("")])
    outcome = load(tmp_path)
    assert outcome.column("ts")[0] == "2026-04-03T00:00:00Z"
    assert [each.position for each in outcome.rejects] == [f"{tmp_path}/_b.csv, line 3"]


def test_what_cannot_be_used_is_named(tmp_path):
    write(tmp_path / "a.csv", [CLEAN])
    (tmp_path / "notes.txt").write_text("Exported on Monday")
    with pytest.raises(EddywatchError, match=r"^Cannot use \S*notes.txt: no column"):
        load(tmp_path)
    with pytest.raises(EddywatchError, match="no file matches"):
        files_of(tmp_path / "*.parquet")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(EddywatchError, match="Delta table"):
        load(tmp_path)


@pytest.mark.parametrize("path", ["in", "in/*", "in/*.csv", "in/**/*.csv", "i?/x", "in/a.csv", "."])
@pytest.mark.parametrize("name", ["in/s.csv", "in/x/s.csv", "in/s.html", "in/.s.csv", "s.csv"])
def test_it_is_known_beforehand_whether_a_new_file_will_be_read(tmp_path, path, name):
    (tmp_path / "in" / "x").mkdir(parents=True)
    for each in ("in/a.csv", "in/x/a.csv"):
        (tmp_path / each).touch()
    expected = would_list(tmp_path / path, tmp_path / name)
    (tmp_path / name).touch()
    assert (tmp_path / name in files_of(tmp_path / path)) == expected


def test_sparks_old_timestamps_are_in_utc(tmp_path):
    times = pa.array([datetime(2026, 3, 1, 12, tzinfo=UTC), datetime(2611, 1, 1, tzinfo=UTC)])
    rows = pa.table({"src": ["A"] * 2, "dst": ["B"] * 2, "ts": times})
    path = tmp_path / "a.parquet"
    pq.write_table(rows, path, use_deprecated_int96_timestamps=True, store_schema=False)
    outcome = load(path, timezone="Asia/Tokyo")
    assert outcome.column("ts") == [NOON]
    assert [each.code for each in outcome.rejects] == ["time_out_of_range"]


@pytest.mark.parametrize("form", FILE_FORMS)
def test_a_zip_archive_of_one_file(tmp_path, form):
    with ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.write(write(tmp_path / f"a.{form}", [CLEAN]), f"export/a.{form}")
        archive.writestr(f"__MACOSX/export/._a.{form}", "resource fork")
    assert load(tmp_path / "export.zip").records == [CLEAN]
    with ZipFile(tmp_path / "export.zip", "a") as archive:
        archive.writestr("README", "")
    with pytest.raises(EddywatchError, match="zip archive of 2 files; unpack"):
        load(tmp_path / "export.zip")


@pytest.mark.parametrize("name", ["a.tar.gz", "a.7z", "a.csv.xz", "a.zip"])
def test_another_archive_is_called_one(tmp_path, name):
    (tmp_path / name).write_bytes(b"\xfd7z")
    with pytest.raises(EddywatchError, match=r"archive|not a zip file"):
        load(tmp_path / name)


@pytest.mark.parametrize("form", FILE_FORMS)
def test_a_history_for_priming_may_have_the_default_names(tmp_path, form):
    def read(records, **changes):
        fields = Fields(**{part: f"after.{part}" for part in CLEAN} | changes)
        with History.for_priming(write(tmp_path / f"a.{form}", records), fields) as history:
            return next(history.batches()).records(), history.labelled

    assert read([CLEAN | {"fraud": 1}], negative="debit", label="fraud") == ([CLEAN], 1)
    assert read([CLEAN | {"payer": "C"}], src="payer") == ([CLEAN | {"src": "C"}], 0)
    assert read([CLEAN], src=1, dst=2, ts=3, amount="none", id="id")[0][0]["src"] == "A"
    assert read([paid(NOON)])[0][0]["amount"] is None
    with pytest.raises(EddywatchError, match=r"'after.src'"):
        read([{"payer": "A", "dst": "B", "ts": NOON}])


def test_no_copy_outlives_a_killed_process(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    program = (
        "import sys; from eddywatch.stream.reading import Fields, History;"
        "history = History(sys.argv[1], Fields()); print(flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", program, write(tmp_path / "a.csv", [CLEAN])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}, **pipes) as process:
        process.stdout.readline()
        assert list(scratch.glob("*/transactions.arrow"))
        process.send_signal(signal.SIGKILL)
        process.wait()
    deadline = time.monotonic() + 60
    while list(scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not list(scratch.iterdir())


def test_parquet_without_an_extension_is_told_the_setting(tmp_path):
    write(tmp_path / "000000_0", [CLEAN])
    with pytest.raises(EddywatchError, match="--file-format parquet"):
        load(tmp_path)
    assert load(tmp_path, file_format="parquet").records == [CLEAN]
