"""The interface of a history file, and how such files are opened and decompressed."""

import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar
from zipfile import ZipFile, ZipInfo

import pyarrow as pa

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading.raw_batch import RawBatch
from eddywatch.stream.reading.rejects import MAX_RECORD_BYTES

BATCH_ROWS = 16_384  # enough that the calls to Arrow cost little for each row
BATCH_CHARS = 8 << 20
BLOCK_CHARS = MAX_RECORD_BYTES  # no more, so that only a block's last line can be too long
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_OTHER_ARCHIVES = (".7z", ".rar", ".tar", ".tgz", ".xz", ".lzma", ".z")

T = TypeVar("T")


class HistoryFile(Protocol):
    """A file of transactions that is read in batches: CSV, JSON lines or Parquet."""

    unit: str
    """What a position counts: lines or rows."""

    def batches(self) -> Iterator[tuple[RawBatch, Sequence[int]]]:
        """The file's rows in order, with the position of each. It can be called again."""

    def names(self) -> Sequence[str]:
        """The names of its columns, or of its first record's fields."""

    def advice(self) -> str:
        """For an error message: the columns that were found, and how to map them."""


def batched(rows: Iterable[tuple[int | range, T, int]]) -> Iterator[tuple[list[int], list[T]]]:
    """Groups (line, row, size in characters) into the lines and rows of bounded batches.

    A range of lines stands for a run of rows, which stays whole.
    """
    lines, batch, batch_chars = list[int](), [], 0
    for line, row, chars in rows:
        lines += line if isinstance(line, range) else (line,)
        batch.append(row)
        batch_chars += chars
        if len(lines) >= BATCH_ROWS or batch_chars > BATCH_CHARS:
            yield lines, batch
            lines, batch, batch_chars = [], [], 0
    if batch:
        yield lines, batch


def is_packed(path: Path) -> bool:
    """Whether the file is compressed or a zip archive, going by its name."""
    return path.suffix.lower() in (*COMPRESSIONS, ".zip")


def extension_of(path: Path) -> str:
    """The extension under any compression: `.csv` for `march.csv.gz`, or a zip of one CSV file."""
    name = Path(path.name.lower())
    if name.suffix == ".zip":
        with ZipFile(path) as archive:
            name = Path(_only_file(archive).filename.lower())
    elif name.suffix in COMPRESSIONS:
        name = Path(name.stem)
    if name.suffix in (*_OTHER_ARCHIVES, *COMPRESSIONS, ".zip"):
        raise EddywatchError(f"it is a {name.suffix} archive; unpack it first")
    return name.suffix


def open_bytes(path: Path) -> Any:
    if path.suffix.lower() == ".zip":
        with ZipFile(path) as archive:  # the member keeps the file open
            try:
                return archive.open(_only_file(archive))
            except RuntimeError:  # it has a password, or a rare compression
                raise EddywatchError("this zip archive cannot be read; unpack it first") from None
    return pa.input_stream(path.open("rb"), compression=COMPRESSIONS.get(path.suffix.lower()))


def is_empty(path: Path) -> bool:
    with open_bytes(path) as file:
        return not (path.stat().st_size and file.read(1))


def _only_file(archive: ZipFile) -> ZipInfo:
    files = [each for each in archive.infolist() if not each.is_dir()]
    files = [each for each in files if not Path(each.filename).name.startswith(".")]  # macOS's
    if len(files) != 1:
        raise EddywatchError(
            f"it is a zip archive of {len(files):,} files; unpack it, and name the files or folder"
        )
    return files[0]


def blocks_of(path: Path, encoding: str) -> Iterator[str]:
    """The file's text, in blocks of whole lines. Every kind of line end becomes a line feed.

    A line over `MAX_RECORD_BYTES` is cut short, but stays over the limit so that it is rejected.
    Bytes that are not text become lone surrogates, which fail only the values that hold them.
    """
    with io.TextIOWrapper(open_bytes(path), encoding, errors="surrogateescape") as text:
        while block := text.read(BLOCK_CHARS):
            begun = len(block) - block.rfind("\n") - 1
            block += (rest := text.readline(MAX_RECORD_BYTES + 2 - begun))
            while rest and not rest.endswith("\n"):
                rest = text.readline(MAX_RECORD_BYTES)
            yield block


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    """The lines of those blocks, with their endings."""
    for block in blocks_of(path, encoding):
        yield from map(without_mark, io.StringIO(block))


def without_mark(line: str) -> str:
    """Any line may have one, where files have been joined."""
    return line.removeprefix("\N{BYTE ORDER MARK}")
