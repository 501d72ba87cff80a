"""Resolves values that mean different things in different countries: 03/04/2026 and 1,234."""

from datetime import date, timedelta
from typing import TypeVar

from eddywatch.stream.fields import flag
from eddywatch.stream.reading.rejects import NeedsSetting, RejectCode, show

T = TypeVar("T")


class Convention:
    """A way of writing values, such as the decimal mark: its setting, and the evidence for it.

    `choose` picks a value's meaning from the setting alone, never from earlier values, so a record
    means the same wherever it stands. It also collects evidence, from which `History` infers the
    setting once it has read a file to its end.
    """

    def __init__(self, setting: str, chosen: str, code: RejectCode, question: str) -> None:
        self.setting = setting
        self.chosen = chosen
        self.code = code
        self._question = question.format(flag=flag(setting))
        self.proven: set[str] = set()
        """The conventions that some value could only be read by."""
        self.first_ambiguous: str | None = None
        """The first value that had two meanings."""
        self.assumed: set[str | None] = set()
        """How such values were read; None where one was rejected."""

    def choose(self, text: str, readings: dict[str, T], usual: str | None = None) -> T | None:
        """The one meaning of `text`, or None if it has none."""
        if self.chosen != "auto":
            return readings.get(self.chosen)
        if len(set(readings.values())) < 2:
            if len(readings) == 1:
                self.proven.update(readings)
            return next(iter(readings.values()), None)
        return readings[self._assume(text, usual)]

    def supported(self) -> set[str]:
        """The conventions that the values so far give evidence for."""
        return self.proven

    def ask(self, text: str) -> str:
        return f"{show(text)} is ambiguous: {self._question}"

    def note_ambiguous(self, text: str, read_as: str | None) -> None:
        self.first_ambiguous = self.first_ambiguous or text
        self.assumed.add(read_as)

    def _assume(self, text: str, usual: str | None) -> str:
        self.note_ambiguous(text, usual)
        if usual is None:
            raise NeedsSetting(self.code, self.ask(text), self._question)
        return usual


class DateOrder(Convention):
    """The convention for dates: day, month or year first.

    Nearly every date like 14/03/26 is valid both day-first and year-first, so no single value
    proves either. A date is therefore read year-first only when the setting says so. A file is
    evidence for year-first if that reading puts its dates closer together, or as close and later.
    """

    def __init__(self, chosen: str, on_topic: bool) -> None:
        question = "year, day or month first? Set {flag} day-first, month-first or year-first"
        super().__init__("date_order", chosen, "ambiguous_date", question)
        self._on_topic = on_topic
        self._both_readings: set[tuple[date, date]] = set()  # day-first and year-first

    def day(self, text: str, readings: dict[str, date]) -> date | None:
        if self.chosen != "auto":
            return self.choose(text, readings)
        year_first = readings.pop("year-first", None)
        if self._on_topic and readings:  # 14/03/2026 would pass, but 01/04/2026 fail weeks later
            way_out = "set --date-order day-first, month-first or year-first"
            message = f"{show(text)} is ambiguous on a topic: {way_out}"
            raise NeedsSetting(self.code, message, self._question)
        if year_first and year_first != readings.get("day-first", year_first):
            self._both_readings.add((readings["day-first"], year_first))
        day = self.choose(text, readings)
        if day and year_first and day != year_first:
            self._assume(text, None)
        return day

    def supported(self) -> set[str]:
        if self._both_readings and "day-first" in self.proven:
            day_first, year_first = map(_implausibility, zip(*self._both_readings, strict=True))
            if year_first < day_first:
                return self.proven | {"year-first"}
        return self.proven


def _implausibility(days: tuple[date, ...]) -> tuple[timedelta, timedelta]:
    """Sorts readings of a file's dates: a shorter span is likelier, and then a later end."""
    return max(days) - min(days), date.max - max(days)
