"""Kafka Connect's envelope and schema, and Debezium's change events, wrapped or unwrapped."""

from typing import Any

from eddywatch.stream.reading.logical_types import (
    CONNECT_DECIMAL,
    CONVERTERS,
    Instant,
    WallClock,
    convert,
    decimal,
)
from eddywatch.stream.reading.nested import Record, follow, is_number

ENVELOPE_KEYS = frozenset({"payload", "op", "__op", "__deleted"})
"""A record with none of these is no change event."""

DELETE, UPDATE, SNAPSHOT = "d", "u", "r"
NO_ROW = (DELETE, "t", "m")  # and a truncate, and a message in PostgreSQL's log


def operation(record: Record) -> str | None:
    """The change's `op`. Kafka Connect's envelope around null counts as a delete."""
    change = record.get("payload", record)
    if type(change) is not dict:
        return DELETE if change is None and record.keys() == {"schema", "payload"} else None
    if "op" in change and ("after" in change or "before" in change or "source" in change):
        op = change["op"]
        if type(op) is str and (op not in NO_ROW or change.get("after") is None):
            return op
    if change.get("__deleted") in ("true", True):
        return DELETE
    op = change.get("__op", "c" if "__deleted" in change else None)
    return op if type(op) is str else None


def as_before(record: Record) -> Record | None:
    """An update with its row as it was before, if it shows more of that than the key."""
    change = record.get("payload", record)
    before, after = change.get("before"), change.get("after")
    if type(before) is dict and type(after) is dict:
        if after.keys() - before.keys() or sum(each is not None for each in before.values()) < 2:
            return None
    elif type(before) is not str:
        return None
    change = change | {"after": before}
    return record | {"payload": change} if "payload" in record else change


def typed(value: Any, schema: Any, path: list[str]) -> Any:
    """The value at this path in the payload, as the type that the envelope's schema gives it."""
    try:
        for key in path:
            if "items" in schema and is_number(key):
                schema = schema["items"]
                continue
            for field in schema["fields"]:
                if field["field"] == key:
                    schema = field
                    break
            else:
                return value
        if "name" not in schema:
            return value
        if (name := schema["name"]) == CONNECT_DECIMAL and type(value) is str:
            return decimal(value, follow(schema, ["parameters", "scale"]))
        return convert(name, value) if name in CONVERTERS else value
    except (KeyError, TypeError):  # it is no Connect schema
        return value


def wall_clock(value: Any, record: Record, path: list[str]) -> Any:
    """The time in a change's own column, as the wall-clock time that it is.

    Debezium writes a column that has a zone as text, and one that has none as milliseconds or
    finer. Where a schema says that the number is a plain integer, it stays an epoch time.
    """
    change = record.get("payload", record)
    key, parents = path[-1], path[1:-1] if "payload" in record else path[:-1]
    if "op" in change:
        is_column = parents == ["after"] and type(change.get("after")) is dict
    else:
        is_column = not parents and not key.startswith("__")
    if not is_column:
        return value
    if type(value) is int and value >= 1e11 and record.get("schema") is None:
        return WallClock(value * 1000 if value < 1e14 else value if value < 1e17 else value // 1000)
    return WallClock(value.ts_us) if type(value) is Instant else value
