"""One scheme of a typology, fitted to a stream."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.typologies.background import Background, Floats, Ints
from eddywatch.stream.typologies.evasions import EVASIONS
from eddywatch.stream.typologies.roles import PaymentKind, Role, roles_by_flow
from eddywatch.stream.typologies.scene import Actor, Leg, Scene, Typology

NO_EVASION = "none"
_EVASIVE_SHARE = 0.4  # a guess, under which each evasion is about as common as each typology
_IN_RHYTHM_SHARE = 0.8  # the others keep no hours, as a script or a thief abroad does
_OPERATED_SHARE = 0.2  # a guess. In the other schemes, mules make their payments themselves


@dataclass(frozen=True)
class Scheme:
    """A scheme's payments in time order, as columns like a `Background`'s and a `Leg`'s."""

    typology: str
    evasion: str
    ends: Ints
    amount: Floats
    ts_us: Ints
    is_cover: NDArray[np.bool_]
    is_sped_up: bool
    by: Ints
    risk: Floats
    is_from_mule: NDArray[np.bool_]
    roles: Mapping[int, Role]
    """Of the accounts in any payment but its cover."""

    @classmethod
    def drawn(
        cls,
        rng: Generator,
        background: Background,
        typologies: Mapping[str, Typology],
        start_us: int,
        until_us: int | None = None,
    ) -> Self:
        """One of any of these typologies that begins about then.

        With `until_us`, it is brought forward so as to end by then, and sped up if it must be.
        """
        typology, scene = str(rng.choice([*typologies])), Scene(rng, background, start_us)
        evasion = str(rng.choice([*EVASIONS])) if scene.chance(_EVASIVE_SHARE) else NO_EVASION
        legs = _legs_of(typology, typologies[typology], scene)
        if evasion != NO_EVASION:
            legs = sorted(EVASIONS[evasion](scene, legs), key=attrgetter("at"))
        src, dst, amount, at, is_cover, by, risk = map(np.array, zip(*legs, strict=True))

        offset_us, scale = (at - at[0]) * float(background.unit_us), 1.0
        if until_us is not None:
            room_us = until_us - background.ts_us[0]
            scale = float(min(room_us * rng.uniform(0.3, 0.9) / max(offset_us[-1], 1), 1))
            offset_us *= scale
            if start_us + offset_us[-1] > until_us:
                start_us = int(rng.uniform(background.ts_us[0], until_us - offset_us[-1]))
        ts_us = start_us + offset_us
        if scene.chance(_IN_RHYTHM_SHARE):
            ts_us = background.in_rhythm(ts_us)
        ts_us = background.on_the_clock(ts_us.clip(background.ts_us[0], until_us))

        amount = np.maximum(amount.round(background.decimals), 10.0**-background.decimals)
        amount[rng.random(len(amount)) < background.share_without_amount] = np.nan
        ends, is_from_mule = (
            np.stack([src, dst]),
            np.array([leg.src in scene.mules for leg in legs]),
        )
        columns = ends, amount, ts_us, is_cover, scale < 1, by, risk, is_from_mule
        return cls(typology, evasion, *columns, _roles(scene, legs))

    @property
    def kinds(self) -> list[PaymentKind]:
        """Of its payments, without the cover."""
        pairs, roles = self.ends[:, ~self.is_cover].T.tolist(), self.roles
        return [PaymentKind(self.typology, roles[src], roles[dst]) for src, dst in pairs]

    def with_habits(self, rng: Generator) -> Self:
        """The scheme with its own luck at being declined, and perhaps an operator for its mules.

        These matter only in a stream with optional columns, so they are drawn apart from the rest.
        """
        is_operated = self.is_from_mule & (self.by == Actor.OWNER)
        is_operated &= rng.random() < _OPERATED_SHARE
        by = np.where(is_operated, Actor.OPERATOR, self.by)
        return replace(self, by=by, risk=self.risk ** math.exp(rng.uniform(-1, 1)))

    def take(self, rows: Ints) -> Self:
        """The scheme with the payments at these positions."""
        columns = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **{name: each[..., rows] for name, each in columns.items()})  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.ts_us)


def joined(schemes: Sequence[Scheme], *columns: str) -> list[NDArray[Any]]:
    """These columns, for one scheme after another."""
    return [np.concatenate([getattr(each, name) for each in schemes], -1) for name in columns]


def plantable(typologies: Mapping[str, Typology], has_entities: bool) -> dict[str, Typology]:
    """Those that suit a stream.

    Raises:
        EddywatchError: If none does.
    """
    suited = {
        name: each
        for name, each in typologies.items()
        if has_entities or not getattr(each, "needs_entities", False)
    }
    if typologies and not suited:
        raise EddywatchError(
            f"Cannot plant {', '.join(typologies)}: expected a stream with an entity that accounts"
            " can share, such as a device."
        )
    return suited


def _legs_of(name: str, typology: Typology, scene: Scene) -> list[Leg]:
    """Its payments in time order. It may be another package's code, so a fault names it."""
    try:
        legs = sorted(typology(scene), key=attrgetter("at"))
        wrong = next((leg for leg in legs if not _is_valid(leg)), None)
    except Exception as error:
        raise EddywatchError(f"The typology {name} failed: {error!r}.") from error
    if wrong:
        raise EddywatchError(
            f"The typology {name} gave {wrong}. Expected accounts from its scene, an amount of 0 or"
            " more, a finite time, an Actor, and a risk from 0 to 1."
        )
    if all(leg.is_cover for leg in legs):
        raise EddywatchError(f"The typology {name} gave no payments, or only cover.")
    return legs


def _roles(scene: Scene, legs: Sequence[Leg]) -> dict[int, Role]:
    """They follow from how the scene gave each account, so a typology need not state them."""
    legs = [leg for leg in legs if not leg.is_cover]
    roles = roles_by_flow((leg.src, leg.dst) for leg in legs)
    for account in roles.keys() - scene.mules:
        roles[account] = "victim" if account in scene.payers else "counterparty"
    for leg in legs:
        if leg.by != Actor.OWNER:
            roles[leg.src] = "victim" if leg.by == Actor.THIEF else "mule"
    return roles


def _is_valid(leg: Leg) -> bool:
    has_accounts = all(isinstance(each, int | np.integer) and each >= 0 for each in leg[:2])
    has_numbers = 0 <= leg.amount < math.inf and math.isfinite(leg.at) and 0 <= leg.risk <= 1
    return has_accounts and has_numbers and isinstance(leg.by, Actor)
