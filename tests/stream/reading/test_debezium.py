"""Change events, with and without their schema, on a topic and in a file."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading.parsing import parse_json
from tests.stream.reading.forms import CLEAN, NOON, NOON_US, Outcome, decode, load, write

AFTER = {part: f"after.{part}" for part in CLEAN}
PAYLOAD = {part: f"payload.after.{part}" for part in CLEAN}
NO_ID = {"id": "none"}
ELEVEN = "2026-03-01T11:00:00Z"


@pytest.fixture(params=["topic", "jsonl"])
def read(request, tmp_path):
    def read(*records, **settings):
        if request.param == "jsonl":
            return load(write(tmp_path / "changes.jsonl", records), **settings)
        decoded = decode(*records, **settings)
        return Outcome(decoded.transactions.records(), decoded.rejects)

    return read


def change(op, after, before=None):
    return {"before": before, "after": after, "op": op, "ts_ms": NOON_US // 1000}


def with_schema(payload, **types):
    columns = [{"field": name} | kind for name, kind in types.items()]
    return {"schema": {"fields": [{"field": "after", "fields": columns}]}, "payload": payload}


def decimal(scale):
    return {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}


def test_an_update_with_an_id_passes_on_for_the_engine_to_match(read):
    outcome = read(change("c", CLEAN), change("u", CLEAN, CLEAN), **AFTER)
    assert outcome.records == [CLEAN] * 2


@pytest.mark.parametrize("before", [CLEAN, None, {"id": "t-1"}, dict.fromkeys(CLEAN) | {"id": 1}])
def test_an_update_without_an_id_is_no_second_payment(read, before):
    changes = [change("c", CLEAN), change("u", CLEAN, before), change("d", None, CLEAN)]
    for records, mapping in [(changes, AFTER), (map(with_schema, changes), PAYLOAD)]:
        outcome = read(*records, **mapping | NO_ID)
        assert (outcome.column("amount"), outcome.rejects) == ([950], [])


@pytest.mark.parametrize("pending", [{"ts": None}, {"dst": ""}, {"ts": "0001-01-01T00:00:00Z"}])
def test_the_update_that_completes_a_row_is_the_payment(read, pending):
    row = CLEAN | pending
    changes = change("c", row), change("u", CLEAN, row), change("u", CLEAN, CLEAN)
    outcome = read(*changes, **AFTER | NO_ID)
    assert (outcome.column("ts"), len(outcome.rejects)) == ([NOON], 1)


@pytest.mark.parametrize(
    ("envelope", "wrap"),
    [
        ("data", lambda change: {"specversion": "1.0", "data": change}),  # CloudEvents
        ("payload", lambda change: {"offset": 7, "payload": json.dumps(change)}),  # kcat -J
        ("value.payload", lambda change: {"key": 1, "value": {"payload": change}}),
        ("events.0", lambda change: {"events": [change]}),
    ],
)
def test_a_change_is_known_wherever_the_mapping_finds_it(read, envelope, wrap):
    pending, row = CLEAN | {"ts": None}, CLEAN | {"ts": NOON_US}
    changes = [change("c", pending), change("u", row, pending), change("u", row, row)]
    mapping = {part: f"{envelope}.{path}" for part, path in AFTER.items()} | NO_ID
    records = map(wrap, [*changes, change("d", None, row)])
    outcome = read(*records, timezone="Europe/Berlin", **mapping)
    assert (outcome.column("ts"), len(outcome.rejects)) == ([ELEVEN], 1)


def test_flattened_changes_are_known():
    row = {f"after.{key}": value for key, value in CLEAN.items()}
    decoded = decode(*(row | {"op": op} for op in "cud"), **AFTER | NO_ID)
    assert (decoded.kept.tolist(), decoded.skipped.tolist()) == ([0], [1, 2])


def test_unwrapped_changes_are_accounted_for():
    decoded = decode(*(CLEAN | {"__op": op, "payload": {}} for op in "rucd"), **NO_ID)
    assert (decoded.kept.tolist(), decoded.skipped.tolist()) == ([0, 2], [1, 3])
    assert decoded.is_snapshot.tolist() == [True, False]


def test_changes_that_were_saved_as_a_table(tmp_path):
    changes = [change("c", CLEAN), change("u", CLEAN, CLEAN), change("d", None, CLEAN)]
    pq.write_table(pa.Table.from_pylist(changes), tmp_path / "a.parquet")
    write(tmp_path / "a.csv", [CLEAN | {"__op": op} for op in "cud"])
    write(tmp_path / "b.csv", [CLEAN | {"__deleted": each} for each in ("false", "true")])
    for outcome in (
        load(tmp_path / "a.parquet", **AFTER | NO_ID),
        load(tmp_path / "a.csv", **NO_ID),
        load(tmp_path / "b.csv", **NO_ID),
    ):
        assert (outcome.column("amount"), outcome.rejects) == ([950], [])


def test_a_ledgers_own_op_and_balances_are_no_change_event(tmp_path):
    records = [CLEAN | {"op": op, "before": 10, "after": 5} for op in "dtu"]
    assert len(decode(*records, **NO_ID).kept) == 3
    assert len(load(write(tmp_path / "a.csv", records), **NO_ID).records) == 3


def test_a_file_of_nothing_but_updates_asks_for_an_id(tmp_path):
    with pytest.raises(EddywatchError, match="updates with no --id"):
        load(write(tmp_path / "a.jsonl", [change("u", CLEAN)]), **AFTER | NO_ID)


@pytest.mark.parametrize(
    ("name", "ts", "expected"),
    [
        ("io.debezium.time.Timestamp", NOON_US // 1000, ELEVEN),
        ("io.debezium.time.MicroTimestamp", NOON_US, ELEVEN),
        ("io.debezium.time.NanoTimestamp", NOON_US * 1000, ELEVEN),
        ("org.apache.kafka.connect.data.Timestamp", NOON_US // 1000, ELEVEN),
        ("io.debezium.time.IsoTimestamp", NOON, ELEVEN),
        ("io.debezium.time.Date", 20513, "2026-02-28T23:00:00Z"),
        ("io.debezium.time.ZonedTimestamp", NOON, NOON),
        (None, NOON_US // 1000, NOON),
    ],
)
def test_a_column_without_a_zone_is_a_wall_clock_time(read, name, ts, expected):
    record = with_schema(change("c", CLEAN | {"ts": ts}), ts={"name": name} if name else {})
    assert read(record, timezone="Europe/Berlin", **PAYLOAD).column("ts") == [expected]


@pytest.mark.parametrize(
    ("ts", "source", "expected"),
    [
        (NOON_US, "after.ts", ELEVEN),
        (NOON_US // 1000, "after.ts", ELEVEN),
        (NOON_US // 10**6, "after.ts", NOON),
        (NOON_US, "ts_ms", NOON),
    ],
)
def test_so_it_is_without_a_schema(read, ts, source, expected):
    settings = AFTER | {"ts": source, "timezone": "Europe/Berlin"}
    assert read(change("c", CLEAN | {"ts": ts}), **settings).column("ts") == [expected]


def test_a_date_and_a_time_of_day_make_a_time_and_stay_numbers_in_an_id(read):
    types = {"day": {"name": "io.debezium.time.Date"}, "at": {"name": "io.debezium.time.MicroTime"}}
    record = with_schema(change("c", CLEAN | {"day": 20513, "at": 43_200_000_000}), **types)
    both = "payload.after.day+payload.after.at"
    outcome = read(record, **PAYLOAD | {"ts": both, "id": both})
    assert outcome.records == [CLEAN | {"id": "20513/43200000000"}]


def test_a_connect_decimal_is_a_number_in_any_field_and_either_form(read):
    row = {"id": "Kg==", "src": "MDk=", "dst": {"scale": 1, "value": "ZA=="}, "amount": "AXMY"}
    types = {"id": decimal(0), "src": decimal(0), "amount": decimal(2), "ts": decimal(0)}
    record = with_schema(change("c", row | {"ts": "aaQqQA=="}), **types)
    assert read(record, **PAYLOAD).records == [CLEAN | {"id": "42", "src": "12345", "dst": "10"}]


def test_each_record_is_read_by_its_own_schema(read):
    payload = change("c", CLEAN | {"amount": "AXMY"})
    records = [with_schema(payload, amount=decimal(scale)) for scale in (2, 2, 3, 2)]
    assert read(*records, **PAYLOAD).column("amount") == [950, 950, 95, 950]


def test_a_decimal_without_its_schema_is_no_money(read):
    texts = ["ABC1", "DQE5", "AXMY", "/w==", "USD5", "EUR12345", "GHS 1", "1250"]
    outcome = read(*(change("c", CLEAN | {"amount": text}) for text in texts), **AFTER)
    assert outcome.column("amount") == [5, 12345, 1, 1250]
    assert ["decimal.handling.mode" in each.message for each in outcome.rejects] == [True] * 4


def test_mongodbs_document_is_json_inside_a_string(read):
    document = CLEAN | {
        "id": {"$oid": "00ff"},
        "src": {"$numberLong": "12345678901234567"},
        "dst": 10**25 + 1,
        "amount": {"$numberDecimal": "1.250"},
        "ts": {"$date": NOON_US // 1000},
    }
    record = change("c", json.dumps(document))
    expected = {"id": "00ff", "src": "12345678901234567", "dst": f"{10**25 + 1}", "amount": 1.25}
    assert read(record, timezone="Asia/Tokyo", **AFTER).records == [CLEAN | expected]
    assert "'after.src'" in decode(record).rejects[0].message


@pytest.mark.parametrize(
    "rest",
    [
        '{"a":1}}',
        '{"a":{},"payload":2}}',
        'null,"schema":{"later":1}}',
        '{"a":NaN}}',
    ],
)
def test_an_envelope_whose_schema_is_known_parses_as_any_json(rest):
    for schema in '{"name":"a"}', '{"name":"b"}', '{"name":"a"}', '{"name":{},"payload":0}':
        text = f'{{"schema":{schema},"payload":{rest}'
        assert repr(parse_json(text.encode())) == repr(json.loads(text))
