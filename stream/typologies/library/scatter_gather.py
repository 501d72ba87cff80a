"""Scatter-gather: money goes from one account to another through mules, side by side."""

from eddywatch.stream.typologies.scene import Leg, Scene


def scatter_gather(scene: Scene) -> list[Leg]:
    (source, sink, *mules), length = scene.accounts(2 + scene.count(3, 16)), scene.length()
    paths = ([source, mule, sink] for mule in mules)
    return [leg for path in paths for leg in scene.along(path, scene.moments(2, length))]
