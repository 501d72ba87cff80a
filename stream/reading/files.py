"""What the three kinds of history file share."""

import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

import pyarrow as pa

from eddywatch.stream.reading.rejects import MAX_RECORD_BYTES
from eddywatch.stream.reading.rules import Raw

BATCH_ROWS = 4096
BATCH_CHARS = 8 << 20
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}

T = TypeVar("T")


class Source(Protocol):
    unit: str
    """What a position counts: lines or rows."""

    def batches(self) -> Iterator[tuple[Raw, Sequence[int]]]:
        """The file's rows in order, with the position of each. It can be called again."""

    def advice(self) -> str:
        """The columns that were found, and how to map them."""


def batched(rows: Iterable[tuple[int, T, int]]) -> Iterator[tuple[list[int], list[T]]]:
    """Groups (line, row, size in characters) into the lines and rows of bounded batches."""
    lines, batch, batch_chars = [], [], 0
    for line, row, chars in rows:
        lines.append(line)
        batch.append(row)
        batch_chars += chars
        if len(batch) == BATCH_ROWS or batch_chars > BATCH_CHARS:
            yield lines, batch
            lines, batch, batch_chars = [], [], 0
    if batch:
        yield lines, batch


def open_bytes(path: Path) -> pa.NativeFile:
    return pa.input_stream(path.open("rb"), compression=COMPRESSIONS.get(path.suffix.lower()))


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    """The lines, with their ends. One that is over the limit is cut short, but is still over it.

    Bytes that are not text become lone surrogates, which fail only the values that hold them.
    """
    with io.TextIOWrapper(open_bytes(path), encoding, errors="surrogateescape") as text:
        while line := text.readline(MAX_RECORD_BYTES + 2):
            rest = line
            while len(rest) > MAX_RECORD_BYTES and not rest.endswith("\n"):
                rest = text.readline(MAX_RECORD_BYTES + 2)
            yield line.removeprefix("\N{BYTE ORDER MARK}")
