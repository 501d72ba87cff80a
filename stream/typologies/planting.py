"""Planting schemes in a history."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from eddywatch.stream.thresholds import Thresholds
from eddywatch.stream.transactions import SCHEMA, UNLABELLED, Transactions, Window
from eddywatch.stream.typologies.background import FIRST_NEW_ACCOUNT, Ints
from eddywatch.stream.typologies.record.currencies import Currencies
from eddywatch.stream.typologies.record.recorder import Recorder
from eddywatch.stream.typologies.roles import PaymentKind
from eddywatch.stream.typologies.scene import Typology
from eddywatch.stream.typologies.scheme import Scheme, joined, plantable


@dataclass(frozen=True)
class Planted:
    """Some schemes, and their payments one scheme after another.

    Each payment has the label 1, or none if it is only cover.
    """

    schemes: list[Scheme]
    transactions: Transactions

    @property
    def kinds(self) -> dict[int, PaymentKind]:
        """Of the payments that have the label 1, by the keys of their ids."""
        keys = self.transactions["id_key"][self.transactions["label"] == 1].tolist()
        return dict(zip(keys, (kind for each in self.schemes for kind in each.kinds), strict=True))


class Planter:
    """A source of schemes for one history.

    Planted payments get whichever optional columns the history has.

    Args:
        history: In any order. It needs at least one transaction.
        typologies: Those to plant.
        unit_us: As in `Background`.
        threshold: Likewise, or text that gives currencies their own, as `Thresholds` parses it.

    Attributes:
        typologies: Those of them that suit the history.

    Raises:
        EddywatchError: If none does.
    """

    def __init__(
        self,
        history: Transactions,
        typologies: Mapping[str, Typology],
        unit_us: int,
        threshold: float | str,
    ) -> None:
        history = history.take(_without_strays(history["ts_us"]))
        names = pa.chunked_array([*history.table["src"].chunks, *history.table["dst"].chunks])
        encoded = names.combine_chunks().dictionary_encode()
        ends = encoded.indices.to_numpy().astype(np.int64).reshape(2, -1)
        self._names = encoded.dictionary
        self._currencies = Currencies(history, ends, unit_us, Thresholds.parse(threshold))
        is_plain = history.table.schema.equals(SCHEMA)
        self._recorder = None if is_plain else Recorder(history, ends, self._currencies)
        self.typologies = plantable(
            typologies, bool(self._recorder and self._recorder.has_entities)
        )

    def draw(self, rng: Generator, *, payments: int = 0, schemes: int = 1) -> Planted:
        """At least so many schemes, with so many payments in all. They begin where traffic is."""
        (record_rng,) = rng.spawn(1)  # so that optional columns leave the other draws as they are
        drawn, currencies, count = list[Scheme](), list[int](), 0
        while count < payments or len(drawn) < schemes:
            market = self._currencies.market(record_rng)
            background, typologies = market.background, market.suited(self.typologies)
            start_us, until_us = int(rng.choice(background.ts_us)), int(background.ts_us[-1])
            drawn.append(Scheme.drawn(rng, background, typologies, start_us, until_us))
            currencies.append(market.currency)
            count += len(drawn[-1])
        drawn, columns = (
            self._recorder.record(record_rng, drawn, currencies) if self._recorder else (drawn, {})
        )
        ends, amount, ts_us, is_cover = joined(drawn, "ends", "amount", "ts_us", "is_cover")
        ids = [f"planted-{number:x}" for number in rng.integers(1 << 62, size=len(ts_us))]
        src, dst = ([*map(self._name, each.tolist())] for each in ends)
        label = np.where(is_cover, UNLABELLED, 1).astype(np.int8)
        planted = Transactions.of(ids, src, dst, ts_us, amount, label)
        return Planted(drawn, planted.with_columns(**columns))

    def _name(self, account: int) -> str:
        is_new = account >= FIRST_NEW_ACCOUNT
        return f"planted-{account:x}" if is_new else self._names[account].as_py()


def _without_strays(ts_us: Ints) -> Ints:
    """The rows in time order, less the few whose clocks put them far from all the rest."""
    early, late = np.quantile(ts_us, [0.02, 0.98], method="nearest")
    reach = (late - early) // 4
    rows = np.flatnonzero((early - reach <= ts_us) & (ts_us <= late + reach))
    return rows[ts_us[rows].argsort(kind="stable")]


def merged(windows: Iterable[Window], planted: Transactions, window_us: int) -> Iterator[Window]:
    """The windows, each with the planted payments of its time and of any gap before it."""
    planted = planted.take(planted["ts_us"].argsort(kind="stable"))
    indexes, start = planted["ts_us"] // window_us, 0
    for window in windows:
        end = max(int(indexes.searchsorted(window.index, "right")), start)
        parts = window.transactions, planted[start:end]
        yield replace(window, transactions=Transactions.concat(parts))
        start = end
