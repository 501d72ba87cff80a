"""The choice of a real row to copy, for each field of each planted payment."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from eddywatch.stream.typologies.background import SENDER, Ints
from eddywatch.stream.typologies.record.context import (
    CANDIDATES,
    ROLES,
    Context,
    Guide,
    Rows,
    best,
    first_where,
)
from eddywatch.stream.typologies.record.failures import parties
from eddywatch.stream.typologies.record.field import FOR_EVER, MISSING, Field
from eddywatch.stream.typologies.record.ordering import NO_ROW
from eddywatch.stream.typologies.scene import Actor

# The chance that a field gives a scheme's fraudster away. These are guesses. They are well below 1
# because nothing says which field is the device, so a model must do with any of them, or none.
_ENTITY_TELLS, _CATEGORY_TELLS, _MEASUREMENT_TELLS = 0.75, 0.45, 0.15
_HIDDEN_SHARE = 0.12  # of thieves, who work on the victim's own device, so that no field tells
_CAREFUL_SHARE = 0.25  # of the rest, who show each account another device
_LAPSED_SHARE = 0.1  # of an operator's payments, which are left to the account's owner

NOT_FRESH = -1


class Source(NamedTuple):
    """Where each payment's value of one field comes from.

    Attributes:
        rows: Its donor, or `NO_ROW` if it has no value.
        holder: Who gets a fresh name in place of the donor's value, or `NOT_FRESH`.
    """

    rows: Ints
    holder: Ints


class Donors:
    """The real rows that some planted payments take after.

    An owner has values that the account really had, and now and then a new one: exactly when a
    peer, an account with as long a past, had a new one. An account with no past has a newcomer's.
    A fraudster has a newcomer's too, or a rare one, in some of the fields that follow the sender.

    Args:
        legs: The planted payments, one scheme after another.
        scheme: Each one's scheme, from 0.
        by: Each one's `Actor`.

    Attributes:
        templates: For each, a real payment of its kind.
        peers: [payments, candidates] for the sender and the receiver, as `Context` gives them.
    """

    def __init__(
        self,
        rng: Generator,
        context: Context,
        fields: list[Field],
        legs: Rows,
        scheme: Ints,
        by: Ints,
    ) -> None:
        self._rng, self._context, self._legs = rng, context, legs
        self._scheme, self._party = scheme, parties(legs.ends, scheme)
        self.peers = {guide: context.peers(rng, legs, guide) for guide in ROLES}
        self._newcomers = {
            guide: self._newcomers_for(self._party[role], guide) for guide, role in ROLES.items()
        }
        self._fraudsters = self._newcomers_for(scheme, Guide.SENDER)

        own = {guide: self._recent(guide) for guide in ROLES}
        self.templates = self._templates(fields, own[Guide.SENDER])
        self._rows = {guide: self._most_like_template(fields, own[guide]) for guide in ROLES}
        self._rows[Guide.KIND] = self._rows[Guide.OUTCOME] = self.templates
        for guide in Guide.AMOUNT, Guide.TIME, Guide.TIME_OF_DAY:
            self._rows[guide] = context.closest(rng, legs, guide)

        self._is_thief = (by == Actor.THIEF) & ~self._in_some_schemes(_HIDDEN_SHARE)
        self._is_careful = self._is_thief & self._in_some_schemes(_CAREFUL_SHARE)
        self._is_operator = (by == Actor.OPERATOR) & (rng.random(len(by)) > _LAPSED_SHARE)
        self._shareable = [each for each in fields if each.is_shareable]
        self._shared = self._by_scheme(
            self._rng.integers(len(self._shareable) or 1, size=len(scheme))
        )

    def source(self, field: Field) -> Source:
        if field.guide in ROLES:
            rows, holder = self._of_owners(field)
        else:
            rows = self._with_value(field, self._rows[field.guide][:, None])
            holder = np.where(field.is_private[rows], self._party[SENDER], NOT_FRESH)
        if field.guide is Guide.SENDER:
            rows, holder = self._with_fraudsters(field, Source(rows, holder))
        is_missing = field.codes[self._rows[field.presence_guide]] == MISSING
        return Source(np.where(is_missing, NO_ROW, rows), np.where(is_missing, NOT_FRESH, holder))

    def _of_owners(self, field: Field) -> Source:
        role, usual, ts_us = ROLES[field.guide], self._rows[field.guide], self._legs.ts_us
        latest, past = field.by_account.latest(self._legs.ends[role], ts_us, 1)
        latest, peers = latest[:, 0], self.peers[field.guide]
        expires = field.is_identifier and field.lifetime_us != FOR_EVER
        drifts = expires or field.is_measurement
        own = np.where(drifts | (field.codes[usual] == MISSING), latest, usual)

        peer = first_where(peers, field.has_past[peers])
        is_new = field.is_new[peer] & (past > 0) & (not field.is_steady)
        if expires:
            is_new |= np.abs(ts_us - self._context.real.ts_us[latest]) >= field.lifetime_us
            peer = self._with_value(field, peers)
        is_stranger = latest == NO_ROW
        newcomer = self._with_value(field, self._newcomers[field.guide], self._party[role])
        rows = np.select([is_stranger, is_new], [newcomer, peer], own)
        is_fresh = (is_stranger | is_new) & field.is_private[rows]
        return Source(rows, np.where(is_fresh, self._party[role], NOT_FRESH))

    def _with_fraudsters(self, field: Field, owners: Source) -> Source:
        if field.covers_amount:  # a balance is the account's, whoever pays
            return owners
        chance = _CATEGORY_TELLS if field.is_category else _MEASUREMENT_TELLS
        tells = self._in_some_schemes(_ENTITY_TELLS if field.is_entity else chance)
        tells &= self._is_thief | self._is_operator
        place = self._shareable.index(field) if field in self._shareable else -1
        is_shared = self._is_operator & (self._shared == place)

        rows = self._with_value(field, self._fraudsters, self._scheme)
        if not field.is_identifier:  # any value is then as likely as the commonest
            rare = self._by_scheme(self._rng.choice(field.firsts, len(rows)))
            rows = np.where(self._in_some_schemes(0.7), rare, rows)
        gang = self._party.max() + 1 + self._scheme
        holder = np.where(self._is_careful, gang.max() + 1 + self._party[SENDER], gang)
        holder = np.where(field.is_private[rows] | is_shared, holder, NOT_FRESH)
        return Source(*np.where(tells | is_shared, (rows, holder), owners))

    def _recent(self, guide: Guide) -> Ints:
        """[payments, candidates]: the account's own latest rows, or a newcomer's first."""
        accounts, ordering = self._legs.ends[ROLES[guide]], self._context.orderings[guide]
        rows, _ = ordering.latest(accounts, self._legs.ts_us, CANDIDATES)
        return np.where(rows == NO_ROW, self._newcomers[guide][:, :1], rows)

    def _templates(self, fields: list[Field], own: Ints) -> Ints:
        """They keep to a sender's habits, such as its usual channel, as much as senders do."""
        rows, distance = self._context.alike(self._rng, self._legs)
        for field in fields:
            if field.guide is Guide.KIND and field.is_category:
                is_known = (field.codes[rows][:, :, None] == field.codes[own][:, None]).any(2)
                distance += 4 * max(field.loyalty, 0) * ~is_known
        return best(self._rng, rows, distance)

    def _most_like_template(self, fields: list[Field], own: Ints) -> Ints:
        """So that a payment on the web, say, has the device that its sender uses for that."""
        distance = np.zeros(own.shape)
        for field in fields:
            codes, wanted = field.codes[own], field.codes[self.templates][:, None]
            if field.guide is Guide.KIND and field.is_category:
                distance += 3 * (codes != wanted)
            if field.presence_guide is Guide.KIND:
                distance += 3 * ((codes == MISSING) != (wanted == MISSING))
        return best(self._rng, own, distance)

    def _newcomers_for(self, holder: Ints, guide: Guide) -> Ints:
        return _alike_within(holder, self._context.newcomers(self._rng, self._legs.ts_us, guide))

    def _with_value(self, field: Field, candidates: Ints, holder: Ints | None = None) -> Ints:
        """The first candidate that has a value, or else any row that has, one for each holder."""
        rows = first_where(candidates, field.codes[candidates] != MISSING)
        others = self._rng.choice(field.present, len(rows))
        return np.where(
            rows == NO_ROW, others if holder is None else _alike_within(holder, others), rows
        )

    def _in_some_schemes(self, share: float) -> NDArray[np.bool_]:
        return (self._rng.random(self._scheme.max() + 1) < share)[self._scheme]

    def _by_scheme(self, values: Ints) -> Ints:
        return _alike_within(self._scheme, values)


def _alike_within(group: Ints, values: Ints) -> Ints:
    """Each group's first value, for all its members."""
    _, first, inverse = np.unique(group, return_index=True, return_inverse=True)
    return values[first[inverse]]
