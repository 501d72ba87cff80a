"""An account takeover: a thief empties an account to payees of their own, within hours."""

from itertools import cycle

from eddywatch.stream.typologies.scene import DAY, MINUTE, Actor, Leg, Scene


def takeover(scene: Scene) -> list[Leg]:
    ((victim, usual),), count = scene.victims(1), scene.count(2, 10)
    payees, length = scene.accounts(scene.count(1, count)), scene.between(5 * MINUTE, DAY / 2)
    parts = scene.parts(count * max(usual * scene.between(2, 30), *scene.amounts(1)), count)
    paid = zip(cycle(payees), parts, scene.moments(count, length))
    return [
        Leg(victim, payee, scene.natural(amount), at, by=Actor.THIEF, risk=0.1)
        for payee, amount, at in paid
    ]
