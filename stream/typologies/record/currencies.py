"""A history's currencies, each of which is a background of its own for schemes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from eddywatch.stream.money import currencies_in, original_amounts
from eddywatch.stream.thresholds import Thresholds
from eddywatch.stream.transactions import Transactions
from eddywatch.stream.typologies.background import Background, Floats, Ints
from eddywatch.stream.typologies.record.ordering import Ordering
from eddywatch.stream.typologies.scene import Typology

_FEWEST_ROWS = 50  # in a currency, to show its amounts and its accounts
_COPIED = ("currency", "base_currency")


class Market(NamedTuple):
    """The payments that went through in one currency, with their amounts in that currency."""

    currency: int
    background: Background
    has_threshold: bool

    def suited(self, typologies: Mapping[str, Typology]) -> Mapping[str, Typology]:
        """Just under 10,000 yen is an everyday sum, which no model should take for structuring."""
        others = {name: each for name, each in typologies.items() if name != "structuring"}
        return typologies if self.has_threshold or not others else others


class Currencies:
    """The currencies of a history that is in time order. Having none counts as one.

    Attributes:
        numbers: Each row's currency, from 0.
        sizes: Each row's amount, as `sizes_of` gives it.
    """

    def __init__(
        self, history: Transactions, ends: Ints, unit_us: int, thresholds: Thresholds
    ) -> None:
        self._history, (names, numbers) = history, currencies_in(history)
        self.numbers, self._original = numbers.astype(np.int64), original_amounts(history)
        ts_us, is_paid = history["ts_us"], ~history.failed | history.failed.all()
        self._by_time = Ordering(self.numbers, ts_us, is_paid)
        counts = np.bincount(self.numbers[is_paid])
        common = np.argsort(-counts, kind="stable")[: max((counts >= _FEWEST_ROWS).sum(), 1)]
        self._shares, self._markets = counts[common] / counts[common].sum(), list[Market]()
        for number in common.tolist():
            rows, name = np.flatnonzero(is_paid & (self.numbers == number)), names[number]
            background = Background(
                ends[:, rows], self._original[rows], ts_us[rows], unit_us, thresholds.of(name)
            )
            main = self._markets[0].background if self._markets else background
            is_like_main = np.median(background.amounts) <= 3 * np.median(main.amounts)
            self._markets.append(
                Market(number, background, name in thresholds.own or bool(is_like_main))
            )
        self.sizes = self.sizes_of(self.numbers, self._original)

    def market(self, rng: Generator) -> Market:
        """One for a scheme, each as likely as it is common."""
        return self._markets[rng.choice(len(self._markets), p=self._shares)]

    def sizes_of(self, currency: Ints, original: Floats) -> Floats:
        """Each amount's rank among those of its currency, from 0 to 1."""
        sizes = np.full(len(original), 0.5)
        for market in self._markets:
            rows, amounts = currency == market.currency, market.background.amounts
            sizes[rows] = amounts.searchsorted(original[rows]) / len(amounts)
        return sizes

    def columns(self, currency: Ints, original: Floats, ts_us: Ints) -> dict[str, Any]:
        """Those of planted amounts, converted if the history's are, at the rate of the time."""
        table, (rows, _) = self._history.table, self._by_time.latest(currency, ts_us, 1)
        copied = {
            name: table[name].take(rows[:, 0]) for name in _COPIED if name in table.schema.names
        }
        if "original_amount" not in table.schema.names:
            return copied | {"amount": original}
        known = self._history["original_amount"]
        rates = np.append(self._history["amount"] / np.where(known > 0, known, 1), np.nan)
        converted = Ordering(self.numbers, self._history["ts_us"], known > 0)
        rate = rates[converted.latest(currency, ts_us, 1)[0][:, 0]]
        return copied | {
            "amount": np.where(np.isnan(rate), original, original * rate),
            "original_amount": pa.array(original, mask=np.isnan(original * rate)),
        }
