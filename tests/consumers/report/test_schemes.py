from dataclasses import replace

import numpy as np
import pytest

from eddywatch.consumers.report.schemes import MOST_BETWEEN, MOST_GAP_US, LabelledSchemes
from eddywatch.stream.times import HOUR_US
from eddywatch.stream.transactions import Transactions
from tests.consumers.report.samples import alert, page, result, withheld
from tests.consumers.report.test_page import Parsed

NONE = np.zeros(0, np.int64)


def payments(pairs, amount=100.0, label=1, step_us=HOUR_US, **more):
    ids, (src, dst) = [f"t{n}" for n in range(len(pairs))], zip(*pairs, strict=True)
    return Transactions.of(ids, src, dst, np.arange(len(pairs)) * step_us, amount, label, **more)


def figures(rows, parts=1):
    schemes = LabelledSchemes()
    for part in np.array_split(np.arange(len(rows)), parts):
        schemes.add(rows.take(part))
    return schemes.figures({}, NONE)


@pytest.mark.parametrize(
    ("pairs", "amounts", "money"),
    [
        (["AB", "BC", "CA"], [1000, 990, 980], 1000),
        (["AH", "BH", "HX", "HY"], [300, 200, 250, 240], 500),
        (["AB", "BA", "AB"], [100, 100, 150], 150),
        (["MX", "AM"], [70, 100], 170),
    ],
)
def test_a_schemes_money_counts_once_however_many_hops_it_makes(pairs, amounts, money):
    found = figures(payments(pairs, amounts))
    assert (found.schemes, found.money_missed, found.money_caught) == (1, {None: money}, {})


def test_failed_attempts_move_nothing_and_currencies_stay_apart():
    rows = payments(["AB", "AB", "BC"], failed=[True, False, False], currency=["EUR", "EUR", "JPY"])
    assert figures(rows).money_missed == {"EUR": 100, "JPY": 100}
    assert figures(rows.with_columns(base_currency=["USD"] * 3)).money_missed == {"USD": 100}


@pytest.mark.parametrize("parts", [1, 7])
@pytest.mark.parametrize(("between", "schemes"), [(MOST_BETWEEN, 1), (MOST_BETWEEN + 1, 2)])
def test_a_busy_account_links_nothing(between, schemes, parts):
    pairs = ["CS"] * 50 + ["AS"] + ["CS"] * between + ["BS"]
    rows = payments(pairs, label=[int(pair != "CS") for pair in pairs])
    assert figures(rows, parts).schemes == schemes


def test_a_scheme_is_followed_through_hundreds_of_windows():
    found = figures(payments([(f"a{n}", f"a{n + 1}") for n in range(300)]), parts=300)
    assert (found.schemes, found.money_missed) == (1, {None: 100})


def test_a_long_silence_ends_a_scheme():
    assert figures(payments(["AB", "BC"], step_us=MOST_GAP_US)).schemes == 1
    assert figures(payments(["AB", "BC"], step_us=MOST_GAP_US + 1)).schemes == 2
    assert figures(payments(["AB"], label=0)) is None


def test_the_summary_has_money_schemes_and_time_from_the_first_payment():
    rows = payments(
        ["AB", "BC", "CD", "EF", "GH", "IJ"], [900, 890, 880, 50, 30, 7], step_us=60 * 10**6
    )
    on = [alert(["AB"], alert_id=each["id"], transaction=each) for each in rows.records()]
    alerts = [on[1] | {"stage": "window"}, on[2], on[3] | {"stage": "window"}]
    made = result(score=[0.5] * 6, held_back=[withheld(on[0]), withheld(on[4])])
    text = Parsed(page(replace(made, transactions=rows, alerts=alerts))).text
    assert "Money caught 950.00 all that was in 2 schemes" in text
    assert "Money missed 37.00 in 2 schemes, of which 1 withheld" in text
    assert "Schemes caught 2 of 4 50.0%" in text
    assert "Time to first alert 2 minutes the median; 9 in 10 within 57 minutes" in text


def test_an_alert_that_was_held_back_catches_its_scheme_when_it_is_released():
    rows = payments(["XY"])
    late = alert(["AB"], transaction=rows.records()[0], stage="window")
    first = replace(result(score=[0.5], held_back=[withheld(late)]), transactions=rows)
    text = Parsed(page(first, replace(result(5, label=0), alerts=[late], released=rows))).text
    assert "Withheld 0 had" in text
    assert "Schemes caught 1 of 1 100.0% Time to first alert 6 hours" in text
    assert "Precision 100.0% 1 of 1" in text
