"""The shared entity: several accounts begin to use one device, address or card."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eddywatch.models.arrival.detector import LEAST_EVIDENCE, ArrivalDetector, Evidence
from eddywatch.models.explain.evidence import Leg, Reason, in_time_order, names_of, span_of
from eddywatch.stream.field_lists import ENTITY
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.profiles.entities import CROWD
from eddywatch.stream.store.profiles.features import as_records, field_of
from eddywatch.stream.times import SECOND_US

FEWEST_ACCOUNTS = 3
"""Any two may be a couple, or a phone's old and new owner."""

_SIZES = math.log((CROWD + 1) / FEWEST_ACCOUNTS)  # a ring's size is log-uniform up to a crowd


class SharedEntity(ArrivalDetector):
    """A payment with an entity that its sender and other accounts have lately begun to use.

    With k such accounts within the horizon, the evidence is log P(k | ring) - log P(k | chance).
    Chance is how often this field's own entities have gained a k-th account. So three accounts say
    much of a device, and nothing of an address that a carrier hands on every day.
    """

    name = "shared_entity"
    kind = "evidence"
    stage = "patterns"

    def score(self, batch: Batch, patterns: Evidence) -> NDArray[np.float32]:
        return np.max([np.zeros(len(batch), np.float32), *_evidence(batch).values()], 0)

    def supporting_legs(self, batch: Batch) -> list[list[int]]:
        """The payment, and each other account's first with the entity."""
        by_field, found = _evidence(batch), list[list[int]]()
        for row, at in enumerate(batch.positions.tolist()):
            strongest = max(by_field, key=lambda column: by_field[column][row], default=None)
            others = []
            if strongest and by_field[strongest][row] >= LEAST_EVIDENCE:
                distances = as_records(strongest, batch.profiles[strongest])["companions"][row]
                others = [at - int(each) for each in distances[distances <= at]]
                others = [each for each in others if not batch.log.is_blank(each)]
            found.append([at, *others] if others else [])
        return found

    def reason(self, leg: Leg, signal: float, legs: Sequence[Leg]) -> Reason | None:
        if not (shared := shared_by(legs)):
            return None
        accounts = [*dict.fromkeys(each.sender for each in [leg, *in_time_order(legs)])]
        text = (
            f"{names_of(accounts)} all paid with"
            f" {' and '.join(f'{field_of(column)} {leg.row[column]}' for column in shared)}"
            f" within {span_of(legs)}"
        )
        return Reason(self.name, text, accounts, legs)


def shared_by(legs: Sequence[Leg]) -> list[str]:
    """The columns of the entities that all of these have in common."""
    return [
        column
        for column, value in (legs[0].row.items() if legs else ())
        if column.startswith(ENTITY) and value and all(e.row.get(column) == value for e in legs)
    ]


def _evidence(batch: Batch) -> dict[str, NDArray[np.float32]]:
    """By the entity's column."""
    found = {}
    for column in (each for each in batch.profiles if each.startswith(ENTITY)):
        own, evidence = as_records(column, batch.profiles[column]), np.zeros(len(batch), np.float32)
        rows = np.flatnonzero(own["new_accounts"] >= FEWEST_ACCOUNTS)
        count, by_chance = own["new_accounts"][rows], own["new_accounts_share"][rows]
        is_newcomer = own["known_for_s"][rows] <= batch.horizon_us / SECOND_US
        evidence[rows] = np.fmax(-np.log(count * _SIZES * by_chance), 0) * is_newcomer
        found[column] = evidence
    return found
