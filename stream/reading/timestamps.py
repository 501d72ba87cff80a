"""Parses times: epoch numbers in any unit, step numbers, and dates in many written forms."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.cells import TEXT, Column, are_null, as_array, map_distinct, replaced
from eddywatch.stream.reading.conventions import DateOrder
from eddywatch.stream.reading.identifiers import is_blank
from eddywatch.stream.reading.logical_types import Instant, WallClock
from eddywatch.stream.reading.plain_times import (
    USUAL_FROM_US,
    USUAL_UNTIL_US,
    plain_times_us,
)
from eddywatch.stream.reading.rejects import (
    MAX_VALUE_CHARS,
    UnusableRecord,
    needs_setting,
    show,
    unexpected,
)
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
_DATE_LIKE = re.compile(
    r"(?:19|20)?\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-3])(?:[0-5]\d){0,2}"
)
_DIGITS_ONLY = re.compile(r"(?:%[YymdjHMS])+")
_ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}

# 260301120000, and any such date that starts with a day, a month or a year up to 39, would be an
# epoch time before this, in 1982.
_EARLIEST_FINE_EPOCH_US = 4 * 10**14
_CACHED_DATES = 1 << 14  # 45 years, since strptime is slow
_MIN_DATE_DIGITS = 4  # with fewer, no format would help
_SET_FORMAT = "for another form, set --ts-format, as in %y%m%d%H%M%S"


class TimestampParser:
    """A parser of times, which gives microseconds since 1970.

    A tuple is a time that was mapped from several fields, such as a date and a time of day.
    """

    def __init__(self, fields: Fields, *, on_topic: bool = False) -> None:
        self._zone = fields.zone
        self._step_us = fields.step
        self._format = fields.ts_format
        self._widths = _widths(fields.ts_format or "")
        self.convention = DateOrder(fields.date_order, on_topic)
        self.date_like = 0
        """How many epoch times far from today could also be dates in digits."""

    def read(self, value: Any) -> int:
        kind = type(value)
        if self._format and (formatted_us := self._formatted(value, self._format)) is not None:
            instant_us: int | None = formatted_us
        elif kind is str:
            instant_us = self._text(value)
        elif kind is int or kind is float:
            instant_us = self._number(value)
        else:
            instant_us = self._other(value)
        if instant_us is None:
            raise self._no_time(value)
        if not 0 <= instant_us < END_US:
            if _piece(value).isdigit() and not self._step_us:
                raise needs_setting("time_out_of_range", "a time up to 2199", value, _SET_FORMAT)
            raise unexpected("time_out_of_range", "a time from 1970 to 2199", value)
        return instant_us

    def read_optional(self, value: object) -> int:
        return NO_TIME if is_blank(value) else self.read(value)

    def read_at_once(self, values: Column, if_blank: int | None = None) -> Column | None:
        """What `read` gives for most of a column, and null for the values that it has to see.

        Arrow reads the usual forms. Any other time is read once, however often it stands there.
        """
        if (array := as_array(values)) is None:
            return None
        times_us = pa.nulls(len(array), pa.int64())
        if not (self._format or self._step_us):
            times_us = plain_times_us(array, self._zone)
        is_as_given = array is values or array.type in (TEXT, pa.int64())
        if not (times_us.null_count and is_as_given):
            return times_us
        is_left = are_null(times_us)
        rule = partial(self._read_quietly, if_blank)
        return replaced(times_us, is_left, map_distinct(rule, array.filter(is_left), pa.int64()))

    def _read_quietly(self, if_blank: int | None, value: object) -> int | None:
        """None for a time that is rejected or `date_like`, since those count for each row."""
        before, instant_us = self.date_like, None
        with suppress(UnusableRecord):
            instant_us = if_blank if is_blank(value) else self.read(value)
        counted, self.date_like = self.date_like - before, before
        return None if counted else instant_us

    def _formatted(self, value: object, format: str) -> int | None:
        """Parses by --ts-format. None means that the value is ISO 8601 or an epoch time instead."""
        if type(value) not in (str, int, float, Decimal, tuple):
            return None
        text = " ".join(map(_piece, value if type(value) is tuple else [value]))
        pieces = text.split()
        if len(text) > MAX_VALUE_CHARS:
            return None
        if len(pieces) == len(self._widths):  # a number has lost its leading zeros
            pieces = [
                piece.zfill(width) if piece.isdigit() else piece
                for piece, width in zip(pieces, self._widths, strict=True)
            ]
        with suppress(ValueError):
            return self._of(datetime.strptime(" ".join(pieces), format))  # noqa: DTZ007
        is_epoch = _NUMBER.fullmatch(text) and len(text) > 8 and max(self._widths) < 6
        if is_epoch or _ISO.fullmatch(text):
            return None
        raise self._no_time(value)

    def _other(self, value: object) -> int | None:
        if isinstance(value, Instant):
            return value.ts_us
        if isinstance(value, WallClock):
            if self._zone is UTC or not 0 <= value.ts_us < END_US:
                return value.ts_us
            return self._of(_EPOCH.replace(tzinfo=None) + value.ts_us * _MICROSECOND)
        if isinstance(value, date | Decimal):
            return self._text(str(value))
        if type(value) is list:
            return self._from_numbers(value)
        if type(value) is not tuple or any(map(is_blank, value)):
            return None
        if all(type(each) is list for each in value):
            return self._from_numbers([number for each in value for number in each])
        pieces = list(map(_piece, value))
        if len(pieces) > 3 and all(each.isdigit() for each in pieces[3:]):  # hour, minute, second
            pieces[3:] = [":".join(each.zfill(2) for each in [*pieces[3:], "0"][:3])]
        return self._text(" ".join(pieces)) if len(value) <= 6 else None

    def _from_numbers(self, numbers: list[Any]) -> int | None:
        """Year, month, day and so on down to nanoseconds, as Jackson writes a LocalDateTime."""
        if not 3 <= len(numbers) <= 7 or any(type(each) is not int for each in numbers):
            return None
        year, month, day, hour, minute, second, ns = [*numbers, 0, 0, 0, 0][:7]
        try:
            return self._of(
                datetime(year, month, day, hour, minute, second, ns // 1000, self._zone)
            )
        except (ValueError, OverflowError):
            return None

    def _number(self, number: float) -> int | None:
        if not -1e20 < number < 1e20:
            return END_US if number == number else None
        if self._step_us:
            return round(number * self._step_us)
        if number < 0:
            return -1
        if number < 1e11:
            epoch_us = round(number * SECOND_US)
        elif number < 1e14:
            epoch_us = round(number * 1000)
        else:
            epoch_us = round(number) if number < 1e17 else int(number) // 1000
        is_usual = USUAL_FROM_US <= epoch_us < USUAL_UNTIL_US
        return epoch_us if is_usual else self._unusual(number, epoch_us)

    def _unusual(self, number: float, epoch_us: int) -> int | None:
        """Reads a number that is far from today as an epoch time, so may be a date or a step."""
        digits = _piece(number)
        if _COMPACT.fullmatch(digits) and (compact := self._iso(_with_t(digits))) is not None:
            return compact
        if number < 1e8:
            way_out = (
                "if it counts steps, give their length, as in --step 1h; if it is a spreadsheet's "
                "day number, format the column as dates; if it is a date in digits, set --ts-format"
            )
            raise needs_setting("step_number", "a date or an epoch time", number, way_out)
        if number >= 1e11 and epoch_us < _EARLIEST_FINE_EPOCH_US:
            raise _date_in_digits(number)
        self.date_like += bool(_DATE_LIKE.fullmatch(digits))
        return epoch_us

    def _text(self, text: str) -> int | None:
        if len(text) > MAX_VALUE_CHARS:
            return None
        text = text.strip()
        if _ISO.fullmatch(text):
            return self._iso(text)
        if _NUMBER.fullmatch(text):
            if text[0] == "0" and len(text) > 8 and text.isdigit() and not self._step_us:
                raise _date_in_digits(text)
            return self._number(int(text) if text.isdigit() else float(text.replace(",", ".")))
        if written := _WRITTEN.fullmatch(" ".join(text.lower().split())):
            return self._written(text, written)
        return None

    def _iso(self, text: str) -> int | None:
        try:
            return self._of(datetime.fromisoformat(text))
        except ValueError:
            return None

    def _of(self, moment: datetime) -> int:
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
        day = self._day(text, written[1], written[2], written[3])
        return self._iso(f"{day}T{hour:02}{written['rest'] or ':00'}{zone}") if day else None

    def _day(self, text: str, first: str, second: str, third: str) -> date | None:
        if first.isdigit() and len(first) == 4:
            return _date("ymd", first, second, third)
        if first.isalpha() or second.isalpha():
            return _date("mdy" if first.isalpha() else "dmy", first, second, third)
        return self.convention.day(text, dict(_readings(first, second, third)))

    def _no_time(self, value: object) -> UnusableRecord:
        expected = "a time such as 2026-03-01T12:00:00Z or 1772366400"
        if is_blank(value):
            return unexpected("missing_field", expected, value)
        if sum(map(str.isdigit, show(value))) < _MIN_DATE_DIGITS:
            return unexpected("bad_time", expected, value)
        if self._format:
            expected = f"a time in the form {show(self._format)}"
            return needs_setting("bad_time", expected, value, "check --ts-format")
        return needs_setting("bad_time", expected, value, _SET_FORMAT)


@lru_cache(_CACHED_DATES)
def _readings(*pieces: str) -> dict[str, date]:
    """The day that is meant under each convention that gives one."""
    return {name: day for name, order in _ORDERS.items() if (day := _date(order, *pieces))}


@lru_cache(_CACHED_DATES)
def _date(order: str, *pieces: str) -> date | None:
    year, month, day = (pieces[order.index(each)] for each in "ymd")
    format = f"{'%y' if len(year) == 2 else '%Y'} {'%b' if month.isalpha() else '%m'} %d"
    try:
        return datetime.strptime(f"{year} {month[:3]} {day}", format).date()  # noqa: DTZ007
    except ValueError:
        return None


def _piece(value: object) -> str:
    """One field of a time, as text. It drops the `.0` of a whole number saved as a float."""
    if not isinstance(value, str | int | float | Decimal | date | time):
        return "?"
    text = str(value).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text


def _widths(format: str) -> list[int]:
    """For each word of the format, its number of digits if it is all digits, or else 0."""
    return [
        len(_EPOCH.strftime(word)) if _DIGITS_ONLY.fullmatch(word) else 0 for word in format.split()
    ]


def _with_t(digits: str) -> str:
    return f"{digits[:8]}T{digits[8:] or '00'}"


def _date_in_digits(value: object) -> UnusableRecord:
    way_out = (
        "if it is a date in digits, set --ts-format, as in %y%m%d%H%M%S; "
        "if it is an epoch time, give its unit, as in --step 1ms"
    )
    return needs_setting("bad_time", "a date or a recent epoch time", value, way_out)
