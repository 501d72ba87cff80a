"""A stolen card: a thief spends more than its owner does, at ordinary merchants."""

from eddywatch.stream.typologies.scene import DAY, HOUR, Actor, Leg, Scene


def stolen_card(scene: Scene) -> list[Leg]:
    ((victim, usual),), count = scene.victims(1), scene.count(2, 15)
    size, length = usual * scene.between(3, 20), scene.between(HOUR / 2, 14 * DAY)
    paid = zip(scene.merchants(count), scene.moments(count, length), strict=True)
    legs = [Leg(victim, shop, scene.natural(size * scene.between(0.5, 2)), at) for shop, at in paid]
    return [leg._replace(by=Actor.THIEF, risk=0.1) for leg in legs]
