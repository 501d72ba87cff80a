import base64
import io
import json
import socket
import sys
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import UUID

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import Fields, TransactionDecoder
from eddywatch.stream.reading.label_messages import LabelDecoder
from tests.stream.reading.forms import CLEAN, NOON_US, decode


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


TRANSFER = record(
    "Transfer",
    id=["null", "string"],
    src="string",
    dst="string",
    amount={"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    ts={"type": "long", "logicalType": "timestamp-millis"},
)
TYPED = CLEAN | {"amount": Decimal("950.00"), "ts": datetime(2026, 3, 1, 12, tzinfo=UTC)}
WHOLE = record(
    "Whole",
    **{each["name"]: each["type"] for each in TRANSFER["fields"]},
    currency="int",
    status={"type": "enum", "name": "Status", "symbols": ["SETTLED", "DECLINED"]},
    balance=TRANSFER["fields"][3]["type"],
    device=["null", {"type": "fixed", "name": "Device", "size": 16}],
)
ENTRIES = {
    "/schemas/ids/1": {"schema": json.dumps(TRANSFER)},
    "/subjects/a%2Fb/versions/3": {"schema": json.dumps(TRANSFER)},
    "/schemas/ids/2": {
        "schema": json.dumps(record("Change", after=["null", "Transfer"], op="string")),
        "references": [{"name": "Transfer", "subject": "a/b", "version": 3}],
    },
    "/schemas/ids/3": {"schema": "{}", "schemaType": "JSON"},
    "/schemas/ids/4": {"schema": "message Transfer {}", "schemaType": "PROTOBUF"},
    "/schemas/ids/5": {"schema": json.dumps(record("Chain", next=["null", "Chain"]))},
    "/schemas/ids/6": {"schema": json.dumps(record("Many", a={"type": "array", "items": "null"}))},
    "/schemas/ids/7": {"schema": json.dumps(record("Broken", a="Nowhere"))},
    "/schemas/ids/8": {"schema": json.dumps(WHOLE)},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, body = 404, {"error_code": 40403}
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:hunter2").decode():
            status, body = 401, {"error_code": 401}
        elif self.server.failures:
            status, body = self.server.failures.pop(), {"error_code": 50001}
        elif self.path in ENTRIES:
            status, body = 200, ENTRIES[self.path]
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def registry():
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        pytest.MonkeyPatch.context() as p,
    ):
        p.setenv("no_proxy", "127.0.0.1")
        server.asked, server.failures = [], []
        server.settings = {
            "schema_registry": f"http://127.0.0.1:{server.server_port}/",
            "schema_registry_user": "me",
            "schema_registry_password": "hunter2",
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def framed(number, data):
    return b"\0" + number.to_bytes(4) + data


def avro(value, schema=TRANSFER):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


GOOD = framed(1, avro(TYPED))


def test_avro_means_what_json_means_and_its_schema_is_fetched_once(registry):
    registry.asked.clear()
    decoded = decode(GOOD, CLEAN, GOOD, framed(3, json.dumps(CLEAN).encode()), **registry.settings)
    assert decoded.transactions.records() == [CLEAN] * 4
    assert registry.asked == ["/schemas/ids/1", "/schemas/ids/3"]


def test_the_whole_record_is_read_from_its_types(registry):
    rest = {
        "currency": 978,
        "status": "DECLINED",
        "balance": Decimal("17.00"),
        "device": bytes(15) + b"\1",
    }
    mapping = {"failed": "declined", "attributes": "balance", "entities": "device"}
    decoded = decode(framed(8, avro(TYPED | rest, WHOLE)), **mapping, **registry.settings)
    [read] = decoded.transactions.records()
    assert (read["currency"], read["failed"], read["attributes"]) == (
        "EUR",
        True,
        {"balance": "17"},
    )
    assert read["entities"] == {"device": str(UUID(int=1))}


def test_a_change_whose_schema_refers_to_another(registry):
    schema = record("Change", after=["null", TRANSFER], op="string")
    changes = [{"after": TYPED, "op": "c"}, {"after": None, "op": "d"}]
    mapping = {part: f"after.{part}" for part in CLEAN} | registry.settings
    decoded = decode(*(framed(2, avro(each, schema)) for each in changes), **mapping)
    assert (decoded.transactions.records(), decoded.skipped.tolist()) == ([CLEAN], [1])


@pytest.mark.parametrize(
    ("value", "code", "said"),
    [
        (b"\0\0", "bad_avro", "number"),
        (GOOD[:-3], "bad_avro", "does not fit"),
        (GOOD + b"\0", "bad_avro", "goes on"),
        (framed(1, b"\0\2A\2B" + avro(b"\1" * 999_999, "bytes") + b"\0"), "bad_amount", "invalid"),
        (GOOD + bytes(1 << 20), "too_large", "bytes"),
        (framed(99, b""), "unknown_schema", "99"),
        (framed(4, b""), "unknown_schema", "PROTOBUF"),
        (framed(5, b"\2" * 500_000), "unknown_schema", "contains itself"),
        (framed(6, avro(2**62, "long")), "unknown_schema", "items are empty"),
        (framed(7, b""), "unknown_schema", "Nowhere"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_avro_is_rejected_and_the_stream_goes_on(registry, value, code, said):
    decoded = decode(value, GOOD, **registry.settings)
    [reject] = decoded.rejects
    assert (reject.code, decoded.kept.tolist()) == (code, [1])
    assert said in reject.message


@settings(max_examples=50, deadline=None)
@given(st.integers(5, len(GOOD)), st.binary(max_size=12))
def test_damaged_avro_is_accounted_for(registry, offset, noise):
    decoded = decode(GOOD[:offset] + noise + GOOD[offset + len(noise) :], **registry.settings)
    assert len(decoded.kept) + len(decoded.rejected) == 1


def test_a_missing_schema_is_asked_for_once_a_second(registry, monkeypatch):
    decoder, early = TransactionDecoder(Fields(**registry.settings)), framed(99, avro(TYPED))
    registry.asked.clear()
    monkeypatch.setattr("eddywatch.stream.reading.avro.monotonic", lambda: 0)
    assert len(decoder.decode([early] * 50, ["0"] * 50, [0] * 50).rejects) == 50
    assert registry.asked == ["/schemas/ids/99"]
    monkeypatch.setitem(ENTRIES, "/schemas/ids/99", ENTRIES["/schemas/ids/1"])
    monkeypatch.setattr("eddywatch.stream.reading.avro.monotonic", lambda: 1)
    assert decoder.decode([early], ["0"], [0]).transactions.records() == [CLEAN]


def test_a_passing_failure_is_retried(registry):
    registry.failures = [503]
    assert decode(GOOD, **registry.settings).kept.tolist() == [0]


@pytest.mark.parametrize("failures", [[500] * 3, [404], [200]])
def test_a_failing_registry_stops_decoding_and_is_not_remembered(registry, failures):
    registry.failures = list(failures)
    decoder = TransactionDecoder(Fields(**registry.settings))
    with pytest.raises(EddywatchError, match="--schema-registry"):
        decoder.decode([GOOD], ["0"], [0])
    assert decoder.decode([GOOD], ["0"], [0]).kept.tolist() == [0]


def test_a_registry_that_cannot_be_reached_rejects_nothing(registry):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(EddywatchError, match="did not answer"):
            decode(GOOD, schema_registry=f"http://127.0.0.1:{deaf.getsockname()[1]}")


def test_a_wrong_password_is_named_but_not_shown(registry):
    with pytest.raises(EddywatchError, match=r"401.*EDDYWATCH_SCHEMA_REGISTRY_PASSWORD") as error:
        decode(GOOD, **registry.settings | {"schema_registry_password": "hunter3"})
    assert "hunter" not in str(error.value)


@pytest.mark.parametrize("decoder", [TransactionDecoder, LabelDecoder])
def test_without_the_extra(registry, monkeypatch, decoder):
    monkeypatch.delitem(sys.modules, "eddywatch.stream.reading.avro", raising=False)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(EddywatchError, match=r"\[avro\]"):
        decoder(Fields(**registry.settings))


def registered(monkeypatch, schema, references=()):
    entry = {"schema": json.dumps(schema), "references": list(references)}
    monkeypatch.setitem(ENTRIES, "/schemas/ids/50", entry)


def untyped(kinds, values):
    """A message with these raw values, which a writer of logical types would refuse."""
    bare = (kind if isinstance(kind, str) else kind | {"logicalType": None} for kind in kinds)
    return framed(50, b"".join(map(avro, values, bare)))


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def test_several_event_types_as_a_union_of_references(registry, monkeypatch):
    login = record("Login", user="string")
    monkeypatch.setitem(ENTRIES, "/subjects/login/versions/1", {"schema": json.dumps(login)})
    references = [{"subject": "login", "version": 1}, {"subject": "a/b", "version": 3}]
    registered(monkeypatch, ["Login", "Transfer"], references)
    values = [framed(50, avro(each, [login, TRANSFER])) for each in ({"user": "A"}, TYPED)]
    decoded = decode(*values, **registry.settings)
    assert decoded.transactions.records() == [CLEAN]
    assert [reject.code for reject in decoded.rejects] == ["missing_field"]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (logical("long", "timestamp-micros"), 2**63 - 1),
        (logical("long", "local-timestamp-millis"), -(2**63)),
        (logical("int", "date"), 2**31 - 1),
        (logical("long", "time-micros"), 86_400_000_000),
        (logical("string", "uuid"), ""),
        (logical("bytes", "decimal", precision=4), b"\1" * 100),
        ("string", b"\xff"),
    ],
)
def test_a_bad_value_costs_its_record_only_if_it_is_mapped(registry, monkeypatch, kind, value):
    registered(monkeypatch, record("T", src="string", dst="string", ts="string", extra=kind))
    kinds = ["string"] * 3 + ["bytes" if kind == "string" else kind]
    message = untyped(kinds, ["A", "B", CLEAN["ts"], value])
    assert decode(message, **registry.settings).kept.tolist() == [0]
    assert decode(message, ts="extra", **registry.settings).rejected.tolist() == [0]


@pytest.mark.parametrize("name", ["uuid", None])
def test_sixteen_bytes_are_a_uuid(registry, monkeypatch, name):
    id, kind = UUID(int=2**127 + 5), logical("fixed", name, size=16) | {"name": "Id"}
    registered(monkeypatch, record("T", id=kind, src="string", dst="string", ts="string"))
    message = untyped([kind, *["string"] * 3], [id.bytes, "A", "B", CLEAN["ts"]])
    assert decode(message, **registry.settings).transactions["id"].tolist() == [str(id)]


@pytest.mark.parametrize(
    ("kind", "hour"),
    [
        ({"type": "long", "connect.name": "io.debezium.time.Timestamp"}, 11),
        (logical("long", "timestamp-millis"), 11),
        ({"type": "long"}, 12),
    ],
)
def test_debeziums_types_and_updates(registry, monkeypatch, kind, hour):
    number = record("VariableScaleDecimal", scale="int", value="bytes")
    row = record("Row", src=number, dst="string", ts=kind)
    schema = record("Change", before=["null", row], after=["null", "Row"], op="string")
    registered(monkeypatch, schema)
    after = {"src": {"scale": 0, "value": b"\x30\x39"}, "dst": "B", "ts": NOON_US // 1000}
    changes = [{"before": None, "op": "c"}, {"before": after, "op": "u"}]
    values = [framed(50, avro(each | {"after": after}, schema)) for each in changes]
    mapping = {part: f"after.{part}" for part in after} | registry.settings
    [read] = decode(*values, timezone="Europe/Berlin", **mapping).transactions.records()
    assert (read["src"], read["ts"]) == ("12345", f"2026-03-01T{hour}:00:00Z")
