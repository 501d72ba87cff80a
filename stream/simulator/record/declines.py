"""Attempts that are declined: mistyped codes, empty accounts, outages, and stolen cards."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.simulator.payments import Ints, Payments
from eddywatch.stream.simulator.record.access import STORE, Access
from eddywatch.stream.simulator.record.places import HOME
from eddywatch.stream.simulator.record.traits import Traits
from eddywatch.stream.times import DAY_US, SECOND_US

_RATE_BY_CHANNEL = np.array([0.012, 0.035, 0.012, 0.012, 0.006])
_MOST_TRIES = 3


class Attempts(NamedTuple):
    """All the tries at some payments. `of` is the position of each one's payment."""

    payments: Payments
    of: Ints
    failed: NDArray[np.bool_]


def attempts(traits: Traits, payments: Payments, access: Access, dice: Ints) -> Attempts:
    """The payments, and after them the declined tries that came before some or led to nothing."""
    day = payments.ts_us // DAY_US
    rate = _RATE_BY_CHANNEL[access.channel] * traits.between("careless", 0.2, 5, payments.src)
    rate *= np.where(access.country == HOME, 1, 2) * np.where(payments.cents > 1000_00, 2, 1)
    is_down = (access.channel == STORE) & traits.has("outage", 0.004, payments.dst, day)
    is_unlucky = traits.has("declined", np.where(is_down, 0.6, rate), dice)

    tries = np.where(is_unlucky, traits.between("tries", 1, _MOST_TRIES + 0.5, dice), 0).astype(int)
    of = np.repeat(np.arange(len(dice)), tries)
    nth = 1 + np.arange(len(of)) - of.searchsorted(of)
    earlier = payments.take(of)
    wait_s = (nth * traits.between("wait", 10, 900, dice[of])).astype(np.int64)
    earlier = earlier._replace(ts_us=earlier.ts_us - wait_s * SECOND_US)

    # A payer who gives up wanted something else, at another time. No scheme does, since that try
    # would be labelled as fraud and be no part of its typology.
    is_given_up = traits.has("gives up", 0.3, dice[of]) & (earlier.gang == 0)
    factor = np.where(is_given_up, traits.between("wanted", 0.5, 4, dice[of]), 1)
    before_s = np.where(is_given_up, traits.between("before", 3600, 30_000, dice[of]), 0)
    earlier = earlier._replace(
        cents=np.ceil(earlier.cents * factor).astype(np.int64),
        ts_us=earlier.ts_us - before_s.astype(np.int64) * SECOND_US,
    )
    is_today = earlier.ts_us // DAY_US == day[of]
    return Attempts(
        Payments.concat([payments, earlier.take(is_today)]),
        np.concatenate([np.arange(len(dice)), of[is_today]]),
        np.concatenate([traits.has("refused", payments.risk, dice), np.ones(is_today.sum(), bool)]),
    )
