"""The logical types that Avro, Kafka Connect, Debezium and MongoDB give to numbers and bytes.

No conversion here raises. A bad value becomes an `InvalidValue`, which rejects its record only if
its field is mapped.
"""

from binascii import a2b_base64
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from eddywatch.stream.reading.nested import follow
from eddywatch.stream.reading.rejects import show
from eddywatch.stream.times import DAY_US

MAX_DECIMAL_BYTES = 64

_DECIMALS = ("decimal", "org.apache.kafka.connect.data.Decimal")
_ISO_TIMESTAMP = "io.debezium.time.IsoTimestamp"
_MAX_SCALE = 1000  # PostgreSQL's limit
_MIDNIGHT = datetime(1970, 1, 1, tzinfo=UTC)


class Instant(NamedTuple):
    """A point in time, in microseconds since 1970 in UTC."""

    ts_us: int


class WallClock(NamedTuple):
    """A local time with no zone, in microseconds since 1970 on a clock in --timezone."""

    ts_us: int


class InvalidValue(NamedTuple):
    """A value that its logical type does not allow."""

    value: object

    def __repr__(self) -> str:
        return f"an invalid {show(self.value)}"


class LogicalTime(NamedTuple):
    """A number or text whose logical type is a date or a time.

    It is converted only when it is read as a time. As part of an id it stays as it was written.
    """

    name: str
    value: Any


def of_type(name: object, value: Any, scale: Any = 0) -> Any:
    """Applies the type that Avro's `logicalType` or Connect's `name` gives to a value."""
    if name in _DECIMALS:
        return _decimal(value, scale) if type(value) in (str, bytes) else value
    if name == "uuid":
        return _uuid(value)
    return LogicalTime(str(name), value) if name in _TIMES and type(value) in (int, str) else value


def is_known(name: object) -> bool:
    return name in _DECIMALS or name == "uuid" or name in _TIMES


def as_time(value: Any) -> Any:
    """Like `unwrap`, but also converts a `LogicalTime`. It is for fields that hold a time."""
    if type(value) is not LogicalTime:
        return unwrap(value)
    if type(value.value) is str:  # Debezium puts a Z after a time that has no zone
        return value.value.removesuffix("Z") if value.name == _ISO_TIMESTAMP else value.value
    try:
        return _TIMES[value.name](value.value)
    except OverflowError:
        return InvalidValue(value.value)


def _decimal(digits: Any, scale: Any) -> Decimal | InvalidValue:
    """A decimal from its big-endian digits, as bytes or in base64, and its decimal places."""
    if type(digits) in (str, bytes) and type(scale) in (int, str):
        try:
            data = a2b_base64(digits, strict_mode=True) if type(digits) is str else digits
            if 0 < len(data) <= MAX_DECIMAL_BYTES and abs(int(scale)) <= _MAX_SCALE:
                return Decimal(f"{int.from_bytes(data, signed=True)}e{-int(scale)}")
        except ValueError:
            pass
    return InvalidValue({"scale": scale, "value": digits})


def unwrap(value: Any) -> Any:
    """The plain value inside a wrapper, such as a Connect decimal or MongoDB's Extended JSON."""
    if type(value) is not dict:
        return value.value if type(value) is LogicalTime else value
    match value:
        case {"scale": scale, "value": digits}:
            return _decimal(digits, scale)
        case {"$date": {"$numberLong": str(text)}} | {"$oid": str(text)} | {"$date": str(text)}:
            return text
        case {"$date": int(ms)}:
            return Instant(ms * 1000)
        case {"$uuid": str(text)}:
            return _uuid(text)
    for key in ("$numberDecimal", "$numberDouble", "$numberLong", "$numberInt"):
        if type(text := follow(value, [key])) is str:
            with suppress(ArithmeticError):
                return number if (number := Decimal(text)).is_finite() else text
    return value


def _uuid(value: Any) -> Any:
    if type(value) in (str, bytes):
        with suppress(ValueError):
            return UUID(value) if type(value) is str else UUID(bytes=value)
    return value


def _scaled(kind: Callable[[int], Any], per_second: int, count: int) -> Any:
    return kind(count * 1_000_000 // per_second)


def _day(days: int) -> date:
    return _MIDNIGHT.date() + timedelta(days)


def _time_of_day(us: int) -> Any:
    return (_MIDNIGHT + timedelta(microseconds=us)).time() if 0 <= us < DAY_US else InvalidValue(us)


_UNITS = {"millis": ("", 10**3), "micros": ("Micro", 10**6), "nanos": ("Nano", 10**9)}

_TIMES: dict[object, Callable[[int], Any]] = {
    _ISO_TIMESTAMP: int,
    "date": _day,
    "io.debezium.time.Date": _day,
    "org.apache.kafka.connect.data.Date": _day,
    "org.apache.kafka.connect.data.Time": partial(_scaled, _time_of_day, 10**3),
    "org.apache.kafka.connect.data.Timestamp": partial(_scaled, Instant, 10**3),
}
for _unit, (_prefix, _per_second) in _UNITS.items():
    _TIMES |= {
        f"timestamp-{_unit}": partial(_scaled, Instant, _per_second),
        f"local-timestamp-{_unit}": partial(_scaled, WallClock, _per_second),
        f"time-{_unit}": partial(_scaled, _time_of_day, _per_second),
        f"io.debezium.time.{_prefix}Timestamp": partial(_scaled, WallClock, _per_second),
        f"io.debezium.time.{_prefix}Time": partial(_scaled, _time_of_day, _per_second),
    }
