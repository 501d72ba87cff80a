"""Why a record could not be used, and the limits that records are held to."""

import re
import reprlib
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

MAX_RECORD_BYTES = 1 << 20
MAX_NESTING = 1024  # orjson's own limit
MAX_NAME_CHARS = 256
MAX_VALUE_CHARS = 100  # of a time or an amount that is written as text

_SURROGATE = re.compile("[\ud800-\udfff]")

RejectCode = Literal[
    "empty",
    "too_large",
    "too_deep",
    "not_utf8",
    "not_json",
    "not_object",
    "unexpected_avro",
    "bad_avro",
    "unknown_schema",
    "bad_row",
    "missing_field",
    "bad_account",
    "bad_id",
    "bad_amount",
    "ambiguous_amount",
    "bad_currency",
    "bad_time",
    "ambiguous_date",
    "step_number",
    "time_out_of_range",
    "bad_label",
]


@dataclass(frozen=True)
class Reject:
    """A record that could not be used, and why.

    Attributes:
        position: Where it is, such as "line 3", or "transactions/0/17" for a topic's partition and
            offset.
        code: The cause, such as "bad_time". Programs may rely on it.
        message: The cause for people to read. Its wording may change.
    """

    position: str
    code: str
    message: str


class UnusableRecord(Exception):
    """A parser's error about one record. The caller adds its position to make a `Reject`."""

    def __init__(self, code: RejectCode, message: str) -> None:
        self.code = code
        self.message = message

    def at(self, position: str) -> Reject:
        return Reject(position, self.code, self.message)

    def about(self, field: str) -> "UnusableRecord":
        return UnusableRecord(self.code, f"{field}: {self.message}")


class NeedsSetting(UnusableRecord):
    """An error about a value that a setting would make readable. The message names the setting."""

    def __init__(self, code: RejectCode, message: str, advice: str) -> None:
        super().__init__(code, message)
        self.advice = advice
        """The message without the value, for a log."""

    def about(self, field: str) -> "NeedsSetting":
        return NeedsSetting(self.code, f"{field}: {self.message}", f"{field}: {self.advice}")


def needs_setting(code: RejectCode, expected: str, value: object, way_out: str) -> NeedsSetting:
    message = unexpected(code, expected, value, way_out).message
    return NeedsSetting(code, message, f"expected {expected}; {way_out}")


def unexpected(code: RejectCode, expected: str, value: object, way_out: str = "") -> UnusableRecord:
    return UnusableRecord(
        code, f"expected {expected}, got {show(value)}" + (way_out and f"; {way_out}")
    )


def too_large() -> UnusableRecord:
    return UnusableRecord("too_large", f"expected a record of at most {MAX_RECORD_BYTES:,} bytes")


def check_encoding(text: str) -> None:
    if _SURROGATE.search(text):
        raise unexpected("not_utf8", "UTF-8 text", text, "for a file, set --encoding")


_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring, _BRIEF.maxother = 2, 60, 60
_NAME = reprlib.Repr()
_NAME.maxstring = 100  # ISO 20022's paths are long, and are there to be copied


def show(value: object) -> str:
    """A user's value for a message: short, on one line, and with control characters escaped."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return "NaN" if value != value else _BRIEF.repr(value)


def nearest(wanted: str, names: Collection[str]) -> str:
    """A sentence that gives the name most like a mistyped one, or nothing if none is like it."""
    by_lower = {name.lower().rpartition(".")[2]: name for name in names}  # a path's last key too
    by_lower |= {name.lower(): name for name in names}
    closest = get_close_matches(wanted.lower(), by_lower, 1, 0.45)
    return f" The nearest to {show(wanted)} is {show(by_lower[closest[0]])}." if closest else ""


def show_names(names: list[str], at_most: int = 40) -> str:
    more = f" and {len(names) - at_most} more" if len(names) > at_most else ""
    return (", ".join(map(_NAME.repr, names[:at_most])) or "none") + more
