"""A device ring: one operator moves money out of several mule accounts, from one device."""

from eddywatch.stream.typologies.scene import DAY, MINUTE, Actor, Leg, Scene, needs_entities


@needs_entities
def device_ring(scene: Scene) -> list[Leg]:
    mules, length = scene.accounts(scene.count(3, 15)), scene.length()
    exits = (scene.accounts if scene.chance(0.6) else scene.merchants)(scene.count(1, 15))
    inward_share = scene.rng.choice([0, 0, 0.5, 1])  # of payments, that go to another mule
    is_funded, is_modest, legs = scene.chance(0.5), scene.chance(0.5), list[Leg]()
    for mule in mules:
        others = [each for each in mules if each != mule]
        for at in scene.moments(scene.count(1, 4), length):
            amount = scene.ordinary_amount() if is_modest else scene.amounts(1)[0]
            if is_funded:  # nothing tells these from honest payments, so they count as cover
                ((payer, _),), wait = scene.victims(1), scene.between(3 * MINUTE, DAY)
                legs += [Leg(payer, mule, amount, at, is_cover=True)] if payer != mule else []
                amount, at = scene.passed_on(amount), at + wait
            payee = int(scene.rng.choice(others if scene.chance(inward_share) else exits))
            legs.append(Leg(mule, payee, amount, at, by=Actor.OPERATOR))
    return legs
