"""The speed workload in each form that a topic may have it."""

import io
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import orjson

Payment = dict[str, Any]
"""A row of `workload.table`."""

ATTRIBUTES = {"channel": 4, "country": 40, "category": 300, "terminal": 3}
ENTITIES = {"device": 150_000, "address": 50_000}
"""The number of values of each."""

_SOURCE = {"version": "3.0.8.Final", "connector": "postgresql", "name": "bank", "snapshot": "false"}
_AVRO = {
    "type": "record",
    "name": "Payment",
    "fields": [
        *({"name": name, "type": "string"} for name in ("id", "src", "dst")),
        {"name": "amount", "type": "double"},
        {"name": "ts", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    ],
}


def as_json(payment: Payment) -> bytes:
    return orjson.dumps(payment, option=orjson.OPT_UTC_Z)


def with_fields(payment: Payment) -> bytes:
    sender = int(payment["src"][1:])
    fields = {name: f"{name[0]}{sender % count}" for name, count in (ATTRIBUTES | ENTITIES).items()}
    return as_json(payment | fields)


def as_debezium(payment: Payment) -> bytes:
    ts_ms = int(payment["ts"].timestamp() * 1000)
    source = _SOURCE | {"ts_ms": ts_ms, "db": "bank", "schema": "public", "table": "payments"}
    return as_json({"before": None, "after": payment, "source": source, "op": "c", "ts_ms": ts_ms})


def avro_encoder() -> Callable[[Payment], bytes]:
    """For the schema that `registry` serves."""
    import fastavro  # an extra

    schema = fastavro.parse_schema(_AVRO)

    def as_avro(payment: Payment) -> bytes:
        fastavro.schemaless_writer(body := io.BytesIO(), schema, payment)
        return b"\0\0\0\0\1" + body.getvalue()

    return as_avro


@contextmanager
def registry() -> Iterator[str]:
    """The address of a Schema Registry on this machine, with one schema."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(orjson.dumps({"schema": orjson.dumps(_AVRO).decode()}))

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
