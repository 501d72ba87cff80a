"""Card testing: small payments try out many stolen cards, and some are then spent."""

from eddywatch.stream.typologies.scene import DAY, HOUR, MINUTE, Actor, Leg, Scene


def card_testing(scene: Scene) -> list[Leg]:
    count = scene.count(5, 30)
    cards = [*dict(scene.victims(count))] if scene.chance(0.6) else scene.accounts(count)
    (merchant,) = scene.merchants(1) if scene.chance(0.5) else scene.accounts(1)
    small, length = scene.ordinary_amount(0.05), scene.between(2 * MINUTE, 6 * HOUR)
    tried = zip(cards, scene.moments(len(cards), length), strict=True)
    legs = [Leg(card, merchant, small * scene.between(0.3, 1), at) for card, at in tried]
    working = scene.count(1, 4) - 1
    legs[working:] = [leg._replace(risk=0.5) for leg in legs[working:]]
    for leg in legs[:working]:
        legs += scene.scattered(leg.src, scene.merchants(1), scene.amounts(1)[0], DAY, leg.at)
    return [leg._replace(by=Actor.THIEF) for leg in legs]
