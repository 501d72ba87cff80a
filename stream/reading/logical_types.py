"""The types that Avro, Kafka Connect, Debezium and MongoDB give to plain numbers and bytes.

No conversion here fails. A bad value comes out as one that a rule will reject, if it is mapped.
"""

import base64
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from operator import index
from typing import Any, NamedTuple
from uuid import UUID

from eddywatch.stream.reading.nested import follow
from eddywatch.stream.reading.rejects import show
from eddywatch.stream.times import DAY_US

MAX_DECIMAL_BYTES = 64

CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_MAX_SCALE = 1000  # PostgreSQL's limit
_MIDNIGHT = datetime(1970, 1, 1, tzinfo=UTC)


class Instant(NamedTuple):
    """Microseconds since 1970 in UTC."""

    ts_us: int


class WallClock(NamedTuple):
    """Microseconds since 1970 on a clock in --timezone."""

    ts_us: int


class Invalid(NamedTuple):
    """A value that its own type does not allow."""

    value: object

    def __repr__(self) -> str:
        return f"an invalid {show(self.value)}"


def convert(name: str, value: Any) -> Any:
    """A value of the type with this name, which is in `CONVERTERS`."""
    try:
        return CONVERTERS[name](value)
    except (OverflowError, TypeError, ValueError):
        return Invalid(value) if type(value) is int else value


def decimal(digits: Any, scale: Any) -> Decimal | Invalid:
    """A big-endian integer, as bytes or in base64, and its number of decimal places."""
    if type(digits) in (str, bytes) and type(scale) in (int, str):
        with suppress(ValueError):
            data = base64.b64decode(digits, validate=True) if type(digits) is str else digits
            if 0 < len(data) <= MAX_DECIMAL_BYTES and abs(int(scale)) <= _MAX_SCALE:
                return Decimal(f"{int.from_bytes(data, signed=True)}e{-int(scale)}")
    return Invalid({"scale": scale, "value": digits})


def unwrap(value: Any) -> Any:
    """The value of an object that stands for one: a Connect decimal, or MongoDB's Extended JSON."""
    if type(value) is not dict:
        return value
    match value:
        case {"scale": scale, "value": digits}:
            return decimal(digits, scale)
        case {"$date": {"$numberLong": str(text)}} | {"$oid": str(text)} | {"$date": str(text)}:
            return text
        case {"$date": int(ms)}:
            return Instant(ms * 1000)
        case {"$uuid": str(text)}:
            return convert("uuid", text)
    for key in ("$numberDecimal", "$numberDouble", "$numberLong", "$numberInt"):
        if type(text := follow(value, [key])) is str:
            with suppress(ArithmeticError):
                return number if (number := Decimal(text)).is_finite() else text
    return value


def _uuid(value: Any) -> UUID:
    return UUID(value) if type(value) is str else UUID(bytes=value)


def _scaled(kind: Callable[[int], Any], per_second: int, count: int) -> Any:
    return kind(index(count) * 1_000_000 // per_second)


def _day(days: int) -> date:
    return _MIDNIGHT.date() + timedelta(days)


def _time_of_day(us: int) -> Any:
    return (_MIDNIGHT + timedelta(microseconds=us)).time() if 0 <= us < DAY_US else Invalid(us)


_UNITS = {"millis": ("", 10**3), "micros": ("Micro", 10**6), "nanos": ("Nano", 10**9)}

CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "uuid": _uuid,
    "io.debezium.time.IsoTimestamp": lambda text: str.removesuffix(text, "Z"),  # no zone is meant
    "date": _day,
    "io.debezium.time.Date": _day,
    "org.apache.kafka.connect.data.Date": _day,
    "org.apache.kafka.connect.data.Time": partial(_scaled, _time_of_day, 10**3),
    "org.apache.kafka.connect.data.Timestamp": partial(_scaled, Instant, 10**3),
} | {
    name: partial(_scaled, kind, per_second)
    for unit, (prefix, per_second) in _UNITS.items()
    for name, kind in [
        (f"timestamp-{unit}", Instant),
        (f"local-timestamp-{unit}", WallClock),
        (f"time-{unit}", _time_of_day),
        (f"io.debezium.time.{prefix}Timestamp", WallClock),
        (f"io.debezium.time.{prefix}Time", _time_of_day),
    ]
}
"""By Avro's `logicalType`, or by the name in a Kafka Connect schema."""
