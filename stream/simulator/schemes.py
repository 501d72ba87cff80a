"""Plants schemes from the library of typologies among the town's honest payments."""

from collections import deque
from collections.abc import Mapping
from itertools import count

import numpy as np
from numpy.random import Generator

from eddywatch.stream.simulator.payments import Payments, PendingPayments
from eddywatch.stream.times import DAY_US, SECOND_US
from eddywatch.stream.typologies.background import FIRST_NEW_ACCOUNT, Background
from eddywatch.stream.typologies.scene import Typology
from eddywatch.stream.typologies.scheme import Scheme

SAMPLED_DAYS = 31
"""Schemes take their accounts and amounts from a whole month, so that rent and wages are in it."""

_SAMPLED_PEOPLE = 1000  # the sample is as large as their payments, so its cost is the same anywhere


class SchemePlanter:
    """A source of schemes' payments, day by day.

    It has its own random generator, so the scheme rate does not change the honest payments.
    """

    def __init__(
        self, rng: Generator, typologies: Mapping[str, Typology], people: int, scheme_rate: float
    ) -> None:
        self._rng, self._typologies = rng, typologies
        (self._habits_rng,) = rng.spawn(1)
        self._daily_schemes = scheme_rate * people / 1000
        self._sampled_share = _SAMPLED_PEOPLE / people
        self._sampled_days: deque[Payments] = deque(maxlen=SAMPLED_DAYS)
        self._pending = PendingPayments()
        self._numbers = count(1)

    def observe(self, honest: Payments) -> None:
        """Samples a day's honest payments. Visitors are left out, since they never come back."""
        within_town = np.maximum(honest.src, honest.dst) < FIRST_NEW_ACCOUNT
        sample = honest.take(
            within_town & (self._rng.random(len(honest.src)) < self._sampled_share)
        )
        self._sampled_days.append(sample.take(sample.ts_us.argsort(kind="stable")))

    def payments(self, day: int) -> Payments:
        """Begins this day's schemes, and gives what they and earlier ones pay on it."""
        sample = Payments.concat(self._sampled_days)
        background = Background(
            np.stack([sample.src, sample.dst]), sample.cents / 100, sample.ts_us
        )
        starts_us = self._rng.integers(DAY_US, size=self._rng.poisson(self._daily_schemes))
        begun = (self._scheme(background, day * DAY_US + each) for each in starts_us.tolist())
        return self._pending.release(Payments.concat(begun), (day + 1) * DAY_US)

    def _scheme(self, background: Background, start_us: int) -> Payments:
        """One scheme's payments. Those that are only cover get no name, and so no label."""
        scheme = Scheme.drawn(self._rng, background, self._typologies, start_us)
        scheme, number = scheme.with_habits(self._habits_rng), next(self._numbers)
        names = np.where(scheme.is_cover, "", f"{scheme.typology.replace('_', '-')}-{number}")
        ts_us = scheme.ts_us + np.arange(len(scheme)) * SECOND_US  # a tie would lose their order
        (src, dst), cents = scheme.ends, np.rint(scheme.amount * 100)
        return Payments.of(
            src, dst, cents, ts_us, names, gang=number, by=scheme.by, risk=scheme.risk
        )
