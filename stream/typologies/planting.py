"""Planting schemes in a history."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from eddywatch.stream.transactions import UNLABELLED, Transactions, Window
from eddywatch.stream.typologies.background import FIRST_NEW_ACCOUNT, Background, Ints
from eddywatch.stream.typologies.scene import Typology
from eddywatch.stream.typologies.scheme import Scheme, plantable


@dataclass(frozen=True)
class Planted:
    """Some schemes, and their payments one scheme after another.

    Each payment has the label 1, or none if it is only cover.
    """

    schemes: list[Scheme]
    transactions: Transactions


class Planter:
    """A source of schemes for one history.

    Args:
        history: In any order. It needs at least one transaction.
        typologies: Those to plant.
        unit_us, threshold: As in `Background`.
    """

    def __init__(
        self,
        history: Transactions,
        typologies: Mapping[str, Typology],
        unit_us: int,
        threshold: float,
    ) -> None:
        history = history.take(_without_strays(history["ts_us"]))
        names = pa.chunked_array([*history.table["src"].chunks, *history.table["dst"].chunks])
        encoded = names.combine_chunks().dictionary_encode()
        ends = encoded.indices.to_numpy().astype(np.int64).reshape(2, -1)
        self._names, self.typologies = (
            encoded.dictionary,
            plantable(typologies, has_entities=False),
        )
        self._background = Background(ends, history["amount"], history["ts_us"], unit_us, threshold)

    def draw(self, rng: Generator, *, payments: int = 0, schemes: int = 1) -> Planted:
        """At least so many schemes, with so many payments in all. They begin where traffic is."""
        background, drawn, count = self._background, list[Scheme](), 0
        while count < payments or len(drawn) < schemes:
            start_us, until_us = int(rng.choice(background.ts_us)), int(background.ts_us[-1])
            drawn.append(Scheme.drawn(rng, background, self.typologies, start_us, until_us))
            count += len(drawn[-1])
        ends, amount, ts_us, is_cover = (
            np.concatenate([getattr(each, column) for each in drawn], axis=-1)
            for column in ("ends", "amount", "ts_us", "is_cover")
        )
        ids = [f"planted-{number:x}" for number in rng.integers(1 << 62, size=count)]
        src, dst = ([*map(self._name, each.tolist())] for each in ends)
        label = np.where(is_cover, UNLABELLED, 1).astype(np.int8)
        return Planted(drawn, Transactions.of(ids, src, dst, ts_us, amount, label))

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
        parts = window.transactions, Transactions(planted.table[start:end])
        yield replace(window, transactions=Transactions.concat(parts))
        start = end
