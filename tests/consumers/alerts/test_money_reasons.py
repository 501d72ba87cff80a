"""Reasons and the order of alerts, among several currencies and attempts that failed."""

from eddywatch.stream.money import money_moved
from tests.consumers.alerts.test_facts import facts_of
from tests.models.patterns.test_money import RATES
from tests.models.patterns.town import plant, spaced

HABIT = spaced([f"A>S{n} 50 EUR" for n in range(6)], 24, 43)


def told(code, timed, besides=(), rates=None):
    """Of the last of these payments."""
    return facts_of(plant(timed, besides, rates).batch, code)


def test_an_amount_is_set_against_other_currencies_only_by_a_rate():
    large, yen = spaced(["A>B 80000 JPY"]), spaced([f"J>K{n} 8000 JPY" for n in range(30)], day=40)
    assert told("unusual_amount", large, HABIT + yen) == []
    assert told("unusual_amount", large, HABIT, RATES) == [
        "80,000 JPY is 10 times what A usually sends, which is about 8,000 JPY (converted)"
    ]


def test_failed_attempts_do_not_make_their_amount_usual():
    tried = spaced(["A>B 5000 EUR declined"] * 9 + ["A>B 5000 EUR"])
    assert told("unusual_amount", tried, HABIT, RATES) == [
        "5,000.00 EUR is 100 times what A usually sends, which is about 50.00 EUR"
    ]


def test_a_retry_stands_for_its_attempts_among_new_receivers():
    tried = spaced(["A>B 9 declined", "A>B 9", "A>C 9 declined", "A>C 9 declined", "A>D 9"])
    (text,) = told("new_receivers", tried)
    assert text.startswith(
        "A tried to pay 3 new receivers within 3 hours: 1 was declined, and 18.00"
    )


def test_more_money_is_more_in_any_currency():
    yen = spaced([f"J>K{n} 8000 JPY" for n in range(30)], day=40)
    paid = spaced(["A>B 90000 declined", "C>D 16000 JPY", "E>F 5000", "G>H 8000000 JPY"])
    for rates in None, RATES:
        moved = money_moved(plant(paid, yen, rates).batch.transactions).tolist()
        assert moved == sorted(moved)
        assert moved[0] == 0
