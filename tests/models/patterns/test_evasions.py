"""What a launderer might try, so as to hide a large ring or structuring."""

import numpy as np
import pytest

from eddywatch.models.patterns import MOST_LEGS
from tests.models.patterns.town import STRONG, plant, spaced

ACCOUNTS, AMOUNTS = ["p50", "p150", "p250", "p350"], [50_000, 49_500, 49_000, 48_500]
HOPS = [*zip(ACCOUNTS, [*ACCOUNTS[1:], ACCOUNTS[0]], AMOUNTS, strict=True)]
RING = spaced([f"{src}>{dst} {amount}" for src, dst, amount in HOPS], 3)
STRUCTURING = spaced(["p5>p77 9900", "p5>p77 9500", "p5>p77 9750", "p5>p77 9990"], 3)
FIVE_SECONDS = 5 / 3600


def dust(src, dst, count, hours, amount=0.01):
    """Within half an hour from then. A name with {} in it is a new account each time."""
    return [
        (hours + n / count / 2, f"{src.format(n)}>{dst.format(n)} {amount}") for n in range(count)
    ]


def in_parts(parts, shares=lambda count: np.full(count, 1 / count)):
    """The ring, with each hop in so many parts."""
    return [
        (hours + n / count, f"{src}>{dst} {share * amount}")
        for (hours, _), (src, dst, amount), count in zip(RING, HOPS, parts, strict=True)
        for n, share in enumerate(shares(count))
    ]


@pytest.mark.parametrize("count", [16, 1000])
@pytest.mark.parametrize("offset", [-1, 1], ids=["before", "after"])
@pytest.mark.parametrize("ends", ["{0}>{1}", "d{{}}>{1}", "{0}>d{{}}"])
def test_dust_on_every_hop_hides_no_ring(ends, offset, count):
    dusted = [
        each
        for (hours, _), hop in zip(RING, HOPS, strict=True)
        for each in dust(*ends.format(*hop).split(">"), count, hours + offset)
    ]
    evidence = plant(RING + dusted).evidence["cycle"]
    assert evidence[3] > plant(RING).strongest["cycle"] - 1 > 2 * STRONG
    assert np.flatnonzero(evidence).tolist() == [3]


def test_dust_cancels_no_first_contact():
    mule = spaced(["p90>p7 8000", "p7>boss 7800"], 0.5)
    dusted = dust("p90", "p7", 16, 24 * 49, 1.0) + dust("boss", "p7", 16, 24 * 49, 1.0)
    plain = plant(mule).strongest["pass_through"]
    assert plant(mule, dusted).strongest["pass_through"] == pytest.approx(plain, abs=0.2)


@pytest.mark.parametrize("count", [2, 3, 7, 20])
@pytest.mark.parametrize(
    "split", [(1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 0, 1), (0, 1, 1, 0), (1,) * 4]
)
@pytest.mark.parametrize("are_equal", [True, False])
def test_hops_in_parts_hide_no_ring(count, split, are_equal):
    random, parts = np.random.default_rng(count), [count**each for each in split]
    ring = in_parts(parts) if are_equal else in_parts(parts, lambda n: random.dirichlet([3] * n))
    planted = plant(ring)
    assert planted.evidence["cycle"][-1] > 2 * STRONG
    reason = planted.reason("cycle")
    assert [account.name for account in reason.suspects] == ACCOUNTS
    assert len({leg.id for leg in reason.evidence}) == len(reason.evidence) <= MOST_LEGS


@pytest.mark.parametrize("count", [16, 1000])
@pytest.mark.parametrize("amount", [0.01, 0, -0.01])
def test_nor_does_dust_between_the_parts(count, amount):
    ring = in_parts([1, 2, 1, 1])
    planted = plant(ring, dust("p150", "p250", count, ring[1][0] + 1e-4, amount))
    assert planted.strongest["cycle"] > 2 * STRONG
    assert [leg.amount for leg in planted.reason("cycle").evidence].count(24_750) == 2


@pytest.mark.parametrize(("kind", "scheme"), [("cycle", RING), ("structuring", STRUCTURING)])
def test_payments_five_seconds_apart_hide_nothing(kind, scheme):
    quick = spaced([payment for _, payment in scheme], FIVE_SECONDS)
    assert plant(quick).strongest[kind] >= plant(scheme).strongest[kind] > STRONG


def test_nor_when_one_sender_structures_to_several():
    quick = spaced([f"p5>p{100 + 9 * n} {9900 - 70 * n}" for n in range(4)], FIVE_SECONDS)
    assert plant(quick).strongest["structuring"] > STRONG


@pytest.mark.parametrize(("kind", "scheme"), [("cycle", RING), ("structuring", STRUCTURING)])
@pytest.mark.parametrize("days_before", [0.1, 5, 20])
@pytest.mark.parametrize("amount", [0.01, 5])
def test_three_hundred_tiny_receipts_beforehand_hide_nothing(kind, scheme, days_before, amount):
    hours, targets = 24 * (50 - days_before), [*ACCOUNTS, "p5", "p77"]
    tiny = [each for name in targets for each in dust("d{}" + name, name, 300, hours, amount)]
    assert plant(scheme, tiny).strongest[kind] > max(plant(scheme).strongest[kind] - 2, STRONG)


@pytest.mark.parametrize("count", [16, 1000])
def test_dust_between_its_payments_hides_no_structuring(count):
    dusted = [each for hours, _ in STRUCTURING for each in dust("p5", "p77", count, hours - 1)]
    evidence = plant(STRUCTURING + dusted).evidence["structuring"]
    assert evidence[3] == pytest.approx(plant(STRUCTURING).strongest["structuring"], abs=0.5)
    assert not evidence[4:].any()


@pytest.mark.parametrize("hop", [1, 2, 3])
def test_a_ring_is_found_though_a_better_trail_leads_into_one_of_its_accounts(hop):
    account, _, amount = HOPS[hop]
    decoys = [*(f"y{n}>y{n + 1} {amount}" for n in range(5)), f"y5>{account} {amount}"]
    planted = plant(RING, spaced(decoys, 0.01, RING[hop][0] / 24 - 0.01))
    assert "y5" in [account.name for account in planted.reason("chain").suspects]
    assert [account.name for account in planted.reason("cycle").suspects] == ACCOUNTS
    assert planted.strongest["cycle"] > 2 * STRONG
