"""A quiet town, in which payments are planted from its fiftieth day on."""

from functools import cache
from typing import NamedTuple

import numpy as np

from eddywatch.models.explain.evidence import legs_at
from eddywatch.stream.rates import Rates
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.memory import DEFAULT_HORIZON_US, GraphMemory
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.models.patterns.built_in import PATTERNS, scores
from tests.streams import FIRST, Row, arrive, transactions_of

STRONG, WEAK = 7, 4
"""A model without labels alerts on the first, and not on the second."""


@cache
def background(day):
    random = np.random.default_rng(day)
    people, times = random.integers(400, size=150), random.integers(DAY_US, size=150)
    others = np.where(random.random(150) < 0.8, (people + 1) % 400, random.integers(400, size=150))
    columns = people, others, times + (FIRST + day) * DAY_US, random.lognormal(4, 1, 150)
    return [
        Row(f"{day}.{n}", f"p{src}", f"p{dst}", int(ts_us), amount)
        for n, (src, dst, ts_us, amount) in enumerate(zip(*columns, strict=True))
    ]


def store_of_one_window():
    """With the default horizon. It takes a long stream in few pieces, and so quickly."""
    return GraphStore(1000 * DAY_US, GraphMemory(horizon_us=DEFAULT_HORIZON_US))


def spaced(payments, hours_apart=1.0, day=50.0):
    """Payments such as "A>B 950" or "A>B 950 JPY declined", each with its time in hours."""
    return [(24 * day + n * hours_apart, payment) for n, payment in enumerate(payments)]


class Planted(NamedTuple):
    """The planted payments as a batch, in the order in which they were given."""

    batch: Batch

    @property
    def evidence(self):
        return scores(self.batch)

    @property
    def strongest(self):
        return {kind: float(each.max()) for kind, each in self.evidence.items()}

    def reason(self, kind):
        """For the payment with the most evidence of this kind."""
        row = self.batch.take(self.evidence[kind].argmax(keepdims=True))
        (positions,) = PATTERNS[kind].supporting_legs(row)
        (leg,) = legs_at(row.log, row.positions.tolist())
        return PATTERNS[kind].reason(leg, 0.0, legs_at(row.log, positions))


def plant(timed, besides=(), rates=None):
    """Both are as from `spaced`. Only the first are in the result."""
    rows = []
    for n, (hours, payment) in enumerate([*timed, *besides]):
        ends, amount, currency, *_ = *payment.removesuffix(" declined").split(), None, None
        ts_us, failed = FIRST * DAY_US + round(hours * HOUR_US), payment.endswith(" declined")
        row = Row(f"x{n}", *ends.split(">"), ts_us, float(amount or "nan"))
        rows.append(row._replace(currency=currency, failed=failed))
    days = range(max(row.ts_us for row in rows) // DAY_US - FIRST + 1)
    stream = sorted(rows + [row for day in days for row in background(day)], key=lambda r: r.ts_us)
    batch = arrive(store_of_one_window(), (rates or Rates()).convert(transactions_of(stream)))
    place = {row.id: n for n, row in enumerate(stream)}
    return Planted(batch.take(np.array([place[row.id] for row in rows[: len(timed)]])))
