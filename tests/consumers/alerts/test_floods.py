"""Nearly every transaction has the evidence. Under a budget only a few may be explained. Where all
alert, the work has to grow with their number, and not with its square."""

from collections import Counter, OrderedDict

import numpy as np
import pytest

from eddywatch.consumers.alerts import candidates, cases, choosing
from eddywatch.models.scored_window import ScoredWindow
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window
from tests.streams import day
from tests.trained import alerts_of, engine_for, run, without_arrival_pass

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
    count(ScoredWindow, "oddest_views")
    count(candidates, "explain")
    count(candidates, "Grounds")
    return counts


def test_the_window_pass_is_not_asked_for_each_alert(flood, calls):
    assert len(flood()) == FLOOD
    assert calls["oddest_views"] <= calls["details"] <= 8


def test_nor_is_it_asked_twice_about_transactions_that_are_tied(plain_model, calls):
    engine = engine_for(without_arrival_pass(plain_model.only(["patterns"])), alert_threshold=1e-9)
    (result,) = engine.push(day(0, *(f"a{each}>b{each} 20" for each in range(FLOOD))))
    assert (len(result.alerts), len(set(result.score))) == (FLOOD, 1)
    assert calls["Grounds"] == FLOOD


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
    engine = engine_for(model.only(["arrival", "trees", "dominant", "patterns"]))
    run(engine, past)
    senders, receivers, amounts = shape(np.random.default_rng(0), count)
    ts_us = today.index * DAY_US + np.arange(count) * (DAY_US // count)
    paid = Transactions.of([*map(str, range(count))], senders, receivers, ts_us, amounts)
    calls.clear()
    (result,) = engine.push(Window(today.index, paid))
    assert len(result.alerts) <= 0.001 * (count + sum(len(each.transactions) for each in past)) + 1
    assert calls["explain"] <= 3 * choosing.MOST_IN_VAIN + 6 * len(result.alerts) + 200
    assert calls["Grounds"] <= (candidates.FEWEST_FETCHED + 3) * calls["explain"]


def test_alerts_do_not_depend_on_how_many_are_fetched_at_once(monkeypatch, flood):
    expected = flood()
    monkeypatch.setattr(candidates, "MOST_FETCHED", 7)
    assert flood() == expected


def test_many_cases_close_at_once_without_a_search_past_the_closed_ones():
    """A plain dict would make that search, and take minutes."""
    known, restored = cases.Cases(), cases.Cases()
    for key in range(100_000):
        known.file(str(key), [key], now=0)
    restored.restore(known.state())
    for each in known, restored:
        assert isinstance(each._members, OrderedDict)
        each.expire(now=cases.OPEN_PERIODS)
        assert not each.state()["members"]
