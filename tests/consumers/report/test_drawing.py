import random
from itertools import combinations, pairwise, permutations
from string import ascii_uppercase

import numpy as np
import pytest

from eddywatch.consumers.report.layout import arrange
from eddywatch.stream.store.trails import MOST_HOPS
from tests.consumers.report.samples import SHAPES, alert, drawing_of


def drawn(pairs, code, **more):
    return drawing_of(alert(pairs, code, **more))


def places(drawing):
    return {node.text: node.box.centre for node in drawing.nodes}


def overlap(boxes):
    return any(
        a.covers(np.array(b.centre), complex(b.width, b.height) / 2)
        for a, b in combinations(boxes, 2)
    )


def test_a_cycle_is_a_ring_from_its_origin_at_the_top():
    drawing = drawn(SHAPES["cycle"], "cycle")
    at = places(drawing)
    assert [at[b] / at[a] for a, b in SHAPES["cycle"]] == pytest.approx([1j**0.8] * 5)
    assert min(at, key=lambda name: at[name].imag) == "F"
    assert [node.text for node in drawing.nodes if node.suspect] == ["F"]
    assert [(each.edge.order, each.edge.alerted) for each in drawing.arrows] == [
        (order, order == "5") for order in "12345"
    ]


@pytest.mark.parametrize("hops", range(3, MOST_HOPS + 1))
def test_a_ring_of_any_length_is_a_circle_with_room_for_its_amounts(hops):
    names = [f"A-{n:08}" for n in range(hops)]
    drawing = drawn([*pairwise([*names, names[0]])], "cycle", amount=12_345.0)
    at, turn = places(drawing), 1j ** (4 / hops)
    assert [at[b] / at[a] for a, b in pairwise(names)] == pytest.approx([turn] * (hops - 1))
    assert not overlap([n.box for n in drawing.nodes] + [a.label for a in drawing.arrows])


@pytest.mark.parametrize("hops", [4, MOST_HOPS])
def test_a_chain_is_a_line(hops):
    pairs = [*pairwise(ascii_uppercase[: hops + 1])]
    at = places(drawn(pairs, "chain"))
    assert len({at[b] - at[a] for a, b in pairs}) == 1


@pytest.mark.parametrize(
    ("code", "senders", "middle", "receivers"),
    [("pass_through", "A", "M", "XY"), ("gather_scatter", "ABC", "H", "XYZ")],
)
def test_money_through_one_account_goes_from_left_to_right(code, senders, middle, receivers):
    at = places(drawn(SHAPES[code], code, suspect=middle))
    (left,), (right,) = ({at[name].real for name in names} for names in (senders, receivers))
    assert left < at[middle].real < right


def test_a_tangle_is_not_searched_to_the_end_for_its_ring():
    """It has some hundred million paths."""
    pairs = [*permutations(ascii_uppercase[:12], 2)]
    assert len(arrange(pairs, pairs[-1], "A", "ring").ring) >= 3


@pytest.mark.parametrize("direct", [[], ["AZ"]])
def test_scatter_gather_is_a_diamond(direct):
    at = places(drawn(direct + SHAPES["scatter_gather"], "scatter_gather"))
    assert at["A"].real < at["B"].real == at["C"].real == at["D"].real < at["Z"].real
    assert at["B"].imag < at["A"].imag == at["Z"].imag < at["D"].imag


def test_a_wide_fan_folds_but_keeps_every_payment_and_the_alerted_one_apart():
    drawing = drawn(SHAPES["fan_in"], "fan_in", suspect="hub", amount=10.0)
    assert {"hub", "payer 29", "22 others"} < places(drawing).keys()
    assert sorted(n for each in drawing.arrows for n in each.edge.payments) == list(range(1, 31))
    assert "220.00 in 22" in [each.edge.amount for each in drawing.arrows]


def test_missing_amounts_are_not_shown_as_zero():
    drawing = drawn(["AB", "AB", "BC"], "chain", amount=None)
    assert [each.edge.amount for each in drawing.arrows] == ["2 payments", ""]


@pytest.mark.parametrize(
    ("code", "pairs"),
    [*SHAPES.items(), ("rapid", ["AA"]), ("rapid", ["AB", "BA", "BB", "AB"])],
)
def test_nothing_covers_anything_else(code, pairs):
    drawing = drawn(pairs, code)
    assert not overlap([n.box for n in drawing.nodes] + [a.label for a in drawing.arrows])
    assert not overlap([n.box for n in drawing.nodes] + [n.tag for n in drawing.nodes if n.tag])


def test_a_long_name_keeps_both_ends():
    name = "GB29" + "0" * 200 + "6819"
    assert "GB29000…0006819" in places(drawn([(name, "B")], "rapid"))


@pytest.mark.parametrize("seed", range(12))
def test_any_evidence_can_be_drawn(seed):
    rng = random.Random(seed)
    names = [f"account {n:07}" for n in range(rng.randint(1, 14))]
    pairs = [rng.choices(names, k=2) for _ in range(rng.randint(1, 40))]
    drawing = drawn(pairs, ["cycle", "chain", "rapid"][seed % 3])
    assert {name for n in drawing.nodes for name in n.accounts} == {n for p in pairs for n in p}
    assert not overlap([node.box for node in drawing.nodes])
    assert all(drawing.frame.covers(each.curve, 0j).all() for each in drawing.arrows)


def test_an_arrow_survives_a_role_that_fills_the_gap_between_its_accounts():
    drawing = drawn(["DC", "BG", "HD", "AB", "GA"], "chain")
    assert all(len(each.curve) > 2 for each in drawing.arrows)


def test_a_pattern_is_drawn_without_the_payments_that_it_is_compared_with():
    ring = alert(["XF", "YF", *SHAPES["cycle"]])
    del ring["reasons"][0]["evidence_ids"][:2]
    drawing = drawing_of(ring)
    assert (sorted(places(drawing)), drawing.arrows[0].edge.order) == ([*"BCDEF"], "3")
