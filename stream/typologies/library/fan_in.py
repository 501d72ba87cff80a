"""A fan-in: many pay one collector, who may pass the sum on."""

from eddywatch.stream.typologies.scene import Leg, Scene


def fan_in(scene: Scene) -> list[Leg]:
    collector, beneficiary, *senders = scene.accounts(2 + scene.count(4, 20))
    senders *= scene.count(2, 3) if scene.chance(0.15) else 1
    length = scene.length()
    legs = scene.gathered(senders, collector, length)
    if scene.chance(0.5):
        total = scene.passed_on(sum(leg.amount for leg in legs))
        legs += scene.scattered(collector, [beneficiary], total, length / 2, after=length)
    return legs
