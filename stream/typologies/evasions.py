"""Ways to hide a scheme. Each takes any scheme's payments in time order, and gives others."""

from collections.abc import Callable

from eddywatch.stream.typologies.scene import DAY, HOUR, Leg, Scene


def dust(scene: Scene, legs: list[Leg]) -> list[Leg]:
    """Many tiny payments come before some hops, so that those are no first contacts."""
    dusted = [legs[at] for at in scene.rng.permutation(len(legs))[: scene.count(1, 3)]]
    return legs + [
        leg._replace(amount=leg.amount * scene.between(1e-5, 5e-3), at=at, is_cover=True)
        for leg in dusted
        for at in scene.moments(scene.count(2, 20), DAY, leg.at - DAY)
    ]


def split_hops(scene: Scene, legs: list[Leg]) -> list[Leg]:
    """Payments are made in parts, all before the scheme's next."""
    split, share = [], scene.rng.uniform(0.4, 1)
    for leg, until in zip(legs, [*(each.at for each in legs[1:]), legs[-1].at + HOUR], strict=True):
        count = scene.count(2, 5) if scene.chance(share) else 1
        moments = scene.moments(count, until - leg.at, leg.at)
        paid = zip(scene.parts(leg.amount, count), moments, strict=True)
        split += [leg._replace(amount=amount, at=at) for amount, at in paid]
    return split


def delays(scene: Scene, legs: list[Leg]) -> list[Leg]:
    """Everything takes several times as long."""
    stretch = scene.between(2, 6)
    return [leg._replace(at=leg.at * stretch) for leg in legs]


def loose_amounts(scene: Scene, legs: list[Leg]) -> list[Leg]:
    """What an account pays is not what it was paid."""
    most = scene.between(1.3, 4)
    return [leg._replace(amount=leg.amount * scene.between(1 / most, most)) for leg in legs]


def cover_traffic(scene: Scene, legs: list[Leg]) -> list[Leg]:
    """Its accounts go shopping, from days before it until its end."""
    accounts = [*dict.fromkeys(leg.dst for leg in legs)][:8]
    shops, lead = scene.merchants(8), scene.between(DAY, 10 * DAY)
    return legs + [
        Leg(account, int(scene.rng.choice(shops)), scene.ordinary_amount(), at, is_cover=True)
        for account in accounts
        for at in scene.moments(scene.count(2, 8), lead + legs[-1].at, -lead)
    ]


def trial_run(scene: Scene, legs: list[Leg]) -> list[Leg]:
    """It is first run days earlier with less money, so that no hop is between strangers."""
    share, lead = scene.between(0.03, 1), legs[-1].at + scene.between(DAY, 10 * DAY)
    return [leg._replace(amount=leg.amount * share, at=leg.at - lead) for leg in legs] + legs


EVASIONS: dict[str, Callable[[Scene, list[Leg]], list[Leg]]] = {
    each.__name__: each
    for each in (dust, split_hops, delays, loose_amounts, cover_traffic, trial_run)
}
