"""Escapes users' text, so that it cannot control a terminal or reorder what a reader sees."""

import re
from typing import Any

import orjson

CONTROLS = "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u206f]"
"""A pattern, for `re` and for Arrow: C0, DEL and C1; the line and paragraph separators; and the
marks, embeddings, overrides and isolates that set the direction of text."""

_CONTROL = re.compile(CONTROLS)


def printable(text: str) -> str:
    r"""Text for people, with every character that has no glyph spelled out.

    >>> print(printable("Zoë\x1b[2J\u200b"))
    Zoë\x1b[2J\u200b
    """
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def without_controls(text: str) -> str:
    """Escapes only `CONTROLS`, so that a program can still match any other id."""
    return _CONTROL.sub(lambda found: printable(found[0]), text)


def to_json(value: Any) -> bytes:
    r"""One line of JSON in UTF-8, with `CONTROLS` escaped. It parses to the same value.

    >>> print(to_json({"src": "Zoë\u202e"}).decode())
    {"src":"Zoë\u202e"}
    """
    data = orjson.dumps(value)  # which escapes C0, and nothing after it
    if data.isascii() and b"\x7f" not in data:
        return data
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()
