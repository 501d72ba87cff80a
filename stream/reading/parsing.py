"""Parses a message as JSON, or says why it is not JSON."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import orjson

from eddywatch.stream.reading.rejects import (
    MAX_NESTING,
    MAX_RECORD_BYTES,
    UnusableRecord,
    too_large,
    unexpected,
)

REGISTRY_MAGIC = b"\0"
_AVRO_MAGICS = (REGISTRY_MAGIC, b"Obj\x01", b"\xc3\x01")  # and Avro's file and single-object forms
_ENVELOPE, _PAYLOAD = b'{"schema":{', b'},"payload":'  # as Connect's JsonConverter writes them
_CACHED_SCHEMAS = 4  # a topic has one table, and two schemas while that is altered
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')  # the last string may be cut short


def parse_json(data: bytes) -> Any:
    if len(data) > MAX_RECORD_BYTES:
        raise too_large()
    try:
        return (data.startswith(_ENVELOPE) and _parse_envelope(data)) or orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if _depth_at_end(error.doc[: error.pos]) > MAX_NESTING:
            raise _too_deep() from None
        return parse_exactly(data)


def parse_objects(values: Sequence[Any]) -> list[Any] | None:
    """What `parse_json` gives for each, if all are objects that orjson takes. Otherwise None."""
    with suppress(TypeError, orjson.JSONDecodeError):
        if max(map(len, values), default=0) <= MAX_RECORD_BYTES:
            records = list(map(orjson.loads, values))
            return records if set(map(type, records)) == {dict} else None
    return None


def _parse_envelope(data: bytes) -> Any:
    """Parses Kafka Connect's envelope, or gives None. Its schema, which is most of each message
    and seldom changes, is parsed only once."""
    if (comma := data.rfind(_PAYLOAD) + 1) == 0:
        return None
    try:
        return _parse_schema(data[:comma]) | orjson.loads(b"{" + data[comma + 1 :])
    except orjson.JSONDecodeError:
        return None


@lru_cache(_CACHED_SCHEMAS)
def _parse_schema(beginning: bytes) -> Any:
    return orjson.loads(beginning + b"}")


def parse_exactly(data: bytes) -> Any:
    """Parses with the slower json module, for what orjson gets wrong or refuses.

    It keeps every digit of an integer past 64 bits, which orjson rounds. It also accepts the NaN
    that Python's producers write, so that a reject can name the field.
    """
    if not data.strip():
        raise UnusableRecord("empty", "expected a JSON object, got an empty record")
    if data.startswith(_AVRO_MAGICS):
        raise UnusableRecord(
            "unexpected_avro",
            "expected JSON, got what looks like Avro; "
            "for Avro in a Schema Registry's framing, set --schema-registry",
        )
    try:
        return json.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        way_out = "for a file, set --encoding; on a topic, Avro needs --schema-registry"
        raise unexpected("not_utf8", "JSON in UTF-8", data[:40], way_out) from None
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise unexpected("not_json", "JSON", data.decode(), str(error)[:100]) from None


def _depth_at_end(text: str) -> int:
    """How many arrays and objects are still open after this beginning of a JSON document."""
    bare = _STRING.sub("", text)
    return bare.count("[") + bare.count("{") - bare.count("]") - bare.count("}")


def _too_deep() -> UnusableRecord:
    return UnusableRecord("too_deep", f"expected JSON nested at most {MAX_NESTING:,} deep")
