"""The lines of a file that may hold anything."""

from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

_MAX_LINE_BYTES = 1 << 20  # far more than any line that eddywatch writes to a file


def bounded_lines(file: BinaryIO) -> Iterator[bytes]:
    """With their ends. A longer line comes in pieces, so a huge file is never read at once."""
    return iter(partial(file.readline, _MAX_LINE_BYTES), b"")
