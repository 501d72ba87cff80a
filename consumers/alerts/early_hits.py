"""What the rules have matched during a cold start, so that nothing alerts or counts twice."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from eddywatch.models.rules import RuleSet
from eddywatch.models.rules.rule_set import Matches
from eddywatch.stream.keys import mix
from eddywatch.stream.state import State
from eddywatch.stream.transactions import keys_of


class EarlyHits:
    """The hits on payments that have yet to be scored.

    Such a payment is matched again after each edit of the rules, and when it is scored. A hit is
    a payment with a rule's name and action, or with a watched value. `payments` are the
    `payment_keys` of a batch.
    """

    def __init__(self) -> None:
        self._hits = self._waiting = self._alerted = self._over_limit = np.zeros(0, np.int64)

    def __bool__(self) -> bool:
        return bool(len(self._waiting))

    def has_alerted(self, payments: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.isin(payments, self._alerted)

    def were_over_limit(self, payments: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.isin(payments, self._over_limit)

    def unseen(self, payments: NDArray[np.int64], rules: RuleSet, matches: Matches) -> Matches:
        """Without the hits that it has."""
        of_rules, *of_sightings = (
            ~np.isin(each, self._hits) for each in _hit_keys(payments, rules, matches)
        )
        hits = matches.hits.copy()
        hits[matches.hits] = of_rules
        kept = (each.only(own) for each, own in zip(matches.sightings, of_sightings, strict=True))
        return replace(matches, hits=hits, sightings=[each for each in kept if len(each.rows)])

    def add(
        self,
        payments: NDArray[np.int64],
        rules: RuleSet,
        matches: Matches,
        alerted: NDArray[np.bool_],
        over_limit: NDArray[np.bool_],
    ) -> None:
        self._hits = np.concatenate([self._hits, *_hit_keys(payments, rules, matches)])
        self._waiting = np.union1d(self._waiting, payments)
        self._alerted = np.union1d(self._alerted, payments[alerted])
        self._over_limit = np.union1d(self._over_limit, payments[over_limit])

    def remove(self, payments: NDArray[np.int64]) -> None:
        """These have been scored. The hits go with the last that waits."""
        self._waiting = np.setdiff1d(self._waiting, payments)
        self._alerted = np.setdiff1d(self._alerted, payments)
        self._over_limit = np.setdiff1d(self._over_limit, payments)
        if not self:
            self._hits = np.zeros(0, np.int64)

    def state(self) -> State:
        outcomes = {"alerted": self._alerted, "over_limit": self._over_limit}
        return {"hits": self._hits, "waiting": self._waiting} | outcomes

    @classmethod
    def restored(cls, state: State) -> Self:
        own = cls()
        own._hits, own._waiting, own._alerted = state["hits"], state["waiting"], state["alerted"]
        own._over_limit = state["over_limit"]
        return own


def _hit_keys(
    payments: NDArray[np.int64], rules: RuleSet, matches: Matches
) -> list[NDArray[np.int64]]:
    """Those of all the rules, and then those of each sighting."""
    numbers, rows = matches.hits.nonzero()
    names = keys_of([f"{rule.action} {rule.name}" for rule in rules.rules])
    watched = (mix(payments[each.rows], each.keys) for each in matches.sightings)
    return [mix(payments[rows], names[numbers]), *watched]
