"""Kafka Connect's envelope and schema, and Debezium's change events, wrapped or unwrapped."""

from typing import Any

from eddywatch.stream.reading.logical_types import Instant, WallClock, as_time
from eddywatch.stream.reading.nested import JsonObject, follow, is_number, parse_embedded

ENVELOPE_KEYS = frozenset({"payload", "op", "__op", "__deleted"})
"""A record with none of these is no change event."""

DELETE, UPDATE, SNAPSHOT = "d", "u", "r"
NO_ROW = (DELETE, "t")  # and a truncate


def envelope_of(source: str) -> list[str]:
    """The path to the change event, from a mapped field: `value.after.payer` gives `value`."""
    keys = source.split(".")
    return keys[: keys.index("after")] if "after" in keys[:-1] else []


def operation(record: JsonObject, envelope: list[str]) -> str | None:
    """The change's `op`. Kafka Connect's envelope around null counts as a delete."""
    if not envelope and ENVELOPE_KEYS.isdisjoint(record):
        return None
    change, _ = _change(record, envelope)
    if "op" in change and ("after" in change or "before" in change):
        op, after = change["op"], change.get("after")
        if type(op) is str and (after is None if op in NO_ROW else type(after) in (dict, str)):
            return op
    elif type(op := change.get("op")) is str and any(key.startswith("after.") for key in change):
        return op  # flattened, as by Kafka Connect's Flatten
    if change.get("__deleted") in ("true", True):
        return DELETE
    if change.get("payload", 0) is None and record.keys() == {"schema", "payload"}:
        return DELETE
    op = change.get("__op", "c" if "__deleted" in change else None)
    return op if type(op) is str else None


def as_before(record: JsonObject, envelope: list[str]) -> JsonObject | None:
    """A copy of an update whose `after` is its `before`. None if `before` has only the key."""
    change, at = _change(record, envelope)
    before, after = change.get("before"), change.get("after")
    if type(before) is dict and type(after) is dict:
        if after.keys() - before.keys() or sum(each is not None for each in before.values()) < 2:
            return None
    elif type(before) is not str:
        return None
    return _with(record, [*at, "after"], before)


def is_same_schema(schema: Any, other: Any) -> bool:
    try:
        return bool(schema == other)
    except RecursionError:
        return False


def type_at(schema: Any, path: list[str]) -> tuple[Any, Any]:
    """The name and the scale that a Connect schema gives the value at this path in its payload."""
    try:
        for key in path:
            if "items" in schema and is_number(key):
                schema = schema["items"]
            else:
                schema = next(each for each in schema["fields"] if each["field"] == key)
    except (KeyError, TypeError, StopIteration):
        return None, None
    name = follow(schema, ["name"])
    return name if type(name) is str else None, follow(schema, ["parameters", "scale"])


def wall_clock(value: Any, record: JsonObject, path: list[str], envelope: list[str]) -> Any:
    """Marks a numeric time in a change event's row as a local time in --timezone.

    Debezium writes a column that has a zone as text, and one that has none as milliseconds or
    finer. Where a schema says that the number is a plain integer, it stays an epoch time.
    """
    change, at = _change(record, envelope)
    key, parents = path[-1], path[len(at) : -1]
    if "op" in change and "after" in change:
        is_column = parents == ["after"] and type(change.get("after")) is dict
    else:
        is_column = not parents and not key.startswith("__")
    if not is_column:
        return value
    if type(value) is int and value >= 1e11 and record.get("schema") is None:
        return WallClock(value * 1000 if value < 1e14 else value if value < 1e17 else value // 1000)
    return WallClock(time.ts_us) if type(time := as_time(value)) is Instant else value


def _change(record: JsonObject, envelope: list[str]) -> tuple[JsonObject, list[str]]:
    """The change event inside the mapped envelope or Kafka Connect's, and the path to it."""
    if envelope and type(change := parse_embedded(follow(record, envelope))) is dict:
        return change, envelope
    is_row = "__op" in record or "__deleted" in record  # it may have a column `payload`
    if type(payload := record.get("payload")) is dict and not is_row:
        return payload, ["payload"]
    return record, []


def _with(holder: Any, path: list[str], value: Any) -> JsonObject:
    """A copy that has this value at the path."""
    members = found if type(found := parse_embedded(holder)) is dict else {}
    key, *rest = path
    return members | {key: _with(follow(holder, [key]), rest, value) if rest else value}
