"""Turns attributes, entities and statuses into text that is the same from every format.

No value here rejects its record: a payer may choose a device's name, and must not be able to hide
a payment with it.
"""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from itertools import filterfalse
from types import NoneType
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from eddywatch.stream.reading.amounts import split_money
from eddywatch.stream.reading.cells import (
    TEXT,
    Column,
    Mask,
    among,
    as_array,
    as_list,
    as_mask,
    as_texts,
    map_distinct,
    matching,
    replaced,
    take,
)
from eddywatch.stream.reading.conventions import Convention
from eddywatch.stream.reading.identifiers import (
    IP_ADDRESS,
    PLAIN_NAME,
    PLAIN_WORDS,
    from_bytes,
)
from eddywatch.stream.reading.logical_types import InvalidValue
from eddywatch.stream.reading.rejects import MAX_NAME_CHARS, MAX_VALUE_CHARS

NULLS = frozenset(
    {"NULL", "null", "\\N", "#N/A", "N/A", "n/a", "NA", "<NA>", "None", "NaT", "NaN", "nan"}
)
"""What databases, spreadsheets, R and pandas write for an empty cell."""

_FEWEST_FOR_ARROW = 1000  # values, since it takes over 0.1 ms to compile a pattern in each call
_SHORT_CHARS = 40  # a much longer number is written another way
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_SCIENTIFIC = r"-?[0-9](?:[.,][0-9]+)?[eE][-+][0-9]{1,3}"  # the sign tells it from hexadecimal
_FRACTION = r"-?(?:0|[1-9][0-9]*)\.[0-9]+"
_AS_PROGRAMS_WRITE = re.compile(f"{_FRACTION}|{_SCIENTIFIC}")
_NO_QUANTITY = re.compile(r"[^\W0-9]|\+|^[^0-9]*0[0-9]")  # codes and telephone numbers
_WHOLE_AS_A_FLOAT = re.compile(r"(0|-?[1-9][0-9]*)[.,]0+")
_ROUNDED = re.compile(r"[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}")


class Canonical(str):
    """Text that has been through a `TextParser` already, so its decimal mark is a point."""


_OF_PROGRAMS = {int, float, bool, NoneType, Canonical}


class TextParser:
    """A parser of values into canonical text, in which 17, 17.0 and "17.00" are all "17".

    Example:
        >>> from eddywatch.stream.reading.texts import TextParser
        >>> TextParser().read_all([17.0, "12.50", "007", True, " web ", "", "N/A", None])
        ['17', '12.5', '007', 'true', 'web', None, None, None]
    """

    _words: dict[str, str | None] = _BOOLEANS | dict.fromkeys(NULLS - {"NA"})  # Namibia
    _plain = re.compile(rf"{PLAIN_NAME.pattern}|-?[0-9]{{1,30}}\.[0-9]{{0,30}}[1-9]")
    """Matches only text that is canonical as it stands, or is too long or one of `_words`."""

    def read_all(self, values: Column) -> Sequence[str | None]:
        """Each value's text, or None if it is missing. Only unusual ones take a call of `read`."""
        return as_list(self.read_column(values))

    def read_column(self, values: Column) -> Column:
        """The same, left as an array where Arrow has done the work."""
        if (array := as_array(values, _FEWEST_FOR_ARROW)) is not None:
            if (texts := as_texts(array)) is not None:
                return self._read_array(texts) if array.type == TEXT else texts
            if array.type == pa.float64():
                texts, is_unusual = _floats_as_texts(array)
                unusual = take(values, np.flatnonzero(is_unusual).tolist())
                return replaced(texts, is_unusual, self._read_list(as_list(unusual)))
        return self._read_list(as_list(values))

    def read(self, value: Any) -> str | None:
        if type(value) is str:
            return self._text(value)
        if type(value) is tuple:  # several fields, joined as an account's are
            parts = [text for text in map(self.read, value) if text]
            joined = "/".join(text.replace("\\", "\\\\").replace("/", "\\/") for text in parts)
            return _bounded(joined) if len(parts) == len(value) else None
        return self._for_programs()._text(_as_text(value))

    def _read_list(self, values: Sequence[Any]) -> Column:
        kinds = set(map(type, values))
        if kinds <= {str, NoneType}:
            return self._read_texts(values)
        if kinds <= _OF_PROGRAMS:
            return self._for_programs().read_column(list(map(str, values)))
        return list(map(self.read, values))

    def _read_array(self, texts: pa.Array) -> Column:
        are_short = as_mask(pc.less_equal(pc.binary_length(texts), _SHORT_CHARS))
        is_plain = as_mask(pc.ascii_is_alnum(texts)) & are_short  # far quicker than the pattern
        if not is_plain.all():
            is_plain = matching(texts, self._plain)
        is_plain = is_plain & ~among(texts, self._words.keys())
        if not (is_unusual := ~is_plain & as_mask(texts.is_valid())).any():
            return texts
        return replaced(texts, is_unusual, map_distinct(self._text, texts.filter(is_unusual)))

    def _read_texts(self, texts: Sequence[Any]) -> Sequence[str | None]:
        distinct = dict.fromkeys(texts)  # in order, so that a message names the first of several
        distinct.pop(None, None)
        unusual = [*filterfalse(self._plain.fullmatch, distinct), *distinct.keys() & self._words]
        if max(map(len, distinct), default=0) > MAX_NAME_CHARS:
            unusual = [*distinct]
        if not unusual:
            return texts
        canonical = {text: self._text(text) for text in unusual}
        return list(map(canonical.get, texts, texts))

    def _for_programs(self) -> "TextParser":
        """The parser for the text of typed values, which no setting affects."""
        return self

    def _text(self, text: str) -> str | None:
        if not text.isascii():
            text = text.encode(errors="backslashreplace").decode()  # bytes that were not text
            if len(text) <= 4 * MAX_NAME_CHARS:  # a longer one is slow to normalise
                text = unicodedata.normalize("NFC", text.replace("\N{NO-BREAK SPACE}", " "))
        if not (text := text.strip().strip("\0").strip()):
            return None
        if text in self._words:
            return self._words[text]
        return self._number(text) if len(text) <= MAX_VALUE_CHARS else _bounded(text)

    def _number(self, text: str) -> str | None:
        """A number's canonical text. Any other text stays as it is."""
        if not _AS_PROGRAMS_WRITE.fullmatch(text):
            return text
        return _digits(Decimal(text.replace(",", ".")))


_TYPED = TextParser()


class AttributeParser(TextParser):
    """A `TextParser` that also reads numbers as people write them, such as "(€1.234,50)".

    Args:
        marks: The amounts' decimal mark. An attribute follows it, and is no evidence for it.
    """

    # Three decimal places may be thousands, so such a number is not plain.
    _plain = re.compile(
        rf"{PLAIN_WORDS}|\+?[0-9]{{1,31}}|{IP_ADDRESS.pattern}"
        r"|-?(?:0|[1-9][0-9]{0,30})\.(?:[0-9]?|[0-9]{3,30})[1-9]"
    )

    def __init__(self, marks: Convention) -> None:
        self._marks = marks

    def _for_programs(self) -> TextParser:
        return _TYPED

    def _number(self, text: str) -> str | None:
        money = split_money(text)
        if (
            not money
            or _NO_QUANTITY.search(money.before + money.digits + money.after)
            or IP_ADDRESS.fullmatch(text)
        ):
            return super()._number(text)
        readings = {mark: _digits(Decimal(number)) for mark, number in money.readings().items()}
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), text)
        if self._marks.chosen != "auto":
            return readings[self._marks.chosen]
        usual = "point" if "." in text else None
        self._marks.note_ambiguous(text, usual)
        return readings[usual] if usual else text


class EntityParser(TextParser):
    """A `TextParser` for names, in which "1.10" is not "1.1".

    A name that was rounded, as a spreadsheet saves a card as 4.11111E+15, is missing. It would
    link accounts that share nothing.
    """

    _words = _BOOLEANS | dict.fromkeys(NULLS)
    _plain = PLAIN_NAME

    def _number(self, text: str) -> str | None:
        if whole := _WHOLE_AS_A_FLOAT.fullmatch(text):
            return whole[1]
        return None if _ROUNDED.fullmatch(text) else text


def _floats_as_texts(numbers: pa.Array) -> tuple[pa.Array, Mask]:
    """Their shortest digits, and where those may not be canonical: at 0, or near an exponent."""
    texts, sizes = numbers.cast(TEXT), np.abs(numbers.to_numpy(False))
    has_exponent = as_mask(pc.match_substring(texts, "e"))
    return texts, has_exponent | ~((sizes >= 1e-4) & (sizes < 1e15))


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return from_bytes(value)
    if isinstance(value, Decimal):
        return _digits(value)
    if isinstance(value, dict | list):
        try:
            return orjson.dumps(value, str, orjson.OPT_SORT_KEYS).decode() if value else ""
        except orjson.JSONEncodeError:  # nested too deep, or with keys that are not text
            return ""
    return "" if isinstance(value, InvalidValue) else str(value)


def _digits(number: Decimal) -> str:
    """A number with no exponent and no zeros that say nothing, unless it is too long for that."""
    if not number.is_finite() or abs(number.adjusted()) > MAX_VALUE_CHARS // 2:
        return str(number)
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _bounded(text: str) -> str:
    """Cuts a long text short, and ends it with a hash of the whole, so that it stays distinct."""
    if len(text) <= MAX_NAME_CHARS:
        return text
    digest = xxh3_64_hexdigest(text.encode())
    return f"{text[: MAX_NAME_CHARS - len(digest) - 3]}...{digest}"
