"""A scam: victims are talked into paying one mule, who cashes each payment out."""

from eddywatch.stream.typologies.scene import DAY, MINUTE, Leg, Scene


def scam(scene: Scene) -> list[Leg]:
    victims = scene.victims(1 if scene.chance(0.6) else scene.count(2, 6))
    victims *= scene.count(1, 3)  # a victim is often asked again
    (mule,), wait, legs = scene.accounts(1), scene.between(3 * MINUTE, 2 * DAY), list[Leg]()
    exits = scene.accounts(3) if scene.chance(0.7) else scene.merchants(3)
    moments = scene.moments(len(victims), scene.length())
    for (victim, usual), at in zip(victims, moments, strict=True):
        amount = scene.natural(max(usual * scene.between(2, 50), *scene.amounts(1)))
        legs.append(Leg(victim, mule, amount, at))
        legs += scene.scattered(mule, exits[: scene.count(1, 3)], scene.passed_on(amount), wait, at)
    return legs
