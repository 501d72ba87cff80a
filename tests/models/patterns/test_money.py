"""Patterns among several currencies, and among attempts that failed."""

import numpy as np
import pytest

from eddywatch.models.ensemble.ensemble import new_detector
from eddywatch.stream.features import ALL_FEATURES
from eddywatch.stream.rates import Rates
from eddywatch.stream.store.features import as_rows
from eddywatch.stream.store.scales import MOST_UNITS
from tests.models.patterns.built_in import PATTERNS, scores
from tests.models.patterns.test_search import tangle, whole
from tests.models.patterns.town import STRONG, plant, spaced

RATES = Rates.parse("currency,rate\nEUR,1\nUSD,0.9\nGBP,1.2\nJPY,0.00625\nHUF,0.0025")
RING = ["A>B 5000 EUR", "B>C 790000 JPY", "C>D 1950000 HUF", "D>A 5350 USD"]


def parts(amounts, currency, ending=""):
    return spaced(f"A>B{n} {each} {currency}{ending}" for n, each in enumerate(amounts))


def test_one_currency_scores_exactly_as_none_does():
    rows = tangle(6)
    in_yen = [row._replace(currency=None if np.isnan(row.amount) else "JPY") for row in rows]
    plain, named = whole(rows), whole(in_yen)
    np.testing.assert_array_equal(as_rows(plain.features), as_rows(named.features))
    np.testing.assert_equal(scores(plain), scores(named))


def test_a_ring_that_changes_currency_at_each_hop_is_found_with_rates():
    found = plant(spaced(RING), rates=RATES)
    assert found.strongest["cycle"] > STRONG
    assert found.reason("cycle").text.startswith("5,350.00 USD returned to A through B, C and D")


@pytest.mark.parametrize("rates", [None, RATES])
def test_like_numbers_in_different_currencies_are_no_ring_and_no_structuring(rates):
    alike = ["A>B 9500 EUR", "B>C 9400 JPY", "C>D 9300 GBP", "D>A 9200 HUF"]
    alike += [f"E>F{n} 9500 {each}" for n, each in enumerate(["EUR", "USD", "GBP"])]
    assert max(plant(spaced(alike), rates=rates).strongest.values()) == 0


def test_a_ring_in_a_currency_without_a_rate_is_found_behind_payments_in_another():
    ring = spaced(["A>B 5000 CHF", "B>C 4950 CHF", "C>A 4900 CHF"])
    noise = spaced([f"N{n}>B 16000 IDR" for n in range(100)], 0.001, 50.01)
    noise += spaced([f"M{n}>C 5000 CHF declined" for n in range(500)], 0.001, 50.05)
    noise += spaced([f"C{n}>D{n} 60 CHF" for n in range(50)], day=40)
    assert plant(ring, noise).strongest["cycle"] > STRONG


def test_parts_in_several_currencies_are_one_payment_only_with_rates():
    split = spaced(["A>B 4000 EUR", "A>B 640000 JPY", "B>C 7900 EUR"])
    text = plant(split, rates=RATES).reason("pass_through").text
    assert text.startswith("B received 640,000 JPY and 4,000.00 EUR in 2 parts from A")
    assert plant(split).strongest["pass_through"] == 0


def test_a_fan_counts_all_currencies_and_sums_each_by_itself():
    paid = [f"S{n}>H {'900 EUR' if n % 2 else '140000 JPY'}" for n in range(10)]
    text = plant(spaced(paid, 0.1), rates=RATES).reason("fan_in").text
    assert text.startswith("H received 4,500.00 EUR and 700,000 JPY from 10 new senders")


def test_yen_are_not_taken_for_huge_sums():
    others = spaced([f"J{n}>K{n} {8000 + n} JPY" for n in range(50)], day=40)
    usual = spaced([f"A>S{n} 55" for n in range(10)], 24, 35)
    batch = plant(spaced(["A>B 8000 JPY", "A>C 800000 JPY"]), others + usual).batch
    ordinary, large = batch.features["sender"]["unusual_amount"]
    assert abs(ordinary) < 1 < 5 < large


def test_more_currencies_than_are_kept_leave_the_main_one_its_scale():
    junk = spaced([f"J{n}>K{n} 1e9 X{n}" for n in range(2 * MOST_UNITS)], 0.01, 49)
    assert plant(spaced(["A>B 50"]), junk).batch.transactions["scale"] == pytest.approx(1, 0.01)


class TestThresholds:
    @pytest.mark.parametrize("rates", [None, RATES])
    def test_structuring_is_judged_in_the_original_currency(self, rates):
        found = plant(parts([9500, 9900, 9700, 9800], "GBP"), rates=rates)
        assert found.strongest["structuring"] > STRONG
        assert found.reason("structuring").text == (
            "A sent 4 payments just under 10,000.00 GBP within 3 hours, from 9,500.00 GBP to"
            " 9,900.00 GBP and 38,900.00 GBP in all"
        )

    @pytest.mark.parametrize("rates", [None, RATES])
    def test_a_currency_of_little_worth_has_only_a_threshold_of_its_own(self, rates):
        options = {"threshold": "10000,JPY=1000000"}
        own = new_detector("structuring", ALL_FEATURES, options)
        dinners, sums = (
            plant(parts(np.array([95, 99, 97, 98]) * each, "JPY"), rates=rates).batch
            for each in (100, 10_000)
        )
        assert PATTERNS["structuring"].score(dinners, {}).max() == own.score(dinners, {}).max() == 0
        assert PATTERNS["structuring"].score(sums, {}).max() == 0
        assert own.score(sums, {}).max() > STRONG


class TestFailedAttempts:
    def test_they_are_no_structuring_and_break_a_ring(self):
        assert plant(parts([9500] * 3, "EUR", " declined")).strongest["structuring"] == 0
        broken = plant(spaced(["A>B 5000", "B>C 4950 declined", "C>A 4900"]))
        assert max(broken.strongest.values()) == 0

    def test_a_retry_is_what_it_would_have_been_alone(self):
        tried = plant(spaced(["A>B 5000 declined"] * 3, 200, 20) + spaced(["A>B 5000"]))
        retry, alone = (
            each.batch.log.edges[each.batch.positions[-1]]
            for each in (tried, plant(spaced(["A>B 5000"])))
        )
        for name in "total", "parts", "novel", "stranger", "routine":
            assert retry[name] == alone[name], name

    @pytest.mark.parametrize("amount", ["1.5", "0", "200 JPY"])
    def test_card_testing_is_found_though_every_attempt_fails(self, amount):
        found = plant(spaced([f"C{n}>M {amount} declined" for n in range(12)], 0.02))
        assert found.strongest["fan_in"] > STRONG
        assert found.reason("fan_in").text.startswith(
            "12 new senders within 14 minutes tried to pay M: all 12 were declined"
        )

    def test_the_reason_sums_only_what_went_through(self):
        tried = [f"A>M{n} 2{' declined' * (n < 9)}" for n in range(12)]
        text = plant(spaced(tried, 0.02)).reason("fan_out").text
        assert "12 new receivers within 14 minutes: 9 were declined, and 6.00 went through" in text

    def test_retries_at_one_shop_are_no_fan(self):
        retried = plant(spaced([*["A>M 80 declined"] * 12, "A>M 80"], 0.02))
        assert max(retried.strongest.values()) == 0
        assert retried.batch.features["sender"]["sums"][-1, :, 0, -1] == pytest.approx(
            [13, 1, 80], 0.01
        )


@pytest.mark.parametrize("signs", [("$", "", "$"), ("", "EUR", "EUR"), ("", "", "EUR")])
def test_the_only_currency_need_not_be_named_on_every_amount(signs):
    ring = ["A>B 5000", "B>C 4950", "C>A 4900"]
    named = [f"{hop} {sign}".strip() for hop, sign in zip(ring, signs, strict=True)]
    assert plant(spaced(named)).strongest == plant(spaced(ring)).strongest


def test_among_several_currencies_an_amount_that_names_none_is_on_its_own():
    ring = ["X>Y 20 USD", "A>B 5000 EUR", "B>C 4950", "C>A 4900 EUR"]
    assert plant(spaced(ring)).strongest["cycle"] == 0
