"""Finds a transaction's parts in nested records: a topic's messages, or JSON lines."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import compress, groupby, islice
from operator import not_
from typing import Any

from eddywatch.stream.field_lists import GROUPS, group_and_name
from eddywatch.stream.fields import LABELS, REQUIRED, TIMES, Fields, flag
from eddywatch.stream.reading import debezium
from eddywatch.stream.reading.cells import take
from eddywatch.stream.reading.logical_types import Instant, LogicalTime, as_time, of_type, unwrap
from eddywatch.stream.reading.nested import ABSENT, JsonObject, paths_in, values_along, values_at
from eddywatch.stream.reading.parsing import (
    REGISTRY_MAGIC,
    parse_exactly,
    parse_json,
    parse_objects,
)
from eddywatch.stream.reading.raw_batch import RawBatch, as_one
from eddywatch.stream.reading.rejects import UnusableRecord, show, show_names, unexpected
from eddywatch.stream.reading.texts import Canonical

PUBLISHED = "eddywatch"
"""A record with this key set to 1 has been mapped already, and uses the default names."""

_NAMES = ("src", "dst", "id")
_MAY_BE_ABSENT = ("id", "amount", "currency", *LABELS)
"""The parts for which no column means the same as a column of nulls."""

_ROUNDED_FROM = 2.0**63
_MAX_NAMES, _MAX_NAME_CHARS = 100, 200  # of the fields that an error may list


class RecordExtractor:
    """An extractor of each part's raw values from JSON or Avro records.

    Args:
        fields: The field mapping.
        parts: The parts to extract.
        parse: Turns a message's bytes into a record.
        constants: Fields to add to every record, as from a partition folder's name.
    """

    def __init__(
        self,
        fields: Fields,
        parts: Sequence[str],
        parse: Callable[[bytes], Any] = parse_json,
        constants: dict[str, str] | None = None,
    ) -> None:
        self._fields = fields
        self._sources = {part: sources for part in parts if (sources := fields.sources(part))}
        self._mapped = [part for part in self._sources if fields.is_mapped(part)]
        self._is_in_payload = any("payload." in fields.mapping(part) for part in self._sources)
        self._names = [part for part in self._sources if part in (*_NAMES, *fields.columns)]
        self._checked = {*REQUIRED, *self._names}
        self._starts = {
            part: {PUBLISHED, *sources, *(source.partition(".")[0] for source in sources)}
            for part, sources in self._sources.items()
        }
        """For each part, the keys at a record's top that could lead to it."""
        self._envelope = debezium.envelope_of(fields.sources("src")[0])
        self._parse = parse
        self._is_bare_json = parse is parse_json and not self._is_in_payload
        self._constants = constants

    def find(self, values: Sequence[Any], record_ts_us: Sequence[int] | None = None) -> RawBatch:
        """Extracts the parts from these messages. A message that is None is a tombstone."""
        raw, records = self._parse_all(values)
        keys = set[str]().union(*records)  # by which whole steps are left out
        if self._envelope or not keys.isdisjoint(debezium.ENVELOPE_KEYS):
            records = self._note_changes(raw, records)
        if self._constants:
            records = [self._constants | each for each in records]
            keys.update(self._constants)
        by_input = dict(zip(raw.found, records, strict=True)) if raw.operations else {}
        if records:
            raw.unseen = frozenset(p for p in self._mapped if not self._is_in_any(p, records))
            raw.names = names_in(records[0]) if raw.unseen else ()
        self._extract(raw, records, keys, values, record_ts_us)
        updates = {
            index: debezium.as_before(by_input[index], self._envelope)
            for index in raw.updates_without_id()
        }
        if earlier := {index: record for index, record in updates.items() if record}:
            raw.before = RawBatch(found=list(earlier), operations=raw.operations)
            records = list(earlier.values())
            self._extract(raw.before, records, keys.union(*records), values, record_ts_us)
        return raw

    def _parse_all(self, values: Sequence[Any]) -> tuple[RawBatch, list[JsonObject]]:
        if self._is_bare_json and (objects := parse_objects(values)):
            return RawBatch(found=list(range(len(objects)))), objects
        raw, records, schema, parse = RawBatch(), [], None, self._parse
        for index, value in enumerate(values):
            try:
                record = None if value is None else parse(value)
            except UnusableRecord as problem:  # its copy holds on to no frames
                raw.unusable[index] = UnusableRecord(problem.code, problem.message)
                continue
            if type(record) is dict:
                if "schema" in record and "payload" in record:
                    if debezium.is_same_schema(record["schema"], schema):
                        record["schema"] = schema  # it is large and rarely changes, so share it
                    schema = record["schema"]
                raw.found.append(index)
                records.append(record)
            elif record is None:
                raw.skipped.append(index)
            else:
                raw.unusable[index] = _not_an_object(record)
        return raw, records

    def _note_changes(self, raw: RawBatch, records: list[JsonObject]) -> list[JsonObject]:
        """Notes the operation of each change event, and skips those that leave no row."""
        operations = [debezium.operation(record, self._envelope) for record in records]
        raw.operations = {index: op for index, op in zip(raw.found, operations, strict=True) if op}
        has_row = [op not in debezium.NO_ROW for op in operations]
        raw.skipped = sorted([*raw.skipped, *compress(raw.found, map(not_, has_row))])
        raw.found = list(compress(raw.found, has_row))
        return list(compress(records, has_row))

    def _is_in_any(self, part: str, records: list[JsonObject]) -> bool:
        def has(record: JsonObject, source: str) -> bool:
            if record.get(PUBLISHED) != 1:
                return values_at([record], source, ABSENT)[0] is not ABSENT
            is_written_if_mapped = part == "status" or "." in part
            return not is_written_if_mapped or _as_published([record], part, ABSENT) != [ABSENT]

        return all(any(has(each, source) for each in records) for source in self._sources[part])

    def _extract(
        self,
        raw: RawBatch,
        records: list[JsonObject],
        keys: set[str],
        values: Sequence[Any],
        record_ts_us: Sequence[int] | None,
    ) -> None:
        """Fills in `raw.columns` from `records`, which has one for each index in `raw.found`.

        `keys` has every key at the top of any record.
        """
        schemas = _by_schema(records) if self._is_in_payload else []
        changes = []
        if raw.operations and self._fields.timezone != "UTC":
            changes = [row for row, index in enumerate(raw.found) if index in raw.operations]
        columns = {
            part: self._column(part, records, schemas, changes)
            for part, starts in self._starts.items()
            if part not in _MAY_BE_ABSENT or not keys.isdisjoint(starts)
        }
        if record_ts_us is not None and self._fields.kafka_time:
            columns["ts"] = [Instant(int(record_ts_us[index])) for index in raw.found]
        if PUBLISHED in keys:
            self._read_published(raw, records, columns)
        kinds = {part: set(map(type, columns[part])) for part in self._checked if part in columns}
        problems: dict[int, UnusableRecord] = {}
        for part in self._names:
            if _may_be_rounded(columns.get(part, []), kinds.get(part, set())):
                problems |= self._restore_digits(part, columns[part], take(values, raw.found))
        for part in reversed(REQUIRED):
            for row in _rows_where_absent(columns[part], kinds[part]):
                problems[row] = self._missing(part, records[row], record_ts_us is not None)
        raw.columns = dict(columns)
        raw.unusable |= {raw.found[row]: problem for row, problem in problems.items()}
        raw.drop(problems)

    def _read_published(
        self, raw: RawBatch, records: list[JsonObject], columns: dict[str, list[Any]]
    ) -> None:
        """Reads the records that `publish` wrote again, by the default names."""
        rows = [row for row, record in enumerate(records) if record.get(PUBLISHED) == 1]
        raw.published, stamped = [raw.found[row] for row in rows], [records[row] for row in rows]
        has_status = any("status" in record or "failed" in record for record in stamped)
        for part in ("id", "status", "failed") if has_status else ("id",):  # even if unmapped
            columns.setdefault(part, [None] * len(records))
        for part, column in columns.items():
            for row, value in zip(rows, _as_published(stamped, part), strict=True):
                column[row] = value
        for row in rows if self._fields.ts_format else ():  # which may read ISO 8601 another way
            with suppress(TypeError, ValueError):
                columns["ts"][row] = datetime.fromisoformat(records[row].get("ts", ""))

    def _column(
        self,
        part: str,
        records: list[JsonObject],
        schemas: Sequence[tuple[Any, list[int]]] = (),
        changes: Sequence[int] = (),
    ) -> list[Any]:
        columns, is_time = [], part in TIMES
        for source in self._sources[part]:
            column = values_at(records, source, ABSENT if part in REQUIRED else None)
            path = source.split(".")
            for schema, rows in schemas:
                name, scale = debezium.type_at(schema, path[1:])
                for row in rows if name and path[0] == "payload" else ():
                    column[row] = of_type(name, column[row], scale)
            for row in changes if is_time else ():
                column[row] = debezium.wall_clock(column[row], records[row], path, self._envelope)
            if not {dict, LogicalTime}.isdisjoint(map(type, column)):
                column = list(map(as_time if is_time else unwrap, column))
            columns.append(column)
        return list(as_one(part, columns))

    def _restore_digits(
        self, part: str, column: list[Any], values: Sequence[bytes]
    ) -> dict[int, UnusableRecord]:
        """Parses a record again where orjson may have rounded a long name to a float."""
        problems = {}
        for row, value in enumerate(column):
            if _rounded(value) and not values[row].startswith(REGISTRY_MAGIC):
                try:
                    record = (self._constants or {}) | parse_exactly(values[row])
                    [column[row]] = self._column(part, [record])
                except UnusableRecord as problem:
                    problems[row] = problem
        return problems

    def _missing(self, part: str, record: JsonObject, on_topic: bool) -> UnusableRecord:
        way_out = f"map it with {flag(part)}"
        if part == "ts" and on_topic:
            way_out += ", or use Kafka's record time with --kafka-time"
        wanted, found = show(getattr(self._fields, part)), show_names([*names_in(record)])
        return UnusableRecord("missing_field", f"no field {wanted} among {found}; {way_out}")


def _by_schema(records: list[JsonObject]) -> list[tuple[Any, list[int]]]:
    """Groups consecutive rows that share a Connect schema, so that each is searched once."""
    runs = groupby(range(len(records)), lambda row: id(records[row].get("schema")))
    return [(records[rows[0]].get("schema"), rows) for rows in (list(run) for _, run in runs)]


def _not_an_object(value: object) -> UnusableRecord:
    if type(value) is str and value.lstrip().startswith("{"):
        way_out = "it is JSON inside a string, so its producer has serialised it twice"
        return unexpected("not_object", "an object", value, way_out)
    expected = "one JSON object, not an array" if type(value) is list else "an object"
    return unexpected("not_object", expected, value)


def _as_published(records: list[JsonObject], part: str, default: Any = None) -> list[Any]:
    if "." not in part:
        return values_at(records, part, default)
    values = values_along(records, group_and_name(part), default)
    return [Canonical(value) if type(value) is str else value for value in values]


def names_in(record: JsonObject) -> tuple[str, ...]:
    """The fields that a user could map, for a message."""
    if record.get(PUBLISHED) == 1:  # whose attributes and entities are mapped by their own names
        groups = [record[group] for group in GROUPS if type(record.get(group)) is dict]
        record = {
            key: value
            for each in (record, *groups)
            for key, value in each.items()
            if key not in GROUPS
        }
    paths = islice(paths_in(record), _MAX_NAMES)
    return tuple(path[:_MAX_NAME_CHARS].encode(errors="replace").decode() for path in paths)


def _rows_where_absent(column: list[Any], kinds: set[type]) -> list[int]:
    if tuple in kinds:  # it is read from several fields
        return [row for row, each in enumerate(column) if type(each) is tuple and ABSENT in each]
    return [row for row, each in enumerate(column) if each is ABSENT] if object in kinds else []


def _may_be_rounded(column: list[Any], kinds: set[type]) -> bool:
    floats = filter(float.__instancecheck__, column) if float in kinds else ()
    return tuple in kinds or any(map(_ROUNDED_FROM.__le__, map(abs, floats)))


def _rounded(value: object) -> bool:
    if type(value) is tuple:
        return any(map(_rounded, value))
    return type(value) is float and abs(value) >= _ROUNDED_FROM
