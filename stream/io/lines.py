"""Reads lines from a file that may not be text."""

from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

_MAX_LINE_BYTES = 1 << 20  # far more than any line that eddywatch writes to a file


def bounded_lines(file: BinaryIO) -> Iterator[bytes]:
    """The file's lines, with their endings. A very long one comes in pieces, to bound memory."""
    return iter(partial(file.readline, _MAX_LINE_BYTES), b"")
