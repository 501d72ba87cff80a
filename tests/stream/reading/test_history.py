import gzip
import json
import tempfile
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import Fields, History, external_sort, files, sorted_file
from eddywatch.stream.times import DAY_US, HOUR_US, MINUTE_US
from eddywatch.stream.transactions import NO_TIME, SCHEMA, Transactions
from tests.stream.reading.forms import CLEAN, FILE_FORMS, NOON, NOON_US, load, write


@pytest.fixture(params=FILE_FORMS)
def path(request, tmp_path):
    return tmp_path / f"history.{request.param}"


def at(times_us):
    return [{"src": "A", "dst": "B", "ts": int(ts_us)} for ts_us in times_us]


def rows(transactions):
    return [int(id.split("-")[1]) for id in transactions["id"]]


def test_ids_differ_between_files_but_not_between_copies(path, tmp_path):
    monday = load(write(path, at([NOON_US]))).column("id")
    longer = load(write(tmp_path / "copy.csv", at([NOON_US, NOON_US + 1]))).column("id")
    tuesday = load(write(path, at([NOON_US + DAY_US]))).column("id")
    assert monday == longer[:1] != tuesday


def test_windows_are_aligned_to_the_epoch_and_never_empty(path):
    #  hour  12        13   14        15
    #  row   2 4  3    -    1         5
    minutes = [125, 0, 59, 0, 180]
    write(path, at(NOON_US + minute * MINUTE_US for minute in minutes))
    with History(path, Fields()) as history:
        for _ in range(2):
            windows = history.windows(HOUR_US)
            assert [(w.index - NOON_US // HOUR_US, rows(w.transactions)) for w in windows] == [
                (0, [2, 4, 3]),
                (2, [1]),
                (3, [5]),
            ]
        assert (history.first_us, history.last_us) == (NOON_US, NOON_US + 3 * HOUR_US)


@pytest.mark.parametrize("order", [np.sort, np.asarray, lambda times: np.roll(np.sort(times), 64)])
def test_order_and_windows_hold_across_batches(path, order, monkeypatch):
    monkeypatch.setattr(files, "BATCH_ROWS", 64)
    monkeypatch.setattr(sorted_file, "BATCH_ROWS", 50)
    times_us = order(NOON_US + np.random.default_rng(0).integers(0, 300, 1000) * MINUTE_US)
    with History(write(path, at(times_us)), Fields()) as history:
        windows = list(history.windows(HOUR_US))
        assert history.quantile_us(0.7) == np.sort(times_us)[700]
    everything = Transactions.concat([window.transactions for window in windows])
    assert len(windows) == 5
    assert everything.table.schema == SCHEMA
    assert rows(everything) == list(np.argsort(times_us, kind="stable") + 1)


def test_more_than_fits_in_memory_is_sorted_on_disk(tmp_path, monkeypatch):
    def watched(*arguments):
        for batch in sort(*arguments):
            spilled.update((tmp_path / "spill").glob("*"))
            yield batch

    sort, spilled = external_sort.sort, set()
    monkeypatch.setattr(external_sort, "sort", watched)
    monkeypatch.setattr(external_sort, "SORT_MEMORY", "64MB")
    names = [f"{number:08}" for number in range(4000)]
    times_us = NOON_US + np.random.default_rng(0).permutation(250 * len(names))
    parts = (Transactions.of(names, names, names, each) for each in np.split(times_us, 250))
    ordered = [batch["ts_us"] for batch in sorted_file.SortedFile(parts, tmp_path)]
    assert spilled
    np.testing.assert_array_equal(np.concatenate(ordered), np.sort(times_us))


@pytest.mark.parametrize("span_us", [HOUR_US, DAY_US, 30 * DAY_US, 365 * DAY_US, 1900 * DAY_US])
def test_the_suggested_window_ignores_wild_dates(tmp_path, span_us):
    times_us = [10**15, *np.linspace(NOON_US, NOON_US + span_us, 500), 7 * 10**15]
    with History(write(tmp_path / "a.csv", at(times_us)), Fields()) as history:
        assert 100 <= span_us / history.suggest_window_us() <= 200


def test_the_suggested_window_is_whole_steps(tmp_path):
    with History(write(tmp_path / "a.csv", at(range(1, 150))), Fields(step="7h")) as history:
        assert history.suggest_window_us() == 7 * HOUR_US


def test_one_instant_gets_a_window_too(tmp_path):
    with History(write(tmp_path / "a.csv", [CLEAN]), Fields()) as history:
        assert len(list(history.windows(history.suggest_window_us()))) == 1


@pytest.mark.parametrize(
    "labels",
    [(1, 0, None), (True, False, None), (1.0, 0.0, None), ("TRUE", " no", ""), ("1.00", "0,0", "")],
)
def test_labels(path, labels):
    known = [NOON, None, None]
    write(path, [CLEAN | {"label": a, "label_ts": b} for a, b in zip(labels, known, strict=True)])
    with History(path, Fields()) as history:
        [batch] = history.batches()
        assert (history.labelled, history.with_amount) == (2, 3)
    assert batch["label"].tolist() == [1, 0, -1]
    assert batch["label_ts_us"].tolist() == [NOON_US, NO_TIME, NO_TIME]


def test_labels_as_decimals(tmp_path):
    labels = [Decimal("1.0000000000"), Decimal("0E-10")]
    write(path := tmp_path / "a.parquet", [CLEAN | {"label": label} for label in labels])
    with History(path, Fields()) as history:
        assert next(history.batches())["label"].tolist() == [1, 0]


def test_a_column_that_is_only_called_label(path):
    write(path, [CLEAN | {"label": "rent"}])
    with pytest.raises(EddywatchError, match="got 'rent'; to ignore labels, set --label none"):
        load(path)
    assert load(path, label="none").records == [CLEAN]


def test_gzip(path):
    packed = path.with_name(f"{path.name}.gz".upper())
    packed.write_bytes(gzip.compress(write(path, [CLEAN]).read_bytes()))
    assert load(packed).records == [CLEAN]
    packed.write_bytes(packed.read_bytes()[:-12])
    with pytest.raises(EddywatchError, match="Truncated"):
        load(packed)


def test_a_setting_overrides_the_extension(path):
    renamed = write(path, [CLEAN]).rename(path.with_suffix(".txt"))
    assert load(renamed, file_format=path.suffix[1:]).records == [CLEAN]


@pytest.mark.parametrize("name", ["*", "[ab]", "a'; SELECT 1; --", "file:a", "~", "日本"])
def test_names_are_literal(path, name, monkeypatch):
    monkeypatch.chdir(path.parent)
    write(path.with_stem("a"), [CLEAN | {"src": "another file"}])
    column = 'x"; DROP TABLE t; --'
    literal = write(path.with_stem(name), [CLEAN | {"src": "?", column: "A"}])
    assert load(literal.name, src=column).records == [CLEAN]


def test_a_file_with_no_usable_row_names_its_columns_and_the_flags(path):
    write(path, [{"payer": "A", "payee": "B", "when": NOON}])
    with pytest.raises(EddywatchError, match=r"'payer', 'payee', 'when'.*--src, --dst, --ts"):
        load(path)
    assert load(path, src="payer", dst="payee", ts="when").column("ts") == [NOON]


def test_a_file_of_steps_names_the_setting(path):
    with pytest.raises(EddywatchError, match=r"no row of 149 is usable.*--step"):
        load(write(path, at(range(1, 150))))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_mapped_column_must_be_there(tmp_path, name):
    with pytest.raises(EddywatchError, match=r"no column 'total' \(--amount\), '6' \(--label\)"):
        load(write(tmp_path / name, [CLEAN]), amount="total", label=6)


def test_a_mapped_field_must_be_in_some_record(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BATCH_ROWS", 1)
    path = write(tmp_path / "a.jsonl", [CLEAN, CLEAN | {"case": {"fraud": None}}, CLEAN])
    assert len(load(path, label="case.fraud").records) == 3
    wanted = r"'amnt' \(--amount\), 'id\+n' \(--id\), 'fraud' \(--label\)"
    wanted += ". The nearest to 'amnt' is 'amount'"
    with pytest.raises(EddywatchError, match=f"no record has {wanted}. The first has 'id', 'src'"):
        load(path, amount="amnt", id="id+n", label="fraud")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", None, "No such file"),
        ("", None, "the folder has no files"),
        ("a.csv", b"", "empty"),
        ("a.csv", b"\n\n", "no rows"),
        ("a.csv", b"src,dst,ts\n", "no rows"),
        ("a.txt", b'{"src": "A", "dst": "B"}\n', "--file-format jsonl"),
        ("a.xlsx", b"PK\x03\x04\x14\0\x06\0\x08\0\xa7\xff", "save it as CSV"),
        ("a.json", b'[\n{"src": "A"},\n{"src": "B"}\n]', "one array"),
        ("a.parquet", b"src,dst,ts\n", "not a parquet file"),
        ("a.csv.gz", b"src,dst,ts\n", "zlib"),
    ],
)
def test_an_unusable_file_is_one_line_that_names_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(EddywatchError, match=f"^Cannot use .*{name}: .*{cause}.*$"):
        load(tmp_path / name)


def test_the_temporary_folder_is_private_and_always_removed(tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with History(write(tmp_path / "a.csv", [CLEAN]), Fields()):
        assert [folder.stat().st_mode & 0o777 for folder in scratch.iterdir()] == [0o700]
    with pytest.raises(EddywatchError):
        History(tmp_path / "a.csv", Fields(src="nobody"))
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    "ts",
    [
        pa.array([NOON_US * 1000 + 999], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array([datetime(2026, 3, 1, 12, tzinfo=UTC)], pa.timestamp("ms", "UTC")),
        pa.array([NOON_US + 12 * HOUR_US], pa.timestamp("us")),
        pa.array([date(2026, 3, 2)]),
        pa.array([Decimal("1772366400.000")]),
    ],
    ids=lambda column: str(column.type),
)
def test_parquets_own_types(tmp_path, ts):
    table = {
        "payer": pa.array([{"name": "?", "account": {"id": b"A"}}]),
        "dst": pa.array(["B"]).dictionary_encode(),
        "id": pa.array([81.0]),
        "amount": pa.array([Decimal("950.00")]),
        "ts": ts,
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    outcome = load(tmp_path / "a.parquet", src="payer.account.id", timezone="Etc/GMT-12")
    assert outcome.records == [CLEAN | {"id": "81"}]


def test_parquet_with_a_name_twice(tmp_path):
    table = pa.table([["A"], ["B"], [NOON]], names=["account", "account", "ts"])
    pq.write_table(table, tmp_path / "a.parquet")
    assert load(tmp_path / "a.parquet", src=1, dst=2).column("dst") == ["B"]


@settings(max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 2000), st.binary(max_size=6), st.integers(0, 6))
def test_a_damaged_file_is_read_or_refused(path, offset, noise, lost):
    data = write(path, [CLEAN] * 3).read_bytes()
    offset %= len(data)
    path.write_bytes(data[:offset] + noise + data[offset + lost :])
    with suppress(EddywatchError):
        assert 1 <= len(load(path).records) <= 3


def test_a_window_past_the_limit_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr("eddywatch.stream.reading.spooled.MAX_WINDOW_TRANSACTIONS", 2)
    (path := tmp_path / "in.csv").write_text("src,dst,ts\n" + "A,B,2026-03-01T12:00:00Z\n" * 3)
    with (
        History(path, Fields()) as history,
        pytest.raises(EddywatchError, match="shorter --window"),
    ):
        list(history.windows(10**6))


def test_a_path_leads_into_arrays_and_into_json_that_is_held_as_text(path):
    party = {"accounts": [{"id": "A"}, {"id": "B"}]}
    record = CLEAN | {"party": json.dumps(party) if path.suffix == ".csv" else party}
    mapping = {"src": "party.accounts.1.id", "dst": "party.accounts.0.id"}
    assert load(write(path, [record]), **mapping).records == [CLEAN | {"src": "B", "dst": "A"}]
    with pytest.raises(EddywatchError, match=r"no .* 'party.total' \(--amount\)"):
        load(path, amount="party.total")


def test_comments_among_json_lines_are_not_counted(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(f"// March\n{json.dumps(CLEAN)}\n# end\n")
    with History(path, Fields()) as history:
        assert (history.read, history.usable) == (1, 1)
