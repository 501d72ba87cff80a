"""What Arrow reads at once is what the rules would read one value at a time."""

import json
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import Fields, History, files, parquet_file
from eddywatch.stream.reading.cells import as_list
from eddywatch.stream.reading.plain_csv import PlainFormat
from eddywatch.stream.reading.texts import EntityParser
from eddywatch.stream.reading.timestamps import TimestampParser
from eddywatch.stream.reading.transaction_parser import TransactionParser
from tests.stream.reading.forms import decode

NAMES = [
    "A",
    "b-7",
    "007",
    "1e5",
    "+49170",
    "10.0.0.1",
    "a b",
    "Zoë",
    "x" * 254,
    "9" * 60,
    "shop:1",
]
AMOUNTS = ["12", "-0", "9.5", "0.1234567890123456789", "17.00", "1.234", "", "€5", "9,50"]
AMOUNTS += ["1,234.50", "-1.234.567,8", "1,234"]
TIMES = [
    ["1772366400", "1772366400123", "1772366400123456", "1772366400123456789", "2603011200"],
    ["2026-03-01T12:00:00Z", "2026-03-01 12:00:00.123456789+0130", "2026-03-01T23:59-05"],
    ["2026-03-01", "2026-03-29 02:30", "2026-03-01T12:00:59.5", "2026-02-30", "2026-03-01 24:00"],
    ["1772366400.1234565", "1772366400", "1999999999.9999999"],
    ["14/03/2026 9:30", "01/04/2026", "17", "9" * 19, "1" + "9" * 18],
]
PIECES = [*'019.,;-+eE""\'$#% \t\n\r\0\xa0\ufeff\u2003\udce9é', "NULL", "NA", "TRUE", ".0", "E+15"]
ODD = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
MAPPING = {"status": "status", "failed": "b-7", "attributes": "x", "entities": "y"}
SETTINGS = st.sampled_from(
    [
        {},
        {"decimal_mark": "point", "date_order": "month-first"},
        {"decimal_mark": "point", "date_order": "day-first", "dst_namespace": "shop"},
        {
            "decimal_mark": "comma",
            "date_order": "day-first",
            "timezone": "Europe/Berlin",
            "negative": "statement",
        },
        {"decimal_mark": "point", "step": "1s", "src": "src+dst", "minor_units": True},
    ]
)


def usual_cells(times):
    return {
        **dict.fromkeys(["id", "src", "dst", "status"], NAMES),
        "amount": AMOUNTS,
        "ts": times,
        "label": ["0", "1", ""],
        "label_ts": ["", *times],
        "currency": ["EUR", "jpy", ""],
        "x": AMOUNTS + NAMES,
        "y": AMOUNTS + NAMES,
    }


@st.composite
def csv_files(draw):
    """Mostly tidy rows, in which a few cells and lines are spoiled."""
    random, odd = draw(st.randoms(use_true_random=True)), draw(st.lists(ODD, min_size=6))
    cells, separator = usual_cells(random.choice(TIMES)), random.choice([*",,;\t| ", ", "])
    names, end = random.sample([*cells], len(cells)), random.choice(["", "", "", separator])
    quoted = random.choice([0, 0.2, 1])

    def spoiled(text, chance):
        at, junk = random.choice([0, len(text), random.randint(0, len(text))]), random.choice(odd)
        return (
            random.choice([junk, text[:at] + junk + text[at:]])
            if random.random() < chance
            else text
        )

    def cell(name):
        text = spoiled(random.choice(cells[name]), 0.04)
        return '"' + text.replace('"', '""') + '"' if random.random() < quoted else text

    rows = (spoiled(separator.join(map(cell, names)) + end, 0.1) for _ in range(40))
    lines = [separator.join(names) + random.choice(["", end]), *rows]
    return random.choice(["\n", "\r\n"]).join(lines).encode(errors="surrogateescape")


@st.composite
def tables(draw):
    def column(values, kind=None):
        return pa.array(draw(st.lists(values | st.none(), min_size=8, max_size=8)), kind)

    whole, times = st.integers(-(2**63), 2**63 - 1), draw(st.sampled_from(TIMES))
    unit, zone = draw(st.sampled_from(["ms", "us", "ns"])), draw(st.sampled_from([None, "+01:00"]))
    recent = st.integers(0, 3 * 10**9 * {"ms": 10**3, "us": 10**6, "ns": 10**9}[unit])
    columns = {}
    for name, texts in usual_cells(times).items():
        kinds = [(st.sampled_from(texts), pa.string())] * 2 + [(whole | recent, pa.int64())]
        timed = recent, pa.timestamp(unit, zone)
        floats = st.floats(1e9, 2e9) | st.floats(-1e-3, 1e17) | st.floats()
        exact = st.decimals(-(10**20), 10**20, places=6), pa.decimal128(27, 6)
        kinds += [timed if name.endswith("ts") else exact, (floats, pa.float64())]
        columns[name] = column(*draw(st.sampled_from(kinds[: 1 if name == "label" else None])))
    return pa.table(columns)


def outcome(path, changes, history=History, fields=Fields):
    try:
        with history(path, fields(**MAPPING | changes)) as read:
            rows = [repr(row) for batch in read.batches() for row in batch.table.to_pylist()]
            return rows, [*map(repr, read.rejects())], read.read, read.skipped, read.settled
    except EddywatchError as error:
        return str(error)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("plain")


@settings(max_examples=30, deadline=None)
@given(csv_files(), SETTINGS, st.sampled_from([300, files.BLOCK_CHARS]))
def test_a_csv_file_is_read_as_if_no_line_were_plain(folder, content, changes, block_chars):
    (path := folder / "history.csv").write_bytes(content)
    with patch.object(files, "BLOCK_CHARS", block_chars):
        at_once = outcome(path, changes)
    with patch.object(PlainFormat, "untidy_among", lambda _, lines: [*range(len(lines))]):
        assert outcome(path, changes) == at_once


@settings(max_examples=25, deadline=None)
@given(tables(), SETTINGS)
def test_a_parquet_file_is_read_as_its_python_values_would_be(folder, table, changes):
    pq.write_table(table, path := folder / "history.parquet")
    at_once = outcome(path, changes)
    with patch.object(parquet_file, "_as_column", lambda values: as_list(values.combine_chunks())):
        assert outcome(path, changes) == at_once


@settings(max_examples=20, deadline=None)
@given(tables(), SETTINGS)
def test_a_long_batch_of_messages_is_read_as_a_short_one(table, changes):
    def read(copies):
        decoded = decode(*messages * copies, **MAPPING | changes)
        rows = decoded.transactions[: len(decoded.kept) // copies].table.to_pylist()
        return repr(rows), decoded.rejects[: len(decoded.rejects) // copies]

    rows = zip(*(as_list(column.combine_chunks()) for column in table.columns), strict=True)
    records = (dict(zip(table.column_names, row, strict=True)) for row in rows)
    messages = [json.dumps(record, default=float).encode() for record in records]
    assert read(copies=130) == read(copies=1)


@pytest.mark.parametrize("line", ["{},A,B,9.5,{}", '"{}","A","B",9.5,"{}"', "{}; A; B; 9; {};"])
@pytest.mark.parametrize("times", TIMES[:3], ids=["epoch", "zoned", "local"])
def test_only_the_untidy_values_of_a_file_take_a_call_each(tmp_path, line, times):
    rows = [line.format(f"t{row}", times[row % 3]) for row in range(500)]
    rows[300] = rows[300].replace("A", "Zoë")
    header = "id,src,dst,amount,ts" if "," in line else "id;src;dst;amount;ts"
    (path := tmp_path / "history.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    seen, one_by_one = set(), TransactionParser._one_by_one

    def watched(parser, part, values, *others):
        seen.update(as_list(values))
        return one_by_one(parser, part, values, *others)

    with patch.object(TransactionParser, "_one_by_one", watched), History(path, Fields()) as read:
        assert (read.usable, seen) == (500, {"Zoë"})


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2026-03-29"),
        ("Europe/Berlin", "2026-10-25"),
        ("Australia/Lord_Howe", "2026-04-05"),  # by half an hour
        ("America/St_Johns", "2005-04-03"),  # at a minute past midnight
    ],
)
def test_local_times_are_read_at_once_as_the_clocks_change(zone, day):
    times = [f"{day} {hour:02}:{minute:02}" for hour in range(5) for minute in range(60)]
    parser = TimestampParser(Fields(timezone=zone))
    assert as_list(parser.read_at_once(times)) == [*map(parser.read, times)]


def test_a_long_list_of_texts_comes_back_as_a_list():
    assert EntityParser().read_all(["d-1", "N/A"] * 600) == ["d-1", None] * 600
