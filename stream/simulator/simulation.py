"""Runs the simulation day by day: first the honest payments, then the schemes among them."""

from collections.abc import Iterator, Mapping
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from eddywatch.stream.simulator.everyday import ACTIVITIES
from eddywatch.stream.simulator.ids import IdScrambler
from eddywatch.stream.simulator.payments import Payments, PendingPayments
from eddywatch.stream.simulator.record.recorder import Recorder
from eddywatch.stream.simulator.schemes import SAMPLED_DAYS, SchemePlanter
from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.standing import standing_orders
from eddywatch.stream.simulator.town import ACCOUNT_BITS, Town
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions
from eddywatch.stream.typologies.registry import built_in
from eddywatch.stream.typologies.scene import Typology
from eddywatch.stream.typologies.scheme import plantable

DEFAULT_START_US = 20_094 * DAY_US
"""Monday 6 January 2025."""

_ID_BITS = 60


class Day(NamedTuple):
    """One simulated UTC day, as `simulate` yields it.

    Attributes:
        transactions: The day's n transactions in time order, labelled 1 in a scheme and else 0.
        scheme: [n]. Each transaction's scheme, such as "cycle-12". It is "" for an honest payment,
            and for one that only covers a scheme, such as a mule's shopping.

    Example:
        >>> from eddywatch.stream.simulator.settings import SimulationSettings
        >>> from eddywatch.stream.simulator.simulation import simulate
        >>> *_, day = simulate(SimulationSettings(people=200, days=3, scheme_rate=20))
        >>> sorted(set(day.transactions["label"][day.scheme != ""].tolist()))
        [1]
    """

    transactions: Transactions
    scheme: NDArray[np.str_]


def simulate(
    settings: SimulationSettings,
    seed: int = 0,
    start_us: int = DEFAULT_START_US,
    typologies: Mapping[str, Typology] | None = None,
) -> Iterator[Day]:
    """Simulates a town's payments, with labelled schemes of fraud among them.

    The same seed gives the same days, and a longer run begins with those of a shorter one. The
    honest payments do not depend on the scheme rate. The schemes come from the library that also
    teaches a model without labels, so what such a model finds here is only a self-test.

    Args:
        settings: The number of people and of days, the scheme rate, and which fields to give.
        seed: The seed of every random choice.
        start_us: Any time in the first UTC day, in microseconds since 1970. By default the first
            day is 6 January 2025.
        typologies: The kinds of scheme by name, all equally likely. By default they are the
            built-in ones alone, so that a seed gives the same town whatever is installed.
            Those that need entities are planted only with `whole_record`.

    Yields:
        Each `Day` in order. Days are made one at a time, so memory does not grow with their number.

    Example:
        >>> from eddywatch.stream.simulator.settings import SimulationSettings
        >>> from eddywatch.stream.simulator.simulation import simulate
        >>> days = simulate(SimulationSettings(people=100, days=2), seed=7)
        >>> [day.transactions.records()[0]["ts"][:10] for day in days]
        ['2025-01-06', '2025-01-07']
    """
    first_day = start_us // DAY_US
    honest_rng, scheme_rng, names_rng, record_rng = np.random.default_rng(seed % 2**64).spawn(4)
    town = Town(honest_rng, settings.people)
    account_codes = IdScrambler(names_rng, "A-", ACCOUNT_BITS)
    id_codes = IdScrambler(names_rng, "T-", _ID_BITS)

    # A month is simulated and discarded, so the first day has refunds and amounts to copy.
    honest_days = _honest_days(honest_rng, town, first_day - SAMPLED_DAYS)
    typologies = plantable(typologies or built_in(), has_entities=settings.whole_record)
    planter = SchemePlanter(scheme_rng, typologies, settings.people, settings.scheme_rate)
    recorder = Recorder(record_rng, town) if settings.whole_record else None
    for honest in islice(honest_days, SAMPLED_DAYS):
        planter.observe(honest)

    for day, honest in zip(range(first_day, first_day + settings.days), honest_days, strict=False):
        planter.observe(honest)
        payments = Payments.concat([honest, planter.payments(day)])
        payments, fields = recorder.record(payments, day) if recorder else (payments, {})
        ids = id_codes((day << 32) + np.arange(len(payments.src)))
        order = np.lexsort((np.array(ids), payments.ts_us))
        src, dst, cents, ts_us, scheme, *_ = payments
        transactions = Transactions.of(
            ids, account_codes(src), account_codes(dst), ts_us, cents / 100, np.int8(scheme != "")
        )
        yield Day(transactions.with_columns(**fields).take(order), scheme[order])


def _honest_days(rng: Generator, town: Town, first_day: int) -> Iterator[Payments]:
    """Each day's honest payments, without end."""
    orders, pending = standing_orders(rng, town).values(), PendingPayments()
    for day in count(first_day):
        recurring = [each.pay(rng, day) for each in orders]
        by_chance = [activity(rng, town, day) for activity in ACTIVITIES]
        planned = town.between_accounts(Payments.concat(recurring + by_chance), day)
        yield pending.release(planned, (day + 1) * DAY_US)
