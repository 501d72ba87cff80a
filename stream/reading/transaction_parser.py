"""Parses raw values into transactions, for topics and for every kind of file."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eddywatch.stream.fields import TIMES, Fields, flag
from eddywatch.stream.reading.amounts import AmountParser
from eddywatch.stream.reading.cells import (
    Column,
    are_null,
    as_array,
    as_list,
    map_distinct,
    replaced,
    take,
)
from eddywatch.stream.reading.currency_parser import (
    currencies_of,
    in_major_units,
    without_minor_unit,
)
from eddywatch.stream.reading.details import DetailParser
from eddywatch.stream.reading.identifiers import IdentifierParser, is_blank
from eddywatch.stream.reading.profile import InputProfile
from eddywatch.stream.reading.raw_batch import RawBatch
from eddywatch.stream.reading.rejects import NeedsSetting, UnusableRecord, unexpected
from eddywatch.stream.reading.timestamps import TimestampParser
from eddywatch.stream.transactions import NO_TIME, UNLABELLED, Transactions

_SCALARS = (str, int, float)
_WITH_DECIMALS = re.compile(r"([01])[.,]0+")
_LABELS = {"": UNLABELLED}
_LABELS |= dict.fromkeys(["0", "false", "f", "no", "n"], 0)
_LABELS |= dict.fromkeys(["1", "true", "t", "yes", "y"], 1)


@dataclass(frozen=True)
class ParsedBatch:
    """A `RawBatch` after parsing. Each input's index is in `kept`, `skipped` or `unusable`."""

    transactions: Transactions
    kept: list[int]
    skipped: list[int]
    unusable: dict[int, UnusableRecord]
    profile: InputProfile
    has_default_ids: bool


class TransactionParser:
    """A parser of raw batches into transactions, made of one parser for each part.

    With `on_topic`, a date such as 14/03/2026 needs --date-order. A topic has no end, so its order
    cannot be inferred as a file's can.
    """

    def __init__(self, fields: Fields, *, on_topic: bool = False) -> None:
        amounts, instants = AmountParser(fields), TimestampParser(fields, on_topic=on_topic)
        self._amounts, self._instants = amounts, instants
        self.conventions = (instants.convention, amounts.convention)
        self._fields, self._on_topic = fields, on_topic
        self._names = {
            "src": IdentifierParser("bad_account", fields.src_namespace),
            "dst": IdentifierParser("bad_account", fields.dst_namespace),
            "id": IdentifierParser("bad_id"),
        }
        self._rules: dict[str, Callable[[Any], Any]] = {
            "src": self._names["src"].read,
            "dst": self._names["dst"].read,
            "ts": instants.read,
            "amount": amounts.read,
            "id": self._names["id"].read_optional,
            "label": read_label,
            "label_ts": instants.read_optional,
        }
        self._details = DetailParser(fields, amounts.convention)

    def apply(self, raw: RawBatch, default_ids: Callable[[Sequence[int]], Column]) -> ParsedBatch:
        """Parses a batch. `default_ids` makes ids from the indexes of the inputs that have none."""
        raw = self._without_repeats(raw)
        self._instants.date_like = 0
        read = self._read(raw)
        columns, kept = read.columns, read.found
        src, dst = columns["src"], columns["dst"]
        amount = np.full(len(kept), columns.get("amount", math.nan), np.float64)
        fractional = 0
        if self._fields.minor_units:
            is_minor = ~np.isin(kept, raw.published)
            fractional = int(np.count_nonzero(is_minor & (amount % 1 > 0)))
            amount = np.where(is_minor, in_major_units(amount, columns["currency"]), amount)
        signed = np.where(np.isin(kept, raw.published), 0, amount) if raw.published else amount
        if self._fields.negative == "debit":
            amount = np.where(signed == 0, amount, -amount)
        elif self._fields.negative == "statement":
            ends = np.array([as_list(src), as_list(dst)], object)
            src, dst = np.where(signed > 0, ends[::-1], ends).tolist()
            amount = np.where(signed < 0, -amount, amount)
        if (ids := columns.get("id")) is None:
            ids, has_default_ids = default_ids(kept), True
        elif has_default_ids := bool((has_none := are_null(ids)).any()):
            ids = replaced(ids, has_none, default_ids([*compress(kept, has_none)]))
        transactions = Transactions.of(
            id=ids,
            src=src,
            dst=dst,
            ts_us=np.array(columns["ts"], np.int64),
            amount=amount,
            label=np.array(columns.get("label", UNLABELLED), np.int8),
            label_ts_us=np.array(columns.get("label_ts", NO_TIME), np.int64),
            currency=columns["currency"] if any(columns["currency"]) else None,
            **self._details.read(columns),
        )
        profile = self._profile(len(raw.found), read, signed, fractional)
        return ParsedBatch(transactions, kept, raw.skipped, read.unusable, profile, has_default_ids)

    def _without_repeats(self, raw: RawBatch) -> RawBatch:
        """Skips updates that have no id, since no later step could tell that they are repeats.

        An update is kept if its earlier row was unusable, because that payment was never read.
        """
        if not (repeats := set(raw.updates_without_id())):
            return raw
        if raw.before:
            repeats -= self._read(raw.before).unusable.keys()
        raw = replace(raw, skipped=sorted([*raw.skipped, *repeats]))
        raw.drop({row for row, index in enumerate(raw.found) if index in repeats})
        return raw

    def _read(self, raw: RawBatch) -> RawBatch:
        """The batch with all but its details parsed, and the rows that fail moved to `unusable`."""
        failed: dict[int, UnusableRecord] = {}
        columns = raw.columns | {
            part: self._column(part, raw.columns[part], failed)
            for part in self._rules
            if part in raw.columns
        }
        columns["currency"] = self._currencies(raw, columns.get("amount", ()), failed)
        unusable = raw.unusable | {raw.found[row]: problem for row, problem in failed.items()}
        read = replace(raw, columns=columns, unusable=dict(sorted(unusable.items())))
        read.drop(failed)
        return read

    def _currencies(
        self, raw: RawBatch, amounts: Column, failed: dict[int, UnusableRecord]
    ) -> Sequence[str | None]:
        """Each row's currency. A row whose minor unit is needed and unknown goes into `failed`."""
        named, fields = raw.columns.get("currency") or [None] * len(raw.found), self._fields
        with_money = as_list(amounts) if self._amounts.has_given_money else ()
        currencies = currencies_of(named, with_money, fields.usual_currency)
        if fields.minor_units:
            published = set(raw.published)
            for row, problem in without_minor_unit(currencies, as_list(amounts)).items():
                if raw.found[row] not in published:
                    failed.setdefault(row, problem)
        return currencies

    def _column(self, part: str, values: Column, failed: dict[int, UnusableRecord]) -> Column:
        """Parses one part's values. A row's first failure goes into `failed`."""
        if (column := self._at_once(part, values)) is None:
            return self._one_by_one(part, values, range(len(values)), failed)
        if not isinstance(column, pa.Array) or not column.null_count:
            return column
        rows = np.flatnonzero(is_left := are_null(column)).tolist()
        rest = self._one_by_one(part, take(values, rows), rows, failed)
        has_money = part == "amount" and self._amounts.has_given_money  # which no array can hold
        return replaced(as_list(column) if has_money else column, is_left, rest)

    def _at_once(self, part: str, values: Column) -> Column | None:
        """The results that need no call of the rule for each row, with nulls for the others."""
        if part in TIMES:
            return self._instants.read_at_once(values, None if part == "ts" else NO_TIME)
        if part != "label":
            return self._names.get(part, self._amounts).read_at_once(values)
        array = as_array(values)
        return None if array is None else map_distinct(_label_or_none, array, pa.int8())

    def _one_by_one(
        self, part: str, values: Column, rows: Sequence[int], failed: dict[int, UnusableRecord]
    ) -> list[Any]:
        rule, column = self._rules[part], list[Any]()
        for value in as_list(values):
            try:
                column.append(rule(value))
            except UnusableRecord as problem:
                failed.setdefault(rows[len(column)], problem.about(self._title(part)))
                column.append(None)
        return column

    def _profile(
        self, records: int, read: RawBatch, signed: NDArray[Any], fractional: int
    ) -> InputProfile:
        undecided = [each for each in read.unusable.values() if isinstance(each, NeedsSetting)]
        marks = self._amounts.convention
        return InputProfile(
            records=records,
            usable=len(read.found),
            unseen=read.unseen,
            names=read.names,
            undecided=Counter(each.code for each in undecided),
            questions={
                each.code: each.advice if self._on_topic else each.message
                for each in reversed(undecided)
            },
            negative=int(np.count_nonzero(signed < 0)),
            positive=int(np.count_nonzero(signed > 0)),
            senders=_two_of(read.columns["src"]),
            receivers=_two_of(read.columns["dst"]),
            decimal_marks=frozenset(marks.proven),
            bare_point="point" in marks.assumed,
            date_like=self._instants.date_like,
            fractional=fractional,
        )

    def _title(self, part: str) -> str:
        mapping = getattr(self._fields, part)
        return part if mapping == part else f"{mapping} ({flag(part)})"


def _two_of(names: Column) -> frozenset[str]:
    """The first name, and the first that differs from it."""
    distinct = dict.fromkeys(as_list(names[:2]))
    if len(distinct) < min(len(names), 2):
        distinct = dict.fromkeys(as_list(names))
    return frozenset([*distinct][:2])


def _label_or_none(value: object) -> int | None:
    with suppress(UnusableRecord):
        return read_label(value)
    return None


def read_label(value: object) -> int:
    if isinstance(value, _SCALARS):
        text = str(value).strip().lower()
        if text in _LABELS:
            return _LABELS[text]
        if number := _WITH_DECIMALS.fullmatch(text):
            return int(number[1])
    if isinstance(value, Decimal) and value.is_finite() and value in (0, 1):
        return int(value)
    if is_blank(value) or value != value:
        return UNLABELLED
    raise unexpected("bad_label", "0, 1 or nothing", value, "to ignore labels, set --label none")
