"""Times: epoch numbers in any unit, step numbers, and dates as programs and people write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.conventions import DateOrder
from eddywatch.stream.reading.names import is_blank
from eddywatch.stream.reading.rejects import MAX_VALUE_CHARS, Code, Unusable, unexpected
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.transactions import NO_TIME

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
END_US = (datetime(2200, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND

# A spreadsheet rounds a long number to 1.77237E+09, so an exponent needs more digits than that.
_NUMBER = re.compile(r"-?\d+(\.\d+)?|\d{9,},\d+|\d\.\d{6,}[eE]\+?\d\d?", re.ASCII)
_COMPACT = re.compile(r"(19|20)[0-9]{6}([0-9]{4}([0-9]{2})?)?")
# fromisoformat takes more than this and misreads it: it drops a PM, and 12.30 is 12:00:00.30.
_ISO = re.compile(
    r"(?:\d\d\d\d-\d\d-\d\d|\d{8}(?=T))"
    r"(?:[T ]\d\d(?::?\d\d(?::?\d\d(?:[.,]\d+)?)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)
_WRITTEN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})[-/., ]+(\d{1,2}|[a-z]{3,9})[-/., ]+(\d{1,4})"
    r"(?:(?:t|,? )(?P<hour>\d{1,2})(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?P<utc>z|utc|gmt)? ?(?:(?P<offset>[-+]\d\d(?::?\d\d)?)(?: [a-z]{3,5}|\[.+\])?)?)?",
    re.ASCII,
)
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}


class RecordTime(NamedTuple):
    """Kafka's time for a record, whose unit needs no telling."""

    ts_us: int


class Instants:
    """Reads times into microseconds since 1970. A tuple is a date and a time of day."""

    def __init__(self, fields: Fields) -> None:
        self._zone = fields.zone
        self._step_us = fields.step
        self.convention = DateOrder(fields.date_order)

    def read(self, value: Any) -> int:
        kind = type(value)
        if kind is str:
            instant_us = self._text(value)
        elif kind is int or kind is float:
            instant_us = self._number(value)
        else:
            instant_us = self._other(value)
        if instant_us is None:
            raise _no_time(value)
        if not 0 <= instant_us < END_US:
            raise unexpected("time_out_of_range", "a time from 1970 to 2199", value)
        return instant_us

    def read_optional(self, value: object) -> int:
        return NO_TIME if is_blank(value) else self.read(value)

    def _other(self, value: object) -> int | None:
        if isinstance(value, RecordTime):
            return value.ts_us
        if isinstance(value, date | Decimal):
            return self._text(str(value))
        if type(value) is tuple and all(isinstance(each, str | date | time) for each in value):
            return None if any(map(is_blank, value)) else self._text(" ".join(map(str, value)))
        return None

    def _number(self, number: float) -> int | None:
        if not -1e20 < number < 1e20:
            return END_US if number == number else None
        if self._step_us:
            return round(number * self._step_us)
        if 1e8 <= number < 1e11:
            return round(number * SECOND_US)
        if number >= 1e17:
            return int(number) // 1000
        if number >= 1e14:
            return round(number)
        if number < 2.1e11 or number >= 1.9e13:  # as milliseconds: before 1977 or after 2570
            digits = str(number).removesuffix(".0")
            if _COMPACT.fullmatch(digits):
                return self._iso(f"{digits[:8]}T{digits[8:] or '00'}")
        if number >= 1e11:
            return round(number * 1000)
        if number < 0:
            return -1
        way_out = (
            "if it counts steps, give their length, as in --step 1h; "
            "if it is a spreadsheet's day number, format the column as dates"
        )
        raise unexpected("step_number", "a date or an epoch time", number, way_out)

    def _text(self, text: str) -> int | None:
        if len(text) > MAX_VALUE_CHARS:
            return None
        text = text.strip()
        if _ISO.fullmatch(text):
            return self._iso(text)
        if _NUMBER.fullmatch(text):
            return self._number(int(text) if text.isdigit() else float(text.replace(",", ".")))
        if written := _WRITTEN.fullmatch(" ".join(text.lower().split())):
            return self._written(text, written)
        return None

    def _iso(self, text: str) -> int | None:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return None
        if moment.tzinfo is None:
            moment = datetime.combine(moment, moment.time(), self._zone)
        return (moment - _EPOCH) // _MICROSECOND

    def _written(self, text: str, written: re.Match[str]) -> int | None:
        hour = int(written["hour"] or 0)
        if written["half"]:
            if hour > 12:
                return None
            hour = hour % 12 + 12 * (written["half"] == "pm")
        zone = written["offset"] or ("Z" if written["utc"] else "")
        day = self.convention.day(text, _days(written[1], written[2], written[3]))
        return self._iso(f"{day}T{hour:02}{written['rest'] or ':00'}{zone}") if day else None


def _days(first: str, second: str, third: str) -> dict[str, date]:
    """The day that is meant under each convention that gives one."""
    orders = {
        "day-first": (third, second, first),
        "month-first": (third, first, second),
        "year-first": (first, second, third),
    }
    if first.isdigit() and len(first) == 4:
        orders = dict.fromkeys(orders, orders["year-first"])
    elif first.isalpha():
        orders = dict.fromkeys(orders, orders["month-first"])
    elif second.isalpha():
        orders = dict.fromkeys(orders, orders["day-first"])
    elif not len(first) == len(third) == 2:
        del orders["year-first"]
    days = {}
    for order, (year, month, day) in orders.items():
        with suppress(ValueError):
            century = 0 if len(year) != 2 else 2000 if year < "70" else 1900
            days[order] = date(century + int(year), _MONTHS.get(month) or int(month), int(day))
    return days


def _no_time(value: object) -> Unusable:
    code: Code = "missing_field" if is_blank(value) else "bad_time"
    return unexpected(code, "a time such as 2026-03-01T12:00:00Z or 1772366400", value)
