"""A cycle: money comes back to where it began."""

from eddywatch.stream.typologies.scene import Leg, Scene


def cycle(scene: Scene) -> list[Leg]:
    ring = scene.accounts(scene.count(3, 12))
    return scene.along([*ring, ring[0]], scene.moments(len(ring), scene.length()))
