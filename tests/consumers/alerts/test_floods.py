"""Nearly every transaction has the evidence. Under a budget only a few may be explained. Under a
threshold the work grows with their number, not with its square, and only up to a limit."""

from collections import Counter, OrderedDict

import numpy as np
import pytest

from eddywatch.consumers.alerts import candidates, cases, choosing, grounds
from eddywatch.consumers.alerts import flood as flood_limit
from eddywatch.models.rules import RuleSet
from eddywatch.models.scored_window import ScoredWindow
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store.order import in_arrival_order
from eddywatch.stream.store.store import BLOCK
from eddywatch.stream.times import DAY_US, HOUR_US, SECOND_US
from eddywatch.stream.transactions import Transactions, Window
from tests.streams import FIRST, day
from tests.trained import alerts_of, engine_for, run, with_window, without_arrival_pass

FLOOD = 100


@pytest.fixture
def flood(plain_model, calls):
    """Gives the alerts when one shop is paid by far more people than the day before."""

    def flood():
        usual = [day(n, *(f"c{each}>shop 20" for each in range(5))) for n in range(4)]
        burst = day(4, *(f"c{each}>shop {900 + each}" for each in range(FLOOD)))
        engine = engine_for(without_arrival_pass(plain_model), alert_threshold=1e-9)
        run(engine, usual)
        calls.clear()
        return alerts_of(run(engine, [burst]))

    return flood


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count(owner, name):
        original = getattr(owner, name)

        def counted(*arguments):
            counts[name] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, name, counted)

    count(ScoredWindow, "details")
    count(candidates, "explain")
    count(candidates, "grounds_of")
    count(grounds, "Grounds")
    return counts


def test_the_window_pass_is_not_asked_for_each_alert(flood, calls):
    assert len(flood()) == FLOOD
    assert calls["details"] <= 8


def test_nor_is_it_asked_twice_about_transactions_that_are_tied(plain_model, calls):
    engine = engine_for(without_arrival_pass(plain_model.only(["patterns"])), alert_threshold=1e-9)
    (result,) = engine.push(day(0, *(f"a{each}>b{each} 20" for each in range(FLOOD))))
    assert (len(result.alerts), len(set(result.score))) == (FLOOD, 1)
    assert calls["Grounds"] == FLOOD


@pytest.mark.parametrize(
    "rules", ["", f'rule = [{{name = "any", when = "true", limit = {FLOOD}}}]']
)
def test_arrivals_are_fetched_together_and_alert_as_they_would_alone(
    monkeypatch, plain_model, calls, rules
):
    monkeypatch.setattr(candidates, "MOST_FETCHED", FLOOD - 1)
    paid = in_arrival_order(flood_of(FLOOD, FIRST, to_one_hub))
    together, alone = engines = [engine_for(plain_model, alert_threshold=1e-9) for _ in "ab"]
    for each in engines:
        each.set_rules(RuleSet.parse(rules))
    alerts = together.score(paid).alerts
    assert (len(alerts), calls["grounds_of"]) == (FLOOD, 2)
    assert alerts == [each for at in range(FLOOD) for each in alone.score(paid[at : at + 1]).alerts]


@pytest.mark.parametrize(("count", "fetches"), [(0, 0), (10, 1)])
def test_a_repeated_decision_explains_only_its_own_alerts(plain_model, calls, count, fetches):
    paid = in_arrival_order(flood_of(FLOOD, FIRST, to_one_hub))
    alerted = dict.fromkeys(paid.payment_keys[:count].tolist(), "arrival")
    alerts = engine_for(plain_model, alert_threshold=1e-9).score(paid, alerted).alerts
    assert (len(alerts), calls["explain"], calls["grounds_of"]) == (count, count, fetches)


def to_one_hub(random, count):
    return [f"c{each}" for each in range(count)], ["hub"] * count, random.uniform(7500, 9900, count)


def from_one_hub(random, count):
    senders, receivers, amounts = to_one_hub(random, count)
    return receivers, senders, amounts


def in_a_tangle(random, count):
    return *random.integers(200, size=(2, count)).astype(str).tolist(), 9500.0


def in_a_tangle_without_amounts(random, count):
    return *in_a_tangle(random, count)[:2], np.nan


@pytest.mark.parametrize(
    "shape", [to_one_hub, from_one_hub, in_a_tangle, in_a_tangle_without_amounts]
)
def test_under_a_budget_few_of_a_flood_are_explained(village, model, calls, shape):
    count, (*past, today) = 8000, village[0][:12]
    engine = engine_for(model.only(["arrival", "schemes", "trees", "dominant", "patterns"]))
    run(engine, past)
    paid = flood_of(count, today.index, shape)
    calls.clear()
    (result,) = engine.push(Window(today.index, paid))
    assert len(result.alerts) <= 0.001 * (count + sum(len(each.transactions) for each in past)) + 1
    assert calls["explain"] <= 3 * choosing.MOST_IN_VAIN + 6 * len(result.alerts) + 200
    assert calls["Grounds"] <= (candidates.FEWEST_FETCHED + 3) * calls["explain"]


def test_nor_are_they_explained_to_see_if_they_close_a_ring(plain_model, calls, monkeypatch):
    """In hourly windows a case keeps room for news, which any of the flood might be."""
    monkeypatch.setattr(choosing.Chooser, "least_strength", lambda *_: 0)
    model = with_window(plain_model.only(["arrival", "patterns"]), HOUR_US)
    engine, paid = engine_for(model, window_us=HOUR_US), flood_of(8000, FIRST, to_one_hub)
    in_an_hour = paid.with_columns(ts_us=FIRST * DAY_US + np.arange(len(paid)) * 1000)
    (result,) = engine.push(Window(24 * FIRST, in_an_hour))
    assert result.withheld > 7000
    assert calls["explain"] < 300


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(flood_limit, "MOST_A_WINDOW", 30)


def flood_of(count, index, shape=to_one_hub):
    senders, receivers, amounts = shape(np.random.default_rng(0), count)
    ts_us = index * DAY_US + np.arange(count) * (DAY_US // count)
    return Transactions.of(
        [f"{index}.{n}" for n in range(count)], senders, receivers, ts_us, amounts
    )


@pytest.mark.usefixtures("small_limit")
def test_under_a_threshold_a_flood_is_cut_short_and_the_rest_is_counted(plain_model, calls):
    engine = engine_for(plain_model.only(["arrival", "patterns"]), alert_threshold=1e-9)
    (result,) = engine.push(Window(FIRST, flood_of(count := 2 * BLOCK + 100, FIRST)))
    # Each pass has 30, and 0.5% of the transactions: on arrival, 20 for each whole block.
    assert Counter(each["stage"] for each in result.alerts) == {"arrival": 70, "window": 71}
    assert calls["explain"] == len(result.alerts) == count - result.withheld

    (result,) = engine.push(Window(FIRST + 1, flood_of(60, FIRST + 1)))
    assert (len(result.alerts), result.withheld) == (60, 0)


@pytest.mark.usefixtures("small_limit")
def test_that_depends_neither_on_batches_nor_on_a_restart(plain_model):
    model, paid = plain_model.only(["arrival", "patterns"]), flood_of(BLOCK + 100, FIRST)
    engine, alerts = engine_for(model, alert_threshold=1e-9), []
    for rows in np.split(np.arange(len(paid)), [7, 50, BLOCK - 1, BLOCK + 9]):
        alerts += engine.score(paid.take(rows)).alerts
        state, engine = unpack(pack(engine.state())), engine_for(alert_threshold=1e-9)
        engine.restore(state, model)
    engine.close(FIRST)
    at_once = engine_for(model, alert_threshold=1e-9).push(Window(FIRST, paid))
    assert alerts + engine.decide().alerts == alerts_of(at_once)


@pytest.mark.usefixtures("small_limit")
def test_nor_does_one_accounts_flood_then_hide_a_weaker_score(plain_model):
    engine = engine_for(plain_model.only(["arrival", "patterns"]), alert_threshold=1e-9)
    other = Transactions.of(["other"], ["A"], ["B"], (FIRST + 1) * DAY_US - 1, 20.0)
    (result,) = engine.push(Window(FIRST, Transactions.concat([flood_of(500, FIRST), other])))
    assert (result.score > result.score[-1]).sum() > len(result.alerts)
    assert "other" in result.alerted["id"]


def test_short_windows_have_a_smaller_limit(plain_model):
    model = with_window(plain_model.only(["arrival", "patterns"]), SECOND_US)
    engine = engine_for(model, window_us=SECOND_US, alert_threshold=1e-9)
    paid = flood_of(500, 0).with_columns(ts_us=np.arange(500))
    assert len(engine.score(paid).alerts) == flood_limit.MOST_A_SECOND


def test_alerts_do_not_depend_on_how_many_are_fetched_at_once(monkeypatch, flood):
    expected = flood()
    monkeypatch.setattr(candidates, "MOST_FETCHED", 7)
    assert flood() == expected


def test_many_cases_close_at_once_without_a_search_past_the_closed_ones():
    """A plain dict would make that search, and take minutes."""
    known, restored = cases.Cases(), cases.Cases()
    for key in range(100_000):
        known.file(str(key), [cases.Tie(key)], cases.Span(0, 0), 5.0)
    restored.restore(known.state())
    for each in known, restored:
        assert isinstance(each._members, OrderedDict)
        each.expire(now=cases.OPEN_PERIODS)
        assert not each.state()["members"]
