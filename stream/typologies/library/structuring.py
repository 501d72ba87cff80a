"""Structuring: a sum reaches or leaves one account in parts, each just under the threshold."""

from itertools import cycle

from eddywatch.stream.typologies.scene import Leg, Scene


def structuring(scene: Scene) -> list[Leg]:
    count = scene.count(3, 15)
    hub, *others = scene.accounts(1 + (1 if scene.chance(0.5) else scene.count(2, count)))
    shares = scene.rng.uniform(scene.rng.uniform(0.7, 0.97), 0.9999, count)
    step = scene.rng.choice([1e-6, 1e-4, 0.005, 0.01])  # cents, wholes, fifties or hundreds
    amounts, length = (shares // step * step * scene.threshold).tolist(), scene.length()
    paid = zip(cycle(others), amounts, scene.moments(count, length))
    legs = [Leg(other, hub, amount, at) for other, amount, at in paid]
    if scene.chance(0.4):
        return [leg._replace(src=leg.dst, dst=leg.src) for leg in legs]
    if scene.chance(0.4):
        total = scene.passed_on(sum(amounts))
        legs += scene.scattered(hub, scene.accounts(1), total, length / 2, after=length)
    return legs
