"""A chain: money passes straight through several accounts."""

from eddywatch.stream.typologies.scene import Leg, Scene


def chain(scene: Scene) -> list[Leg]:
    hops = scene.count(3, 12)
    return scene.along(scene.accounts(hops + 1), scene.moments(hops, scene.length()))
