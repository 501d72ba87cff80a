"""Reads a file that has one JSON object on each line."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.columns import PARTS
from eddywatch.stream.reading.files import batched, lines_of
from eddywatch.stream.reading.listing import partition_of
from eddywatch.stream.reading.parsing import parse_json
from eddywatch.stream.reading.raw_batch import RawBatch
from eddywatch.stream.reading.records import RecordExtractor, names_in
from eddywatch.stream.reading.rejects import UnusableRecord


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
            first = next((value for _, value, _ in self._values() if value), b"")
            if type(record := parse_json(first)) is dict:
                return names_in(record)
        return ()

    def advice(self) -> str:
        return "Map fields with --src, --dst, --ts, --amount, --id and --label"

    def batches(self) -> Iterator[tuple[RawBatch, Sequence[int]]]:
        for lines, values in batched(self._values()):
            raw = self._records.find(values)
            raw.skipped = [index for index in raw.skipped if values[index] is not None]
            yield raw, lines

    def _values(self) -> Iterator[tuple[int, bytes | None, int]]:
        """Each line's number, bytes and size. A comment gives None, so rows keep their numbers."""
        for number, line in enumerate(lines_of(self._path, self._encoding), 1):
            if number == 1 and line.startswith("[") and line.rstrip().endswith(("[", "{", ",")):
                raise EddywatchError(
                    "expected one JSON object on each line, got one array; "
                    "convert it, as with jq -c '.[]'"
                )
            if line.startswith(("#", "%", "//")):
                yield number, None, 0
            elif not line.isspace():
                yield number, line.removesuffix("\n").encode(errors="surrogateescape"), len(line)
