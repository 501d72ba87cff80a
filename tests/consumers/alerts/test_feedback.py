import numpy as np
import pytest

from eddywatch.consumers.alerts import feedback
from eddywatch.consumers.alerts.swaps import BANDIT_SHARE
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions
from tests.trained import alerts_of, engine_for, run


def review(engine, windows, schemes):
    """An analyst answers each alert truthfully the next day."""
    for window in windows:
        for result in engine.push(window):
            next_day_us = (result.index + 1) * DAY_US
            verdicts = [
                Verdict(
                    alert["alert_id"], bool(schemes[alert["transaction"]["id"]]), next_day_us, ""
                )
                for alert in result.alerts
            ]
            engine.learn(Labels.none(), verdicts)
            yield result


def is_swap(alert):
    return alert["reasons"][-1]["code"] == "verdicts"


@pytest.fixture
def small_payments_confirmed(village, plain_model):
    """Gives which alerts were swaps, and which an analyst confirmed who wants small payments."""
    windows = village[0][:40]
    paid = Transactions.concat([each.transactions for each in windows])
    is_small = dict(zip(paid["id"], paid["amount"] < np.quantile(paid["amount"], 0.8), strict=True))

    def outcome(**settings):
        engine = engine_for(plain_model, alert_rate=0.03, **settings)
        alerts = alerts_of(review(engine, windows, is_small))
        assert engine.state()["policy"]["feedback"]["verdicts"] > feedback.FEWEST_VERDICTS
        return np.array([(is_swap(each), is_small[each["transaction"]["id"]]) for each in alerts]).T

    return outcome


def test_swaps_are_a_small_share_and_follow_the_verdicts(small_payments_confirmed):
    swapped, confirmed = small_payments_confirmed(graphucb_swaps=True)
    assert 0 < swapped.mean() <= BANDIT_SHARE
    assert confirmed[swapped].mean() > confirmed[~swapped].mean() + 0.2


def test_by_default_verdicts_are_learned_and_swap_nothing(small_payments_confirmed):
    swapped, _ = small_payments_confirmed()
    assert not swapped.any()


def test_what_was_learned_survives_a_restart(village, plain_model):
    (windows, schemes), settings = village, {"alert_rate": 0.03, "graphucb_swaps": True}
    engine, restored = engine_for(plain_model, **settings), engine_for(plain_model, **settings)
    list(review(engine, windows[:25], schemes))
    restored.restore(unpack(pack(engine.state())), plain_model)
    expected, got = (alerts_of(review(each, windows[25:], schemes)) for each in (engine, restored))
    assert got == expected
    assert any(map(is_swap, got))


@pytest.mark.parametrize("words", [[True], [True, False], [False, True]])
def test_a_verdict_is_a_label_and_the_last_one_stands(village, labelled_model, words):
    windows = [
        type(each)(each.index, each.transactions.without_labels()) for each in village[0][:4]
    ]

    def last_scores(words):
        engine = engine_for(labelled_model, alert_threshold=1e-9)
        alerts = alerts_of(engine.push(windows[0]))
        for word in words:
            known_us = windows[1].index * DAY_US
            engine.learn(
                Labels.none(), [Verdict(each["alert_id"], word, known_us, "") for each in alerts]
            )
        return run(
            engine,
            [type(each)(each.index, each.transactions.take(np.arange(30))) for each in windows[1:]],
        )[-1].score

    assert np.array_equal(last_scores(words), last_scores([])) == (not words[-1])


def test_a_verdict_on_an_unknown_or_forgotten_alert_is_handed_back(
    monkeypatch, village, plain_model
):
    monkeypatch.setattr(feedback, "MOST_REMEMBERED", 3)
    engine = engine_for(plain_model, alert_threshold=1e-9)
    alerts = alerts_of(engine.push(village[0][0]))
    first, *_, last = sorted(alerts, key=lambda alert: alert["transaction"]["ts"])
    verdicts = [
        Verdict(name, True, 0, "") for name in ("nonsense", first["alert_id"], last["alert_id"])
    ]
    engine.learn(Labels.none(), verdicts)
    assert engine.push(village[0][1])[0].unmatched == verdicts[:2]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_verdict_on_an_alert_whose_window_is_still_open_counts(village, labelled_model, restarts):
    """It falls due as the next window begins, which is before this one closes."""
    today, tomorrow = (each.transactions.without_labels() for each in village[0][:2])
    index = village[0][0].index

    def outcome(words):
        engine = engine_for(labelled_model, alert_threshold=1e-9)
        alerts = engine.score(today).alerts
        known_us = (index + 1) * DAY_US - 1
        verdicts = [Verdict(a["alert_id"], word, known_us, "") for word in words for a in alerts]
        engine.learn(Labels.none(), verdicts)
        scores = engine.score(tomorrow).score
        if restarts:
            state, engine = unpack(pack(engine.state())), engine_for(alert_threshold=1e-9)
            engine.restore(state, labelled_model)
        engine.close(index)
        assert not engine.decide().unmatched
        return scores, engine.state()["policy"]["feedback"]["verdicts"]

    (plain, none), (taught, counted) = outcome([]), outcome([False, True])
    assert (none, counted) == (0, len(today))
    assert not np.array_equal(taught, plain)
