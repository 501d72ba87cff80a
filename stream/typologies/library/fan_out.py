"""A fan-out: one account spreads a sum over many. It may have been sent that sum."""

from eddywatch.stream.typologies.scene import Leg, Scene


def fan_out(scene: Scene) -> list[Leg]:
    source, spreader, *receivers = scene.accounts(2 + scene.count(4, 20))
    receivers *= scene.count(2, 3) if scene.chance(0.15) else 1
    amounts, length = scene.amounts(len(receivers)), scene.length()
    funding = [Leg(source, spreader, sum(amounts), 0)] if scene.chance(0.5) else []
    paid = zip(receivers, amounts, scene.moments(len(receivers), length), strict=True)
    return funding + [Leg(spreader, each, scene.passed_on(amount), at) for each, amount, at in paid]
