"""All that can happen to a store, in one order: payments arrive, labels come, and windows close."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from eddywatch.stream.labels import LabelBatch, Labels
from eddywatch.stream.times import DAY_US, HOUR_US, SECOND_US
from eddywatch.stream.transactions import keys_of
from tests.stream.reference import mixed
from tests.streams import FIRST, Row, arrive, transactions_of

START_US = FIRST * DAY_US


class Close(NamedTuple):
    index: int


class Label(NamedTuple):
    row: Row
    fraud: bool
    known_us: int

    def batch(self):
        keys = keys_of([self.row.id]), keys_of([self.row.src, self.row.dst])[:, None]
        return LabelBatch.of(Labels(*keys, np.array([self.fraud]), np.array([self.known_us])))


def story(seed, length=120, accounts=8, *, late=0.0, ahead=0.0, labelled=0.0):
    """Daily windows, each closed when the next begins, with pauses from none to weeks.

    The last three arguments are the shares of payments that are dated too early, that are dated far
    too late, and that are followed by a label.
    """
    random, now_us, rows = np.random.default_rng(seed), START_US, []
    events = [Close(FIRST - 1)]
    pauses_us = [0, SECOND_US, 300 * SECOND_US, HOUR_US, DAY_US, 30 * DAY_US]
    for number in range(length):
        before = now_us // DAY_US
        now_us += int(
            random.choice(pauses_us, p=[0.1, 0.2, 0.3, 0.2, 0.17, 0.03]) * random.random()
        )
        if now_us // DAY_US > before:
            events.append(Close(before))
        ts_us = now_us
        if random.random() < late:
            ts_us -= int(random.choice([*pauses_us, 400 * DAY_US]) * random.random())
        elif random.random() < ahead:
            ts_us += int(400 * DAY_US * (1 + random.random()))
        src, dst = (f"a{int(accounts * each**2)}" for each in random.random(2))
        amount = random.lognormal(4, 2) * random.choice([1, 1, 1, 1, 1, 1e-4, 0, -1, np.nan])
        if rows and random.random() < 0.3:  # money is passed on, which makes trails
            src, amount = rows[-1].dst, 0.98 * rows[-1].amount
        rows.append(Row(str(number), src, dst, ts_us, amount))
        events.append(rows[-1])
        if random.random() < 0.1:
            events.append(rows[random.integers(len(rows))]._replace(ts_us=now_us))
        if random.random() < labelled:
            known_us = now_us + int(3 * DAY_US * random.random())
            events.append(
                Label(rows[random.integers(len(rows)) // 5], random.random() < 0.6, known_us)
            )
    return [*events, Close(now_us // DAY_US)]


def with_currencies(events, seed):
    """The same story, with some payments in yen and some failed."""
    rows = iter(mixed([each for each in events if type(each) is Row], seed))
    return [next(rows) if type(each) is Row else each for each in events]


def play(store, events, ends=()):
    """Gives the batches that arrived, and the cuts.

    Payments in a row come as one batch, but that a new one begins at each of these `ends`.
    """
    batches, cuts = [], []
    parts = np.searchsorted(sorted(ends), np.arange(len(events)), "right")
    for (kind, _), run in groupby(zip(events, parts, strict=True), lambda e: (type(e[0]), e[1])):
        run = [event for event, _ in run]
        if kind is Row:
            paid = transactions_of(run)
            is_mapped = bool(run[0].currency)  # and then every batch has the column, as if read
            paid = paid.with_columns(failed=paid.failed) if is_mapped else paid
            batches.append(arrive(store, paid))
        elif kind is Close:
            cuts += [store.cut(each.index) for each in run]
        else:
            for label in run:
                store.labels.add(label.batch())
    return batches, cuts
