"""Laundering typologies. Each function returns a scheme's payments in the order they are made."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from eddywatch.stream.simulator import draws
from eddywatch.stream.simulator.honest_sample import HonestSample
from eddywatch.stream.simulator.payments import Ints, Payments
from eddywatch.stream.simulator.town import Town, outsiders
from eddywatch.stream.times import SECOND_US

THRESHOLD_CENTS = 10_000_00
MAX_CUT = 0.1
_MIN_GAP_US = 20 * SECOND_US

Leg = tuple[int, int, int]
"""Sender, receiver and cents."""


@dataclass(frozen=True)
class SchemeContext:
    """The random choices that one scheme is built from: its accounts, amounts and cuts."""

    rng: Generator
    town: Town
    honest_sample: HonestSample
    new_share: float
    """The share of its accounts that are opened for it. The rest lead ordinary lives too."""

    usual_cut: float
    """The share that an account keeps, on average, of the money that it passes on."""

    def accounts(self, count: int) -> list[int]:
        """Distinct accounts: people's, shops' and new ones."""
        candidates = np.concatenate([self.town.people, self.town.shops])
        existing = self.rng.choice(candidates, count, replace=False)
        new = self.rng.random(count) < self.new_share
        return np.where(new, outsiders(self.rng, count), existing).tolist()

    def amounts(self, count: int) -> list[int]:
        return self.honest_sample.amounts(self.rng, count).tolist()

    def size(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def passed_on(self, cents: int) -> int:
        """What is left after an account's cut. Whole amounts of 100 or more stay whole."""
        cut = min(self.usual_cut * self.rng.uniform(0.5, 1.5), MAX_CUT)
        unit = 100 if cents % 100 == 0 and cents >= 100_00 else 1
        return cents - int(cents * cut / unit) * unit


def cycle(scheme: SchemeContext) -> list[Leg]:
    """Money comes back to where it began, in three to six hops."""
    ring = scheme.accounts(scheme.size(3, 6))
    return _along(scheme, [*ring, ring[0]])


def chain(scheme: SchemeContext) -> list[Leg]:
    """Money passes straight through two to six accounts."""
    return _along(scheme, scheme.accounts(scheme.size(4, 8)))


def fan_in(scheme: SchemeContext) -> list[Leg]:
    """Many pay one collector, who passes the sum on."""
    collector, beneficiary, *senders = scheme.accounts(2 + scheme.size(5, 14))
    parts = scheme.amounts(len(senders))
    legs = [(sender, collector, cents) for sender, cents in zip(senders, parts, strict=True)]
    return [*legs, (collector, beneficiary, scheme.passed_on(sum(parts)))]


def fan_out(scheme: SchemeContext) -> list[Leg]:
    """One account is sent a sum and spreads it over many."""
    source, spreader, *receivers = scheme.accounts(2 + scheme.size(5, 14))
    parts = scheme.amounts(len(receivers))
    legs = [(spreader, each, scheme.passed_on(c)) for each, c in zip(receivers, parts, strict=True)]
    return [(source, spreader, sum(parts)), *legs]


def scatter_gather(scheme: SchemeContext) -> list[Leg]:
    """Money goes from one account to another through several mules, side by side."""
    source, sink, *mules = scheme.accounts(2 + scheme.size(3, 8))
    legs: list[Leg] = []
    for mule, cents in zip(mules, scheme.amounts(len(mules)), strict=True):
        legs += [(source, mule, cents), (mule, sink, scheme.passed_on(cents))]
    moments = np.sort(scheme.rng.random((len(mules), 2)), axis=1)
    return [legs[leg] for leg in np.argsort(moments, axis=None)]


def structuring(scheme: SchemeContext) -> list[Leg]:
    """A large sum reaches or leaves one account in parts, each just under the threshold."""
    count = scheme.size(3, 9)
    hub, *others = scheme.accounts(1 + (1 if scheme.rng.random() < 0.5 else scheme.size(2, count)))
    lowest = scheme.rng.uniform(0.7, 0.97) * THRESHOLD_CENTS
    parts = scheme.rng.integers(int(lowest), THRESHOLD_CENTS, count)
    parts -= parts % scheme.rng.choice([1, 100, 50_00, 100_00])
    legs = [(others[n % len(others)], hub, cents) for n, cents in enumerate(parts.tolist())]
    return legs if scheme.rng.random() < 0.6 else [(dst, src, cents) for src, dst, cents in legs]


SHAPES: dict[str, Callable[[SchemeContext], list[Leg]]] = {
    "cycle": cycle,
    "chain": chain,
    "fan-in": fan_in,
    "fan-out": fan_out,
    "scatter-gather": scatter_gather,
    "structuring": structuring,
}


def plan_scheme(
    rng: Generator, town: Town, honest_sample: HonestSample, day: int, number: int
) -> Payments:
    """A scheme of any shape that begins on this day and lasts from hours to a week."""
    kind = str(rng.choice(list(SHAPES)))
    usual_cut = 0.0 if rng.random() < 0.15 else rng.uniform(0.005, 0.08)
    scheme = SchemeContext(rng, town, honest_sample, rng.uniform(0, 0.7), usual_cut)
    src, dst, cents = np.array(SHAPES[kind](scheme)).T
    return Payments.of(src, dst, cents, _times(scheme, day, len(src)), f"{kind}-{number}")


def _along(scheme: SchemeContext, path: list[int]) -> list[Leg]:
    legs = [(path[0], path[1], scheme.amounts(1)[0])]
    for account in path[2:]:
        _, holder, cents = legs[-1]
        legs.append((holder, account, scheme.passed_on(cents)))
    return legs


def _times(scheme: SchemeContext, day: int, count: int) -> Ints:
    gaps = scheme.rng.exponential(size=count - 1)
    progress = np.cumsum([0, *gaps]) / gaps.sum()
    length_days = draws.log_uniform(scheme.rng, 3 / 24, 7, 1)
    instants_us = scheme.honest_sample.instants_us(
        day + scheme.rng.random() + length_days * progress
    )
    return instants_us + np.arange(count) * _MIN_GAP_US
