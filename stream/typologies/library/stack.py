"""A layered stack: each layer of accounts passes what it has to some in the next."""

from collections import defaultdict

from eddywatch.stream.typologies.scene import Leg, Scene


def stack(scene: Scene) -> list[Leg]:
    width, layers, most_payees = scene.count(2, 10), scene.count(2, 4), scene.count(1, 3)
    length, legs = scene.length() / layers, list[Leg]()
    held = dict(zip(scene.accounts(width), scene.amounts(width), strict=True))
    for layer in range(layers):
        following, received = scene.accounts(width), defaultdict[int, float](float)
        for place, (holder, amount) in enumerate(held.items()):
            payees = (2 * following)[place : place + scene.count(1, min(most_payees, width))]
            for leg in scene.scattered(holder, payees, amount, length, layer * length):
                legs.append(leg)
                received[leg.dst] += leg.amount
        held = {account: scene.passed_on(amount) for account, amount in received.items()}
    return legs
