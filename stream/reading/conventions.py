"""Spellings that mean different things in different countries: 03/04/2026 and 1,234."""

from typing import TypeVar

from eddywatch.stream.fields import flag
from eddywatch.stream.reading.rejects import Code, Unusable, show

T = TypeVar("T")


class Convention:
    """Chooses between a value's readings, and notes what the values say about their writer.

    A choice never depends on earlier values, so a record means the same wherever it stands. A
    file uses the notes once it has been read to its end.
    """

    def __init__(self, setting: str, chosen: str, code: Code, question: str) -> None:
        self.setting = setting
        self.chosen = chosen
        self.code = code
        self._question = question
        self.proven: set[str] = set()
        """The conventions under which alone some value made sense."""
        self.doubt: str | None = None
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
        self.doubt = self.doubt or text
        self.assumed.add(usual)
        if usual is None:
            raise Unusable(self.code, self.ask(text))
        return readings[usual]

    def ask(self, text: str) -> str:
        return f"{show(text)} is ambiguous: {self._question.format(flag=flag(self.setting))}"
