"""Gives planted payments a status, attributes and entities like those of their history."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator
from numpy.typing import NDArray

from eddywatch.stream.keys import mix
from eddywatch.stream.transactions import Transactions
from eddywatch.stream.typologies.background import Floats, Ints
from eddywatch.stream.typologies.record.context import Context, Guide, Rows
from eddywatch.stream.typologies.record.currencies import Currencies
from eddywatch.stream.typologies.record.donors import NOT_FRESH, Donors, Source
from eddywatch.stream.typologies.record.failures import Failures
from eddywatch.stream.typologies.record.field import Field, fields_of
from eddywatch.stream.typologies.record.measurements import as_text, covering, moved
from eddywatch.stream.typologies.record.ordering import NO_ROW
from eddywatch.stream.typologies.scheme import Scheme, joined


class Recorded(NamedTuple):
    """Some schemes with their failed attempts, and the columns of all their rows."""

    schemes: list[Scheme]
    columns: dict[str, Any]


class Recorder:
    """A source of optional columns for the schemes in one history, which is in time order."""

    def __init__(self, history: Transactions, ends: Ints, currencies: Currencies) -> None:
        real = Rows(ends, history["ts_us"], history["amount"], currencies.numbers, currencies.sizes)
        self._table, self._currencies = history.table, currencies
        self._context = Context(real, history.failed)
        self._blank = [name for name in history.fields if not history.table[name].drop_null()]
        self._failures = Failures(self._context)
        self._fields = [*fields_of(self._context, history.table)]

    @property
    def has_entities(self) -> bool:
        """Whether the history has one that a ring could share. A session's id is none."""
        return any(each.is_shareable for each in self._fields)

    def record(self, rng: Generator, schemes: list[Scheme], currencies: list[int]) -> Recorded:
        """`currencies` has each scheme's, which its amounts are in."""
        schemes = [each.with_habits(rng) for each in schemes]
        ends, original, ts_us, by, risk = joined(schemes, "ends", "amount", "ts_us", "by", "risk")
        scheme = np.repeat(np.arange(len(schemes)), [*map(len, schemes)])
        currency = np.array(currencies)[scheme]
        money = pa.table(self._currencies.columns(currency, original, ts_us))
        sizes = self._currencies.sizes_of(currency, original)
        legs = Rows(ends, ts_us, money["amount"].to_numpy(), currency, sizes)
        donors = Donors(rng, self._context, self._fields, legs, scheme, by)
        leg, ts_us, failed = self._failures.attempts(rng, legs, scheme, risk, donors.templates)

        by_outcome = self._context.with_outcome(rng, failed)
        templates = donors.templates[leg]
        outcomes = np.where(self._context.failed[templates] == failed, templates, by_outcome)
        columns = {name: pa.nulls(len(leg)) for name in self._blank}
        columns |= {name: money[name].take(leg) for name in money.schema.names}
        for name in {"status", "failed"} & {*self._table.schema.names}:
            columns[name] = self._table[name].take(outcomes)
        for field in self._fields:
            source = donors.source(field)
            if Guide.OUTCOME in (field.guide, field.presence_guide):  # as a reason for a decline
                fresh = np.where(field.is_private[outcomes], leg, NOT_FRESH)
                columns |= self._texts(rng, field, Source(outcomes, fresh), ts_us)
            elif field.is_steady or field.covers_amount:
                is_paid = np.bincount(leg, ~failed) > 0
                numbers = self._numbers(rng, field, source.rows, donors, legs, is_paid)
                name = field.columns[0]
                columns[name] = as_text(field, self._table[name], numbers[leg])
            else:
                columns |= self._texts(rng, field, Source(*(each[leg] for each in source)), ts_us)

        starts = scheme.searchsorted(np.arange(len(schemes)))
        parts = np.split(np.arange(len(leg)), scheme[leg].searchsorted(np.arange(1, len(schemes))))
        with_attempts = [
            replace(each.take(leg[rows] - start), ts_us=ts_us[rows])
            for each, start, rows in zip(schemes, starts, parts, strict=True)
        ]
        return Recorded(with_attempts, columns)

    def _texts(self, rng: Generator, field: Field, source: Source, ts_us: Ints) -> dict[str, Any]:
        """The donors' values, or fresh names that last as long as the field's values do."""
        rows = pa.array(source.rows, mask=source.rows == NO_ROW)
        texts = {name: self._table[name].take(rows).combine_chunks() for name in field.columns}
        if not (is_fresh := source.holder != NOT_FRESH).any():
            return texts
        epoch = ts_us // field.lifetime_us if field.lifetime_us else np.arange(len(ts_us))
        keys = mix(source.holder + rng.integers(1 << 62), epoch)[is_fresh].view(np.uint64)
        fresh = pa.array(np.char.mod("planted-%x", keys), pa.large_string())
        return {name: pc.replace_with_mask(each, is_fresh, fresh) for name, each in texts.items()}

    def _numbers(
        self,
        rng: Generator,
        field: Field,
        rows: Ints,
        donors: Donors,
        legs: Rows,
        is_paid: NDArray[np.bool_],
    ) -> Floats:
        """A balance that is short goes as far over the amount as in a real payment of its size."""
        numbers = field.numbers[rows]
        if field.is_steady:
            numbers = moved(rng, field, rows, donors.peers[field.guide])
        if not field.covers_amount:
            return numbers
        alike = self._context.closest(rng, legs, Guide.AMOUNT)
        paid = self._context.real.amount[alike]
        ratios = field.numbers[alike] / np.where(paid > 0, paid, np.nan)
        return covering(numbers, np.where(is_paid, legs.amount, np.nan), ratios)
