"""Reads a file that has one JSON object on each line."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.reading import files
from eddywatch.stream.reading.columns import PARTS
from eddywatch.stream.reading.listing import partition_of
from eddywatch.stream.reading.parsing import parse_json
from eddywatch.stream.reading.raw_batch import RawBatch
from eddywatch.stream.reading.records import RecordExtractor, names_in
from eddywatch.stream.reading.rejects import UnusableRecord

_MOST_RECORDS = 4096  # in a batch, so that their objects stay in the processor's cache


class JsonLinesFile:
    """A `HistoryFile` in JSON lines. Each line is read as a topic's message would be."""

    unit = "line"

    def __init__(self, path: Path, fields: Fields) -> None:
        self._path = path
        self._encoding = fields.encoding
        constants = {name: value for name, value in partition_of(path).items() if name != "id"}
        self._records = RecordExtractor(fields, (*PARTS, *fields.columns), constants=constants)

    def names(self) -> Sequence[str]:
        with suppress(UnusableRecord):
            first = next((value for _, block in self._blocks() for value in block if value), b"")
            if type(record := parse_json(first)) is dict:
                return names_in(record)
        return ()

    def advice(self) -> str:
        return "Map fields with --src, --dst, --ts, --amount, --id and --label"

    def batches(self) -> Iterator[tuple[RawBatch, Sequence[int]]]:
        size = min(files.BATCH_ROWS, _MOST_RECORDS)
        for lines, block in self._blocks():
            for start in range(0, len(block), size):
                raw = self._records.find(values := block[start : start + size])
                raw.skipped = [index for index in raw.skipped if values[index] is not None]
                yield raw, lines[start : start + size]

    def _blocks(self) -> Iterator[tuple[Sequence[int], list[bytes | None]]]:
        """The number and the bytes of each line that is not blank, a block at a time.

        A comment gives None, so that rows keep their numbers.
        """
        first = 1
        for block in files.blocks_of(self._path, self._encoding):
            data = block.encode(errors="surrogateescape").removesuffix(b"\n")
            values: list[Any] = data.split(b"\n")
            lines: Sequence[int] = range(first, first := first + len(values))
            if data.startswith(b"{") + data.count(b"\n{") < len(values):  # some start otherwise
                texts = zip(lines, map(files.without_mark, io.StringIO(block)), strict=True)
                by_line = {line: _value(line, text) for line, text in texts if not text.isspace()}
                lines, values = list(by_line), list(by_line.values())
            yield lines, values


def _value(line: int, text: str) -> bytes | None:
    if line == 1 and text.startswith("[") and text.rstrip().endswith(("[", "{", ",")):
        raise EddywatchError(
            "expected one JSON object on each line, got one array; convert it, as with jq -c '.[]'"
        )
    if text.startswith(("#", "%", "//")):
        return None
    return text.removesuffix("\n").encode(errors="surrogateescape")
