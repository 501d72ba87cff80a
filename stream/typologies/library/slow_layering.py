"""Slow layering: money rests for days in each account of a chain or a cycle."""

from itertools import accumulate

from eddywatch.stream.typologies.scene import DAY, Leg, Scene


def slow_layering(scene: Scene) -> list[Leg]:
    path = scene.accounts(scene.count(4, 8))
    path += path[:1] if scene.chance(0.4) else []
    waits = (scene.between(DAY, 9 * DAY) for _ in path[2:])
    return scene.along(path, [0, *accumulate(waits)])
