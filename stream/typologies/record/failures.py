"""Planted payments that fail, and their retries."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from eddywatch.stream.times import HOUR_US
from eddywatch.stream.typologies.background import RECEIVER, SENDER, Ints
from eddywatch.stream.typologies.record.context import Context, Guide, Rows

_MOST_RETRIES = 5  # of one payment, whatever a history of broken terminals shows
_RISKY_RETRIES = 0.3  # of the stream's share, since a thief more often moves on to the next card


class Failures:
    """How a history's payments fail, and how soon and how often they are tried again."""

    def __init__(self, context: Context) -> None:
        self._failed, real = context.failed, context.real
        before, after = context.orderings[Guide.SENDER].neighbours()
        waits_us = real.ts_us[after] - real.ts_us[before]
        is_again = real.ends[RECEIVER, before] == real.ends[RECEIVER, after]
        is_retry = self._failed[before] & is_again & (waits_us <= HOUR_US)
        self._waits_us = waits_us[is_retry]
        self._retry_succeeds = 1 - self._failed[after[is_retry]].sum() / (is_retry.sum() + 1)
        self._retried_share = len(self._waits_us) / max(self._failed.sum(), 1)
        self._start_us = real.ts_us[0]

    def attempts(
        self, rng: Generator, legs: Rows, scheme: Ints, risk: NDArray[np.float64], templates: Ints
    ) -> tuple[Ints, Ints, NDArray[np.bool_]]:
        """Each attempt's leg, its time and whether it failed, by scheme and then by time.

        A leg fails if its template did, or by its own risk. It may then be made again. One whose
        money the scheme passes on must get through in the end.
        """
        count = len(scheme)
        is_refused = (rng.random(count) < risk) & self._failed.any()
        fails = self._failed[templates] | is_refused
        retry_chance = self._retried_share * np.where(is_refused, _RISKY_RETRIES, 1)
        retried = np.flatnonzero(fails & (rng.random(count) < retry_chance))
        fails[retried] = False
        fails &= ~_is_passed_on(legs, scheme)

        tries = rng.geometric(self._retry_succeeds, len(retried))
        retried = retried.repeat(tries.clip(max=_MOST_RETRIES))
        earlier_us = legs.ts_us[retried] - rng.choice(self._waits_us, len(retried))
        leg = np.concatenate([retried, np.arange(count)])
        ts_us = np.concatenate([np.maximum(earlier_us, self._start_us), legs.ts_us])
        order = np.lexsort((ts_us, scheme[leg]))
        return leg[order], ts_us[order], np.concatenate([np.ones(len(retried), bool), fails])[order]


def parties(ends: Ints, scheme: Ints) -> Ints:
    """Like `ends`, with a number from 0 for each account in each scheme."""
    accounts = np.unique(ends, return_inverse=True)[1]
    return np.unique(accounts * (scheme.max() + 1) + scheme, return_inverse=True)[1]


def _is_passed_on(legs: Rows, scheme: Ints) -> NDArray[np.bool_]:
    """Whether each leg's receiver pays later in the same scheme."""
    party, place = parties(legs.ends, scheme), np.arange(len(scheme))
    last_paid = np.full(party.max() + 1, -1)
    np.maximum.at(last_paid, party[SENDER], place)
    return last_paid[party[RECEIVER]] > place
