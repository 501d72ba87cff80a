"""Parses accounts and transaction ids, which become text however they were written."""

import re
import unicodedata
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from eddywatch.stream.reading.cells import TEXT, Column, as_array, as_texts, joined, matching, only
from eddywatch.stream.reading.rejects import MAX_NAME_CHARS, RejectCode, check_encoding, unexpected

_ROUNDED_BY_A_SPREADSHEET = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d\d")
_WHOLE_AS_A_FLOAT = re.compile(r"(0|[1-9][0-9]{0,14})\.0")  # as pandas saves a column with gaps
_PADDING = " \t\r\n\0\xa0"
_UUID_BYTES = 16  # as Avro's fixed(16) and MySQL's BINARY(16) hold one

_OF_NUMBERS = r"$'()+,\-.0-9Ee"
_OF_NO_NUMBER = r"!-#%&*/:-DF-df-~"  # the rest of ASCII, but for spaces and control characters
PLAIN_WORDS = rf"(?:[{_OF_NUMBERS}][{_OF_NUMBERS} ]*)?[{_OF_NO_NUMBER}](?:[ -~]*[!-~])?"
"""ASCII with no space around it, and with a character that is in no number."""

IP_ADDRESS = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}")  # and no number with three points
PLAIN_NAME = re.compile(rf"{PLAIN_WORDS}|[-+0-9]+|[0-9Ee]+|{IP_ADDRESS.pattern}")
"""Matches only names that need no cleaning."""


class IdentifierParser:
    """A parser of identifiers: senders, receivers or transaction ids.

    A tuple is an identifier that was mapped from several fields, which are joined by `/`.
    """

    def __init__(self, code: RejectCode, namespace: str = "") -> None:
        self._code = code
        self._prefix = namespace and f"{namespace}:"

    def read(self, value: object) -> str:
        if type(value) is str and value.isascii() and "+" not in value and ".0" not in value:
            name = value.strip(_PADDING)
        elif type(value) is tuple:
            name = "/".join(self._part(each) for each in value)
        else:
            name = self._text(value)
        if not name:
            raise unexpected("missing_field", "text or a whole number", value)
        if self._prefix and not name.startswith(self._prefix):
            name = self._prefix + name
        if len(name) > MAX_NAME_CHARS:
            raise unexpected(self._code, f"at most {MAX_NAME_CHARS} characters", value)
        return name

    def read_optional(self, value: object) -> str | None:
        return None if is_blank(value) else self.read(value)

    def read_at_once(self, values: Column) -> Column | None:
        """What `read` gives for the plain names among these, and null for the others."""
        if self.leaves_as_is(values):
            return values
        if (array := as_array(values)) is None or (names := as_texts(array)) is None:
            return None
        longest = MAX_NAME_CHARS - len(self._prefix)
        if not _are_clean(names, longest):
            names = only(names, matching(names, PLAIN_NAME, longest))
        if not self._prefix:
            return names
        prefix, nothing = pa.array([self._prefix, ""], TEXT)
        prefixed = pc.binary_join_element_wise(prefix, names, nothing)
        return pc.if_else(pc.starts_with(names, self._prefix), names, prefixed)

    def leaves_as_is(self, values: Column) -> bool:
        """True only if `read` would return every value unchanged."""
        return not self._prefix and _are_clean(values)

    def _part(self, value: object) -> str:
        if not (text := self._text(value)):
            raise unexpected("missing_field", "text or a whole number in every part", value)
        return text.replace("\\", "\\\\").replace("/", "\\/")

    def _text(self, value: object) -> str:
        if type(value) is int or isinstance(value, UUID):
            return str(value)
        if isinstance(value, bytes):
            value = from_bytes(value)
        if isinstance(value, str):
            return self._clean(value)
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        if isinstance(value, Decimal) and value.adjusted() < MAX_NAME_CHARS and value == int(value):
            return str(int(value))
        if value is None:
            return ""
        raise unexpected(self._code, "text or a whole number", value)

    def _clean(self, text: str) -> str:
        text = text.strip(_PADDING)
        if len(text) > 4 * MAX_NAME_CHARS:  # too long even when composed, and slow to normalise
            return text
        check_encoding(text)
        if _ROUNDED_BY_A_SPREADSHEET.fullmatch(text):
            way_out = "a spreadsheet has rounded it, so export the column as text"
            raise unexpected(self._code, "every digit", text, way_out)
        if whole := _WHOLE_AS_A_FLOAT.fullmatch(text):
            return whole[1]
        return unicodedata.normalize("NFC", text.replace("\N{NO-BREAK SPACE}", " "))


def _are_clean(names: Column, longest: int = MAX_NAME_CHARS) -> bool:
    """True only if all are text that needs no cleaning. It searches them as one string."""
    if isinstance(names, pa.Array):
        if names.type != TEXT or names.null_count or not len(names):
            return False
        data, sizes = joined(names)
        text, do_fit = data.decode("latin-1"), bool(sizes.min() > 0 and sizes.max() <= longest)
    else:
        try:
            text = "".join(names)
        except TypeError:
            return False
        do_fit = all(names) and max(map(len, names), default=0) <= longest
    if not (do_fit and text.isascii()) or any(map(text.__contains__, _PADDING + "+")):
        return False
    return "." not in text or ".0" not in text  # one character is far quicker to find


def from_bytes(value: bytes) -> str:
    """The text that these bytes hold, or the UUID if there are 16 and they hold none."""
    text = value.decode(errors="surrogateescape")
    is_uuid = len(value) == _UUID_BYTES and not text.strip(_PADDING).isprintable()
    return str(UUID(bytes=value)) if is_uuid else text


def is_blank(value: object) -> bool:
    if type(value) is tuple:
        return all(map(is_blank, value))
    return value is None or (type(value) is str and not value.strip(_PADDING))
