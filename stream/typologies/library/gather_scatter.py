"""Gather-scatter: many pay one account, which spreads the sum over many others."""

from eddywatch.stream.typologies.scene import Leg, Scene


def gather_scatter(scene: Scene) -> list[Leg]:
    (hub, *senders), length = scene.accounts(1 + scene.count(3, 16)), scene.length()
    legs = scene.gathered(senders, hub, length)
    total, receivers = sum(leg.amount for leg in legs), scene.accounts(scene.count(3, 16))
    return legs + scene.scattered(hub, receivers, scene.passed_on(total), length, after=length)
