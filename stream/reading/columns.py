"""Finds a transaction's parts among a table's columns: CSV or Parquet."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import LABELS, OPTIONAL, REQUIRED, Fields, flag
from eddywatch.stream.reading.rejects import show, show_names

PARTS = (*REQUIRED, *OPTIONAL, *LABELS)
MAP_THEM = "Map them with --src, --dst, --ts, --amount, --id and --label"
_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")


def fold(name: str) -> str:
    """A column's name without the differences that people do not see, or do not mean."""
    return _BETWEEN_WORDS.sub("", unicodedata.normalize("NFKC", name).strip().casefold())


def is_number(source: str) -> bool:
    return source.isascii() and source.isdigit() and len(source) < 10


class Columns:
    """Which columns, counted from 0, hold each part. Without a header, `names` is the first row."""

    def __init__(
        self, fields: Fields, names: list[str], has_header: bool = True, hint: str = ""
    ) -> None:
        self._hint = hint and f". {hint}"
        self._names = names if has_header else []
        self._width = len(names)
        self._found = f"{'Columns found' if has_header else 'First row'}: {show_names(names)}"
        self.of_part: dict[str, list[int]] = {}
        missing = []
        for part in PARTS:
            columns = [self._locate(part, source) for source in fields.sources(part)]
            if columns and None not in columns:
                self.of_part[part] = [column for column in columns if column is not None]
            elif columns and (part in REQUIRED or not fields.is_default(part)):
                missing.append(f"{show(getattr(fields, part))} ({flag(part)})")
        if missing:
            raise EddywatchError(f"no column {', '.join(missing)}. {self.advice()}")
        self.used = {at for columns in self.of_part.values() for at in columns}
        self.last = max(self.used)

    def advice(self) -> str:
        return f"{self._found}. {MAP_THEM}, by name or by number from 1{self._hint}"

    def gather(self, column: Callable[[int], Sequence[Any]]) -> dict[str, Sequence[Any]]:
        """Each part's values; tuples, where it has several columns."""
        return {
            part: column(ats[0]) if len(ats) == 1 else list(zip(*map(column, ats), strict=True))
            for part, ats in self.of_part.items()
        }

    def _locate(self, part: str, source: str) -> int | None:
        if is_number(source):
            return int(source) - 1 if 1 <= int(source) <= self._width else None
        alike = [at for at, name in enumerate(self._names) if fold(name) == fold(source)]
        matches = [at for at in alike if self._names[at] == source] or alike
        if len(matches) > 1:
            numbers = " and ".join(str(at + 1) for at in matches[:10])
            raise EddywatchError(
                f"columns {numbers} are each named {show(source)}; give {flag(part)} a number"
            )
        return matches[0] if matches else None
