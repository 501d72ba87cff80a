"""Exchange rates from the user's CSV file, and amounts converted by them."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eddywatch.stream.currencies import currency_of
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.money import currencies_in, original_amounts
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.transactions import Transactions

_ANCHORS = "AUD", "EUR", "GBP", "INR", "SGD", "USD", "ZAR"  # to which others are pegged at par

MOST_BYTES = 4 << 20
"""Of a file: ten years of daily rates for forty currencies."""

_ALWAYS, _LAST_SECOND = 0, (1 << 40) - 1  # a rate's key has its second in the lower bits
_SEPARATORS = ",;\t|"
_CODE = re.compile(r"[^,;\n]{1,64}")
_RATE = re.compile(r"(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_DATE_FORMATS = ("%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y", "%d %b %Y")  # none has two readings

_Table: TypeAlias = dict[str, dict[int, float]]
"""By currency, and by the second since 1970 from which it holds: one unit's worth."""


@dataclass(frozen=True)
class Rates:
    """Exchange rates to one base currency. `Rates()` has none, and converts nothing.

    Attributes:
        text: The CSV that they were parsed from.

    Example:
        >>> rates = Rates.parse("currency,rate\\nEUR,1\\nJPY,0.00625")
        >>> paid = Transactions.of(["t1"], ["A"], ["B"], 0, 8000.0, currency=["JPY"])
        >>> paid = rates.convert(paid)
        >>> rates.base, paid["amount"].tolist(), paid["original_amount"].tolist()
        ('EUR', [50.0], [8000.0])
    """

    text: str = ""
    _table: _Table = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def parse(cls, text: str, name: str = "the rates") -> Self:
        """Reads CSV with the columns `currency`, `rate` and optionally `date`. No text is no rates.

        Raises:
            EddywatchError: It names the bad line, and calls the text by this name.
        """
        try:
            return cls(text, _table_of(text)) if text else cls()
        except (ValueError, csv.Error) as error:
            raise EddywatchError(f"Cannot use {name}: {error}.") from None

    @classmethod
    def read(cls, path: Path) -> Self:
        """`parse` for a file, which must not be empty."""
        name = f"the rates in {path}"
        try:
            with path.open("rb") as file:
                data = file.read(MOST_BYTES + 1)
        except OSError as error:
            raise EddywatchError(f"Cannot use {name}: {error.strerror}.") from None
        if len(data) > MOST_BYTES:
            raise EddywatchError(f"Cannot use {name}: the file is over {MOST_BYTES >> 20} MB.")
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return cls.parse(data.decode("utf-16" if is_wide else "utf-8", "replace") or "\n", name)

    def __bool__(self) -> bool:
        return bool(self._table)

    @property
    def currencies(self) -> list[str]:
        """Those that have a rate."""
        return [*self._table]

    @cached_property
    def base(self) -> str | None:
        """The currency whose rate is always 1, if there is one, and not another that is pegged."""
        at_par = [code for code, own in self._table.items() if {*own.values()} == {1}]
        return min(at_par, key=lambda code: code not in _ANCHORS, default=None)

    def convert(self, transactions: Transactions) -> Transactions:
        """With each `amount` in the base currency, and what it was as its `original_amount`.

        An amount takes the latest rate at or before its time, or else its currency's earliest.
        One without a currency is in the base currency already. One whose currency has no rate
        stays as it is. Converting again starts from the original amounts.
        """
        if not self:
            return transactions
        rate = self._rates_at(*currencies_in(transactions), transactions["ts_us"])
        original, is_rated = original_amounts(transactions), ~np.isnan(rate)
        return transactions.with_columns(
            amount=np.where(is_rated, original * rate, original),
            original_amount=pa.array(original, mask=~is_rated | np.isnan(original)),
            base_currency=pc.if_else(is_rated, pa.scalar(self.base or "", pa.large_string()), None),
        )

    def _rates_at(
        self, codes: list[str], places: NDArray[np.int32], ts_us: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """For amounts in the currencies at these places among `codes`. NaN where there is none."""
        numbers, keys, rates = self._columns
        number = np.array([numbers.get(code, len(numbers)) for code in codes], np.int64)[places]
        wanted = number * (_LAST_SECOND + 1) + (ts_us // SECOND_US).clip(_ALWAYS, _LAST_SECOND)
        return rates[keys.searchsorted(wanted, "right") - 1]

    @cached_property
    def _columns(self) -> tuple[dict[str, int], NDArray[np.int64], NDArray[np.float64]]:
        """Each currency's number, and all rates in the order of their keys. The last is NaN."""
        table = self._table | {"": {_ALWAYS: 1.0}}
        rows = [
            (number * (_LAST_SECOND + 1) + (since_s if at else _ALWAYS), rate)
            for number, own in enumerate([*table.values(), {_ALWAYS: np.nan}])
            for at, (since_s, rate) in enumerate(sorted(own.items()))
        ]
        keys, rates = zip(*rows, strict=True)
        return {code: number for number, code in enumerate(table)}, np.array(keys), np.array(rates)


def _table_of(text: str) -> _Table:
    separator, rows = _rows_of(text)
    _check_marks({line: row["rate"] for line, row in rows.items()}, separator)
    table: _Table = {}
    for line, row in rows.items():
        try:
            code, rate = _code(row["currency"]), _rate(row["rate"])
            if table.setdefault(code, {}).setdefault(_second(row.get("date", "")), rate) != rate:
                raise ValueError(f"{code} has another rate{' for that date' * ('date' in row)}")
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    if not table:
        raise ValueError("there is a header, and no rate")
    return table


def _rows_of(text: str) -> tuple[str, dict[int, dict[str, str]]]:
    """The separator, and each row by its line. Whatever stands above the header is a title."""
    for separator in _SEPARATORS:
        rows = _cells(text, separator)
        for _, cells in rows:
            if {"currency", "rate"} <= {*(names := [each.lower() for each in cells])}:
                if any(names.count(each) > 1 for each in ("currency", "rate", "date")):
                    raise ValueError("the header names a column twice")
                return separator, {line: _named(names, each, line) for line, each in rows}
    raise ValueError("expected a header with the columns currency, rate and optionally date")


def _cells(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Without blank rows, comments, and empty cells at a row's end."""
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [each.strip() for each in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("#"):
            yield reader.line_num, cells


def _named(names: list[str], cells: list[str], line: int) -> dict[str, str]:
    if len(cells) > len(names):
        raise ValueError(
            f"line {line} has more cells than the header. Write a rate with a decimal point"
        )
    return dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))


def _check_marks(rates: dict[int, str], separator: str) -> None:
    """Refuses rates in which a mark might group thousands."""
    commas, points = ([line for line, rate in rates.items() if mark in rate] for mark in ",.")
    is_doubtful = separator == "," and all(_GROUPED.fullmatch(rates[line]) for line in commas)
    if commas and (points or is_doubtful):
        line = max(commas[:1] + points[:1])
        raise ValueError(
            f"line {line}: {rates[line][:40]!r} is ambiguous. Write every rate with a decimal"
            " point, and no mark between thousands"
        )


def _code(text: str) -> str:
    if not _CODE.fullmatch(text):
        raise ValueError(f"expected a currency such as EUR, got {text[:40]!r}")
    return currency_of(text)


def _rate(text: str) -> float:
    if _RATE.fullmatch(text) and 1e-18 <= (rate := float(text.replace(",", "."))) <= 1e18:
        return rate
    raise ValueError(f"expected a rate above 0, such as 0.92, got {text[:40]!r}")


def _second(text: str) -> int:
    """A date begins at midnight in UTC, and a rate without one has always held."""
    if not text:
        return _ALWAYS
    for format in (None, *_DATE_FORMATS):
        with suppress(ValueError):
            when = datetime.strptime(text, format) if format else datetime.fromisoformat(text)  # noqa: DTZ007
            return max(int(when.replace(tzinfo=when.tzinfo or UTC).timestamp()), _ALWAYS)
    raise ValueError(f"expected a date such as 2026-03-01, got {text[:40]!r}")
