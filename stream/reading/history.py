"""Reads history files of any size and in any order, as transactions in time order."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from stat import S_ISREG
from typing import Self
from zipfile import BadZipFile

import duckdb
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh32_hexdigest

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.io.printable import printable
from eddywatch.stream.rates import Rates
from eddywatch.stream.reading.cells import TEXT
from eddywatch.stream.reading.columns import PARTS
from eddywatch.stream.reading.csv_file import CsvFile
from eddywatch.stream.reading.files import HistoryFile, extension_of, is_empty
from eddywatch.stream.reading.jsonl_file import JsonLinesFile
from eddywatch.stream.reading.listing import Paths, UnusablePath, as_paths, files_of, name_of
from eddywatch.stream.reading.parquet_file import ParquetFile
from eddywatch.stream.reading.profile import InputProfile, Unmapped
from eddywatch.stream.reading.rejects import Reject
from eddywatch.stream.reading.spooled import SpooledHistory
from eddywatch.stream.reading.transaction_parser import TransactionParser
from eddywatch.stream.transactions import UNLABELLED, Transactions

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_FORMATS |= {".parquet": "parquet", ".pq": "parquet"}
_FAILURES = (OSError, EOFError, UnicodeError, BadZipFile, zlib.error, pa.ArrowException)


class History(SpooledHistory):
    r"""The transactions of some CSV, JSON lines or Parquet files, in time order.

    The constructor reads every file into a private temporary folder, so a history may be larger
    than memory. Use it in a `with` block, which removes the folder. A row without an id gets one
    such as `row-17-9f3a21c0`: its number in its file, and that file's fingerprint.

    Args:
        path: A file, a folder, a glob pattern, or a sequence of them.
        fields: The field mapping.
        progress: Called after each batch with the number of rows read so far.
        rates: Exchange rates, by which `batches` and `windows` convert each amount.

    Attributes:
        read: The number of rows, which is `usable + rejected + skipped`. Blank rows, titles and
            comments are not counted.
        usable: The rows that became transactions.
        rejected: The rows that could not be used, which `rejects()` describes.
        skipped: The rows that are no new payment, such as Debezium's deletes.
        labelled: The usable rows that have a label.

    Raises:
        EddywatchError: If a file cannot be read, lacks a mapped column or needs a setting, or if no
            row is usable.

    Example:
        >>> from pathlib import Path
        >>> from eddywatch.stream.reading import Fields, History
        >>> rows = ["payer,dst,ts,label", "A,B,2026-03-02,1", "B,C,2026-03-01,", "C,A,soon,0"]
        >>> _ = Path("history.csv").write_text("\n".join(rows))
        >>> with History("history.csv", Fields(src="payer")) as history:
        ...     print(history.read, history.usable, history.rejected, history.labelled)
        3 2 1 1
    """

    def __init__(
        self,
        path: Paths,
        fields: Fields,
        progress: Callable[[int], object] = int,
        *,
        rates: Rates | None = None,
    ) -> None:
        self.path, self.name = as_paths(path)[0], name_of(path)
        self.settled: dict[str, str] = {}
        """The settings that were left to `auto`, and that the content has decided."""

        super().__init__(fields, rates)
        self._progress = progress
        try:
            with _naming(self.name):
                self.files = files_of(path)
                self._load(fields)
        except BaseException:
            self.close()
            raise

    @classmethod
    def for_priming(
        cls,
        path: Paths,
        fields: Fields,
        progress: Callable[[int], object] = int,
        *,
        rates: Rates | None = None,
    ) -> Self:
        """Opens the history for --prime, whose columns may differ from the live input's.

        `fields` maps the live input. If the history lacks a part under its mapped name, this looks
        for the part under its default name.
        """
        try:
            return cls(path, fields, progress, rates=rates)
        except Unmapped as error:
            if (plain := fields.with_default_names(error.parts)) == fields:
                raise
            try:
                return cls.for_priming(path, plain, progress, rates=rates)
            except Unmapped:
                raise error from None

    def rejects(self) -> Iterator[Reject]:
        r"""The rows that could not be used, in the order of the files.

        Returns:
            A `Reject` for each, with its `position`, `code` and `message`.

        Example:
            >>> from pathlib import Path
            >>> from eddywatch.stream.reading import Fields, History
            >>> _ = Path("history.csv").write_text("src,dst,ts\nA,B,2026-03-01\nB,C,soon\n")
            >>> with History("history.csv", Fields()) as history:
            ...     [(reject.position, reject.code) for reject in history.rejects()]
            [('line 3', 'bad_time')]
        """
        with (self._scratch / "rejects.jsonl").open("rb") as file:
            yield from (Reject(**orjson.loads(line)) for line in file)

    def summary_of_rejects(self) -> str:
        """A sentence that counts the rejects by code. It quotes none of the file's values."""
        codes = Counter(reject.code for reject in self.rejects())
        counts = ", ".join(f"{count:,} {code}" for code, count in codes.most_common())
        return f"Rejected {self.rejected:,} of {self.read:,} rows: {counts}."

    def _load(self, fields: Fields) -> None:
        """Reads the files, and reads them again each time that their content decides a setting."""
        while True:
            rules = TransactionParser(fields)
            self._fill(self._convert(fields, rules))
            if not (settled := self._settle_spellings(rules) or self._settle_signs(fields)):
                break
            self.settled |= settled
            fields = fields.model_copy(update=settled)
        self._profile.check_mapping(fields)
        if not self.usable:
            raise Unmapped(self._why_unusable(), self._profile.unseen or PARTS)
        self._profile.check(fields)

    def _why_unusable(self) -> str:
        if first := next(self.rejects(), None):
            cause = f"no row of {self.read:,} is usable ({_describe(first)})"
        elif self.read:
            cause = f"all {self.read:,} rows are deletes, or updates with no --id"
        else:
            cause = "it has no rows"
        return f"{cause}. {self._advice}" if self._advice else cause

    def _open(self, path: Path, fields: Fields) -> HistoryFile | None:
        """The reader for a file, or None if it is an empty one among several, as Spark leaves."""
        if not S_ISREG(path.stat().st_mode):
            raise EddywatchError("it is not a plain file")
        by_extension = _FORMATS.get(extension_of(path))
        if is_empty(path):
            if len(self.files) > 1:
                return None
            raise EddywatchError("it is empty")
        match by_extension if fields.file_format == "auto" else fields.file_format:
            case "jsonl":
                return JsonLinesFile(path, fields)
            case "parquet":
                return ParquetFile(path, fields, self._scratch)
            case _:
                file = CsvFile(path, fields)
                # Where the comma is the decimal mark, spreadsheets write semicolons or tabs.
                self._may_have_decimal_commas |= file.separator in (";", "\t")
                return file

    def _convert(self, fields: Fields, rules: TransactionParser) -> Iterator[Transactions]:
        self.read = self.skipped = self.rejected = self.labelled = self.with_amount = 0
        self._profile, self._advice, self._may_have_decimal_commas = InputProfile(), "", False
        with (self._scratch / "rejects.jsonl").open("wb") as self._rejects:
            for path in self.files:
                with _naming(str(path)):
                    if file := self._open(path, fields):
                        self._advice = self._advice or file.advice()
                        self.contents.names = self.contents.names or file.names()
                        where = "" if self.files == [self.path] else f"{path}, "
                        yield from self._convert_file(file, rules, where)

    def _convert_file(
        self, file: HistoryFile, rules: TransactionParser, where: str
    ) -> Iterator[Transactions]:
        fingerprint, first_row = "", 1
        for raw, positions in file.batches():
            batch = rules.apply(raw, partial(_row_ids, fingerprint, first_row))
            if not fingerprint:
                fingerprint = _fingerprint(batch.transactions)
                if batch.has_default_ids:
                    batch = rules.apply(raw, partial(_row_ids, fingerprint, first_row))
            first_row += len(positions)
            for at, problem in batch.unusable.items():
                reject = problem.at(printable(f"{where}{file.unit} {positions[at]}"))
                self._rejects.write(orjson.dumps(reject, option=orjson.OPT_APPEND_NEWLINE))
            self._profile += batch.profile
            self.read += len(batch.kept) + len(batch.skipped) + len(batch.unusable)
            self.skipped += len(batch.skipped)
            self.rejected += len(batch.unusable)
            self.labelled += int((batch.transactions["label"] != UNLABELLED).sum())
            self.with_amount += int(np.isfinite(batch.transactions["amount"]).sum())
            self._progress(self.read)
            yield batch.transactions

    def _settle_spellings(self, rules: TransactionParser) -> dict[str, str]:
        """Infers the date order and the decimal mark from the unambiguous values, if needed."""
        settled = {}
        safe_to_assume = set() if self._may_have_decimal_commas else {"point"}
        for convention in rules.conventions:
            read_right = convention.assumed == (convention.proven or safe_to_assume)
            if convention.first_ambiguous is None or read_right:
                continue
            if len(supported := convention.supported()) != 1:
                asked = (_describe(each) for each in self.rejects() if each.code == convention.code)
                raise EddywatchError(next(asked, convention.ask(convention.first_ambiguous)))
            [settled[convention.setting]] = supported
        return settled

    def _settle_signs(self, fields: Fields) -> dict[str, str]:
        """Infers --negative debit if every amount is negative, as banks write payments."""
        are_debits = self._profile.is_mostly_negative and not self._profile.positive
        return {"negative": "debit"} if are_debits and fields.negative == "auto" else {}


class _UnmappedPath(UnusablePath, Unmapped):
    """An `Unmapped` error whose message already names the file."""


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Turns a failure to read into a one-line error that names this file or history."""
    try:
        yield
    except UnusablePath:
        raise
    except (EddywatchError, duckdb.Error, *_FAILURES) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        if isinstance(error, Unmapped):
            raise _UnmappedPath(f"Cannot use {name}: {cause}", error.parts) from error
        raise UnusablePath(f"Cannot use {name}: {cause}") from error


def _describe(reject: Reject) -> str:
    return f"{reject.position}: {reject.message}"


def _fingerprint(transactions: Transactions) -> str:
    """A hash of a file's first transaction, which goes into the ids of rows that have none.

    It keeps one file's rows from being taken for duplicates of another's, while a renamed,
    converted or longer copy keeps its ids.
    """
    first = transactions.table.select(["src", "dst", "ts_us"]).slice(0, 1).to_pylist()
    return xxh32_hexdigest(orjson.dumps(first)) if first else ""


def _row_ids(fingerprint: str, first_row: int, indexes: Sequence[int]) -> pa.Array:
    rows = pa.array(np.array(indexes, np.int64) + first_row).cast(TEXT)
    word, ending, dash = pa.array(["row", fingerprint, "-"], TEXT)
    return pc.binary_join_element_wise(word, rows, ending, dash)
