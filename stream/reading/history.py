"""A history file of any size, in any order, as transactions in time order."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import orjson
import pyarrow as pa
from xxhash import xxh32_hexdigest

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.csv_file import CsvFile
from eddywatch.stream.reading.files import COMPRESSIONS, Source
from eddywatch.stream.reading.jsonl_file import JsonLinesFile
from eddywatch.stream.reading.parquet_file import ParquetFile
from eddywatch.stream.reading.rejects import Reject
from eddywatch.stream.reading.rules import Rules
from eddywatch.stream.reading.spooled import Spooled
from eddywatch.stream.transactions import UNLABELLED, Transactions

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_FORMATS |= {".parquet": "parquet", ".pq": "parquet"}


class History(Spooled):
    """Reads the whole file at once into a private temporary folder, which leaving removes.

    `read` = `usable` + `rejected` + `skipped`; blank rows and titles are not counted. A
    transaction without an id gets its position, as in `row-17-9f3a21c0`: the 17th row read of
    the file with that mark. `progress` is told the number of rows read so far.
    """

    def __init__(
        self, path: Path | str, fields: Fields, progress: Callable[[int], object] = int
    ) -> None:
        super().__init__(fields.step)
        self.path = Path(path)
        self._progress = progress
        try:
            self._load(fields)
        except (EddywatchError, OSError, UnicodeError, pa.ArrowException, duckdb.Error) as error:
            self.close()
            cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
            raise EddywatchError(f"Cannot use {self.path}: {cause}") from error
        except BaseException:
            self.close()
            raise

    def rejects(self) -> Iterator[Reject]:
        """In the order of the file."""
        with (self._scratch / "rejects.jsonl").open("rb") as file:
            yield from (Reject(**orjson.loads(line)) for line in file)

    def summary_of_rejects(self) -> str:
        """Counts and codes, and none of the file's values."""
        codes = Counter(reject.code for reject in self.rejects())
        counts = ", ".join(f"{count:,} {code}" for code, count in codes.most_common())
        return f"Rejected {self.rejected:,} of {self.read:,} rows: {counts}."

    def _load(self, fields: Fields) -> None:
        source = self._open(fields)
        rules = Rules(fields)
        self._fill(self._convert(source, rules))
        if settled := self._settle(rules, source):
            rules = Rules(fields.model_copy(update=settled))
            self._fill(self._convert(source, rules))
        if not self.usable:
            first = next(self.rejects(), None)
            why = f" ({_describe(first)})" if first else ""
            cause = f"no row of {self.read:,} is usable{why}" if self.read else "it has no rows"
            raise EddywatchError(f"{cause}. {source.advice()}")

    def _open(self, fields: Fields) -> Source:
        if self.path.stat().st_size == 0 or not self.path.is_file():
            raise EddywatchError("it is empty" if self.path.is_file() else "it is not a plain file")
        name = Path(self.path.name.lower())
        suffix = Path(name.stem).suffix if name.suffix in COMPRESSIONS else name.suffix
        match _FORMATS.get(suffix) if fields.file_format == "auto" else fields.file_format:
            case "jsonl":
                return JsonLinesFile(self.path, fields)
            case "parquet":
                return ParquetFile(self.path, fields, self._scratch)
            case _:
                return CsvFile(self.path, fields, self._scratch)

    def _convert(self, source: Source, rules: Rules) -> Iterator[Transactions]:
        self.read = self.skipped = self.rejected = self.labelled = self.with_amount = 0
        mark = ""
        with (self._scratch / "rejects.jsonl").open("wb") as rejects:
            for raw, positions in source.batches():
                mark = mark or _mark(rules.apply(raw, str)[0])
                transactions, _, unusable = rules.apply(raw, partial(_row_id, mark, self.read + 1))
                for at, problem in unusable.items():
                    reject = problem.at(f"{source.unit} {positions[at]}")
                    rejects.write(orjson.dumps(reject, option=orjson.OPT_APPEND_NEWLINE))
                self.read += len(positions)
                self.skipped += len(raw.skipped)
                self.rejected += len(unusable)
                self.labelled += int((transactions["label"] != UNLABELLED).sum())
                self.with_amount += int(np.isfinite(transactions["amount"]).sum())
                self._progress(self.read)
                yield transactions

    def _settle(self, rules: Rules, source: Source) -> dict[str, str]:
        """The settings that the file's other values prove for its ambiguous ones."""
        settled = {}
        # Where the comma is the decimal mark, spreadsheets write semicolons or tabs.
        may_be_comma = isinstance(source, CsvFile) and source.separator in ";\t"
        safe_to_assume = set() if may_be_comma else {"point"}
        for convention in rules.conventions:
            read_right = convention.assumed == (convention.proven or safe_to_assume)
            if convention.doubt is None or read_right:
                continue
            if len(supported := convention.supported()) != 1:
                asked = (_describe(each) for each in self.rejects() if each.code == convention.code)
                raise EddywatchError(next(asked, convention.ask(convention.doubt)))
            [settled[convention.setting]] = supported
        return settled


def _describe(reject: Reject) -> str:
    return f"{reject.position}: {reject.message}"


def _mark(transactions: Transactions) -> str:
    """Tells files apart by their first transaction, so that one's rows are not taken for
    duplicates of another's, while a renamed, converted or longer copy keeps its ids."""
    first = transactions.table.select(["src", "dst", "ts_us"]).slice(0, 1).to_pylist()
    return xxh32_hexdigest(orjson.dumps(first)) if first else ""


def _row_id(mark: str, first_row: int, index: int) -> str:
    return f"row-{first_row + index}-{mark}"
