"""Nearly every transaction alerts. The work has to grow with their number, not with its square."""

from collections import Counter, OrderedDict

import pytest

from eddywatch.consumers.alerts import candidates, cases
from eddywatch.models.explain.evidence import Account
from eddywatch.models.scored_window import ScoredWindow
from tests.streams import day
from tests.trained import alerts_of, engine_for, run

FLOOD = 100


@pytest.fixture
def flood(plain_model):
    """Gives the alerts when one shop is paid by far more people than the day before."""

    def flood():
        usual = [day(n, *(f"c{each}>shop 20" for each in range(5))) for n in range(4)]
        burst = day(4, *(f"c{each}>shop {900 + each}" for each in range(FLOOD)))
        engine = engine_for(plain_model, alert_threshold=1e-9)
        run(engine, usual)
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

    count(ScoredWindow, "subgraph")
    count(ScoredWindow, "oddest_views")
    count(Account, "usual_rate")
    return counts


def test_neither_the_graph_nor_a_hub_is_gone_through_for_each_alert(flood, calls):
    assert len(flood()) == FLOOD
    assert calls["oddest_views"] <= calls["subgraph"] <= 8
    assert calls["usual_rate"] < 2 * FLOOD + 60  # each customer's own, and the shop's few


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
        each.expire(now=cases.OPEN_WINDOWS)
        assert not each.state()["members"]
