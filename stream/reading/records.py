"""Finds a transaction's parts in nested records: a topic's messages, or JSON lines."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import REQUIRED, Fields, flag
from eddywatch.stream.reading.instants import RecordTime
from eddywatch.stream.reading.parsing import REGISTRY_MAGIC, parse_exactly, parse_json
from eddywatch.stream.reading.rejects import Unusable, show, show_names, unexpected
from eddywatch.stream.reading.rules import Raw

PUBLISHED = "eddywatch"
"""A record with this key set to 1 has been mapped already, and uses the default names."""

Record = dict[str, Any]

_ABSENT: Any = object()
_ENVELOPE_KEYS = frozenset({"payload", "op", "__op", "__deleted"})
_CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"


class Records:
    def __init__(
        self, fields: Fields, parts: Sequence[str], parse: Callable[[bytes], Any] = parse_json
    ) -> None:
        self._fields = fields
        self._sources = {part: sources for part in parts if (sources := fields.sources(part))}
        self._parse = parse
        optional = (part for part in self._sources if part not in REQUIRED)
        self._unseen = [part for part in optional if not fields.is_default(part)]
        self._example: Record = {}

    def find(self, values: Sequence[Any], record_ts_us: Sequence[int] | None = None) -> Raw:
        """The raw parts of these messages. None is a tombstone."""
        raw, records = self._parse_all(values)
        self._unseen = [part for part in self._unseen if not self._is_in_any(part, records)]
        self._example = self._example or next(filter(None, records), {})
        columns = {part: self._column(part, records) for part in self._sources}
        columns.setdefault("id", [None] * len(records))  # a published id holds, even if unmapped
        if record_ts_us is not None and self._fields.kafka_time:
            columns["ts"] = [RecordTime(int(record_ts_us[index])) for index in raw.found]
        for row, record in enumerate(records):
            if PUBLISHED in record and record[PUBLISHED] == 1:
                for part, column in columns.items():
                    column[row] = record.get(part)
            elif "schema" in record and "amount" in columns:
                columns["amount"][row] = _scaled(
                    columns["amount"][row], record["schema"], self._sources["amount"][0]
                )
        problems = self._restore_digits(columns, [values[index] for index in raw.found])
        for part in reversed(REQUIRED):
            for row in _rows_where_absent(columns[part], len(self._sources[part]) > 1):
                problems[row] = self._missing(part, records[row], record_ts_us is not None)
        raw.unusable |= {raw.found[row]: problem for row, problem in problems.items()}
        raw.found = _without(raw.found, problems)
        raw.columns = {part: _without(column, problems) for part, column in columns.items()}
        return raw

    def check_mapping(self) -> None:
        """Refuses an optional part that was mapped by hand, if no record so far has had it."""
        if self._unseen and self._example:
            wanted = (f"{show(getattr(self._fields, p))} ({flag(p)})" for p in self._unseen)
            raise EddywatchError(
                f"no record has {', '.join(wanted)}. The first has {_show_paths(self._example)}"
            )

    def _is_in_any(self, part: str, records: list[Record]) -> bool:
        columns = [_values(records, source, _ABSENT) for source in self._sources[part]]
        is_mapped = all(any(value is not _ABSENT for value in column) for column in columns)
        return is_mapped or any(record.get(PUBLISHED) == 1 for record in records)

    def _parse_all(self, values: Sequence[Any]) -> tuple[Raw, list[Record]]:
        raw, records = Raw(), []
        for index, value in enumerate(values):
            try:
                record = None if value is None else self._parse(value)
            except Unusable as problem:
                raw.unusable[index] = Unusable(problem.code, problem.message)  # frees its frames
                continue
            if type(record) is dict and (_ENVELOPE_KEYS.isdisjoint(record) or not _deletes(record)):
                raw.found.append(index)
                records.append(record)
                if not _ENVELOPE_KEYS.isdisjoint(record) and (op := _operation(record)):
                    raw.operations[index] = op
            elif record is None or type(record) is dict:
                raw.skipped.append(index)
            else:
                expected = "one JSON object, not an array" if type(record) is list else "an object"
                raw.unusable[index] = unexpected("not_object", expected, record)
        return raw, records

    def _column(self, part: str, records: list[Record]) -> list[Any]:
        default = _ABSENT if part in REQUIRED else None
        columns = [_values(records, source, default) for source in self._sources[part]]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def _restore_digits(
        self, columns: dict[str, list[Any]], values: list[bytes]
    ) -> dict[int, Unusable]:
        """Reads names again where orjson may have rounded a long integer to a float."""
        problems = {}
        for part in ("src", "dst", "id"):
            column = columns[part]
            if part not in self._sources or {float, tuple}.isdisjoint(map(type, column)):
                continue
            for row, value in enumerate(column):
                if _rounded(value) and not values[row].startswith(REGISTRY_MAGIC):
                    try:
                        [column[row]] = self._column(part, [parse_exactly(values[row])])
                    except Unusable as problem:
                        problems[row] = problem
        return problems

    def _missing(self, part: str, record: Record, on_topic: bool) -> Unusable:
        way_out = f"map it with {flag(part)}"
        if part == "ts" and on_topic:
            way_out += ", or use Kafka's record time with --kafka-time"
        wanted, found = show(getattr(self._fields, part)), _show_paths(record)
        return Unusable("missing_field", f"no field {wanted} among {found}; {way_out}")


def _values(records: list[Record], source: str, default: Any) -> list[Any]:
    if "." not in source:
        return [record.get(source, default) for record in records]
    path = source.split(".")
    return [each[source] if source in each else _follow(each, path, default) for each in records]


def _follow(value: Any, path: list[str], default: Any) -> Any:
    for key in path:
        if type(value) is not dict or key not in value:
            return default
        value = value[key]
    return value


def paths_in(record: Record, depth: int = 3) -> Iterator[str]:
    """The dotted paths that a user could map."""
    for key, value in record.items():
        if type(value) is not dict or not value or depth == 1:
            yield key
        elif key not in ("schema", "before"):
            yield from (f"{key}.{path}" for path in paths_in(value, depth - 1))


def _show_paths(record: Record) -> str:
    return show_names(list(islice(paths_in(record), 40)))


def _rows_where_absent(column: list[Any], several: bool) -> list[int]:
    if several:
        return [row for row, each in enumerate(column) if type(each) is tuple and _ABSENT in each]
    return [row for row, value in enumerate(column) if value is _ABSENT]


def _without(column: list[Any], rows: dict[int, Unusable]) -> list[Any]:
    return [value for row, value in enumerate(column) if row not in rows] if rows else column


def _rounded(value: object) -> bool:
    if type(value) is tuple:
        return any(map(_rounded, value))
    return type(value) is float and abs(value) >= 2**63


def _operation(record: Record) -> str | None:
    change = record.get("payload", record)
    if type(change) is not dict:
        return None
    op = change.get("op") if "after" in change else change.get("__op")
    return op if type(op) is str else None


def _deletes(record: Record) -> bool:
    """Whether this is a Debezium delete or truncate, or Kafka Connect's envelope around null."""
    change = record.get("payload", record)
    if type(change) is not dict:
        return change is None and record.keys() == {"schema", "payload"}
    if change.get("op") in ("d", "t") and ("before" in change or "after" in change):
        return change.get("after") is None
    return change.get("__deleted") in ("true", True)


def _scaled(amount: Any, schema: Any, source: str) -> Any:
    """Pairs a Kafka Connect decimal with its scale, which is in the envelope's schema."""
    if type(amount) is not str:
        return amount
    for key in source.split(".")[1:]:
        fields = _follow(schema, ["fields"], None)
        fields = fields if type(fields) is list else []
        schema = next((each for each in fields if _follow(each, ["field"], None) == key), None)
    if _follow(schema, ["name"], None) != _CONNECT_DECIMAL:
        return amount
    return {"scale": _follow(schema, ["parameters", "scale"], None), "value": amount}
