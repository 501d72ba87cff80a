"""Rules and the watch-list in the engine."""

import pytest

from eddywatch.consumers.alerts import feedback, screening
from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.screening import RuleCount, is_by_rule, total_of
from eddywatch.consumers.engine.result import Arrivals
from eddywatch.models.rules import RuleSet
from eddywatch.stream.fields import Fields
from eddywatch.stream.labels import AccountLabel, Labels, Verdict
from eddywatch.stream.rates import Rates
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US, MINUTE_US
from eddywatch.stream.transactions import Transactions, Window
from tests.consumers.alerts.rings import ring
from tests.consumers.alerts.test_schema import VALIDATOR
from tests.streams import FIRST, day
from tests.trained import alerts_of, engine_for, recorded, run, without_arrival_pass

FIELDS = Fields(entities="device", failed="declined")
LARGE = '[[rule]]\nname = "large"\nwhen = "amount > 5000 and first_contact"\n'
MULE = '[[watch]]\naccount = "M"\nreason = "Reported"\n'
COLD = {"detectors": "patterns", "alert_threshold": 0.5}
RING = day(0, *(f"{src}>{dst} {amount}" for _, src, dst, amount in ring(0, "ABC", 9e4)))


@pytest.fixture(scope="module")
def patterns(plain_model):
    return plain_model.only(["patterns"])


def ruled(model, text, **settings):
    engine = engine_for(model, **settings)
    engine.set_rules(RuleSet.parse(text, FIELDS))
    return engine


def rule(name, when, more=""):
    return f'[[rule]]\nname = "{name}"\nwhen = "{when}"\n{more}\n'


def ids_of(alerts):
    return [alert["transaction"]["id"] for alert in alerts]


def codes_of(alert):
    return [reason["code"] for reason in alert["reasons"]]


def counts_of(results):
    return total_of(result.arrivals.rules for result in results)


def restarted(engine, **settings):
    other = engine_for(engine.model, **settings)
    other.restore(unpack(pack(engine.state())), engine.model)
    return other


def test_a_match_alerts_once_with_all_its_reasons_whatever_the_budget_or_the_allow_list(patterns):
    engine = ruled(patterns, LARGE + MULE, alert_rate=1e-9)
    engine.allow(AllowList(allow=[{"account": "M", "reason": "Ours", "expires": "2030-01-01"}]))
    victims = [f"V{n}>M 20" for n in range(5)]
    (result,) = engine.push(day(0, "A>B 6000", "A>B 7000", "C>M 9000", "M>D 5", "E>F 1", *victims))
    assert ids_of(result.alerts) == [f"0.{n}" for n in (0, 2, 3, 5, 6, 7, 8, 9)]
    first, both, *others = result.alerts
    assert (codes_of(both), both["accounts"]) == (["watch_list", "rule"], ["M", "C"])
    assert first["reasons"][0]["rule"] == "large"
    assert first["reasons"][0]["text"].endswith("(amount is 6,000, first_contact is true)")
    assert {each["case_id"] for each in others} == {both["case_id"]} != {first["case_id"]}
    assert counts_of([result]) == {"large": RuleCount(2, 2), "watch_list": RuleCount(7, 7)}
    for alert in result.alerts:
        VALIDATOR.validate(alert)
        assert (alert["stage"], alert["model"]) == ("arrival", patterns.id)


def test_the_models_reasons_follow_where_it_would_have_alerted_too(patterns):
    (result,) = ruled(patterns, LARGE, alert_threshold=0.5).push(RING)
    assert ids_of(result.alerts) == ["0.0", "0.1", "0.2"]
    assert codes_of(result.alerts[-1])[:2] == ["rule", "cycle"]


def test_a_noisy_rule_hides_no_scheme_from_the_model(plain_model, village):
    windows, schemes = village[0][:15], village[1]
    before = alerts_of(run(engine_for(plain_model, alert_rate=0.01), windows))
    after = alerts_of(
        run(ruled(plain_model, rule("small", "amount < 10"), alert_rate=0.01), windows)
    )
    by_model = [each for each in after if not is_by_rule(each)]
    assert len(after) > 3 * len(before)
    assert len(by_model) <= 0.01 * sum(len(each.transactions) for each in windows) + 1
    assert {schemes[id] for id in ids_of(before)} <= {schemes[id] for id in ids_of(after)}


def test_a_watched_entity_joins_its_accounts_in_one_case(patterns):
    paid = day(0, "A>X 1", "B>Y 1", "C>Z 1").transactions
    paid = paid.with_columns(**{"entity.device": ["d1", None, "d1"]})
    engine = ruled(patterns, '[[watch]]\ndevice = ["d0", "d1"]\nreason = "Emulator"')
    one, other = engine.score(paid).alerts
    assert (ids_of([one, other]), one["case_id"]) == (["0.0", "0.2"], other["case_id"])
    assert one["reasons"][0]["text"] == "The device d1 is on the watch-list: Emulator"
    VALIDATOR.validate(one)


def test_a_flood_silences_no_other_rule_or_entry_and_is_counted(patterns):
    text = rule("all", "true", "limit = 3") + LARGE + MULE + MULE.replace('"M"', '"shop"')
    window = day(0, *(f"P{n}>shop 1" for n in range(1005)), "A>B 6000", "A>M 1")
    whole, split = ruled(patterns, text), ruled(patterns, text)
    arrivals = whole.score(window.transactions)
    assert ids_of(arrivals.alerts) == [f"0.{n}" for n in (*range(1000), 1005, 1006)]
    assert arrivals.rules == {
        "all": RuleCount(1007, 1002, withheld=5),
        "large": RuleCount(1, 1),
        "watch_list": RuleCount(1006, 1001, withheld=5),
    }
    parts = [split.score(Transactions(window.transactions.table[:2]))]
    parts.append(restarted(split).score(Transactions(window.transactions.table[2:])))
    joined = Arrivals.join(parts)
    assert (ids_of(joined.alerts), joined.rules) == (ids_of(arrivals.alerts), arrivals.rules)
    assert len(whole.score(day(1, *["C>D 1"] * 5).transactions).alerts) == 3


def test_an_account_and_an_entity_of_one_name_have_a_limit_each(patterns, monkeypatch):
    monkeypatch.setattr(screening, "DEFAULT_LIMIT", 1)
    paid = day(0, "A>B 1", "C>D 1", "E>M 1").transactions
    paid = paid.with_columns(**{"entity.device": ["M", "M", None]})
    engine = ruled(patterns, MULE + MULE.replace("account", "device"))
    assert ids_of(engine.score(paid).alerts) == ["0.0", "0.2"]


def test_a_noisy_rule_leaves_the_models_alerts_open_to_verdicts(patterns, monkeypatch):
    monkeypatch.setattr(feedback, "MOST_REMEMBERED", 3)
    engine = ruled(patterns, rule("small", "amount < 20"), alert_threshold=0.5)
    by_model = alerts_of(engine.push(RING))[-1]
    oldest, kept, *_ = alerts_of(engine.push(day(1, *(f"P{n}>Q{n} 1" for n in range(4)))))
    verdicts = [Verdict(each["alert_id"], True, 0, "") for each in (by_model, oldest, kept)]
    (engine := restarted(engine, alert_threshold=0.5)).learn([], verdicts)
    assert engine.push(day(2, "X>Y 50"))[0].unmatched == [verdicts[1]]


def test_a_shadow_rule_is_counted_with_its_labels_and_changes_nothing(patterns, village):
    windows = village[0][:6]
    before = run(engine_for(patterns, alert_rate=0.02), windows)
    text = rule("big", "amount > 500", 'action = "shadow"')
    after = run(ruled(patterns, text, alert_rate=0.02), windows)
    assert alerts_of(after) == alerts_of(before) != []
    paid = Transactions.concat([each.transactions for each in windows])
    labels = paid["label"][paid["amount"] > 500]
    count = counts_of(after)["big"]
    assert (count.hits, count.alerts, count.precision) == (len(labels), 0, labels.mean())


@pytest.mark.parametrize("scores_on_arrival", [True, False])
def test_a_rule_suppresses_the_models_in_both_passes_and_no_other_rule(patterns, scores_on_arrival):
    model = patterns if scores_on_arrival else without_arrival_pass(patterns)
    (before,) = engine_for(model, alert_threshold=0.5).push(RING)
    text = rule("ours", "amount > 1000", 'action = "suppress"') + rule("first", "id = '0.0'")
    engine = ruled(model, text, alert_threshold=0.5)
    assert ids_of(engine.score(RING.transactions).alerts) == ["0.0"]
    (engine := restarted(engine, alert_threshold=0.5)).close(FIRST)
    result = engine.decide()
    assert (result.alerts, result.suppressed) == ([], len(before.alerts))
    assert before.alerts


@pytest.mark.parametrize(
    ("entry", "when", "alerting"),
    [
        ({}, None, ["0.2"]),
        ({"include_failed": True}, None, []),
        ({"min_amount": 5}, None, ["0.1", "0.2"]),
        (None, "dst = 'shop'", ["0.2"]),
        (None, "dst = 'shop' and amount >= 5", ["0.1", "0.2"]),
        (None, "dst = 'shop' and failed", ["0.0", "0.1"]),
    ],
)
def test_allowing_a_merchant_leaves_its_card_testing_to_alert(plain_model, entry, when, alerting):
    paid = day(0, "A>shop 50", "B>shop 1", "C>shop 50").transactions
    engine = ruled(
        plain_model, rule("r", when, 'action = "suppress"') if when else "", alert_threshold=1e-300
    )
    if entry is not None:
        entry |= {"account": "shop", "reason": "A shop", "expires": "2030-01-01"}
        engine.allow(AllowList(allow=[entry]))
    engine = restarted(engine, alert_threshold=1e-300)
    (result,) = engine.push(Window(FIRST, paid.with_columns(failed=[False, False, True])))
    assert sorted(ids_of(result.alerts)) == alerting


def test_a_cold_start_alerts_at_once_and_not_again():
    engine = ruled(None, LARGE + MULE, **COLD)
    engine.prime(day(0, "A>B 6000"))
    held, live = day(1, "A>B 6000", "A>M 1"), day(2, "C>D 9000", "E>F 9000", "C>D 9000")
    assert engine.push(held) == []
    first = engine.screen(Transactions(live.transactions.table[:1]))
    engine = restarted(engine, **COLD)
    second = engine.screen(live.transactions)
    assert (ids_of(first.alerts), ids_of(second.alerts)) == (["1.1", "2.0"], ["2.1"])
    assert total_of([first.rules, second.rules])["large"] == RuleCount(2, 2)
    for alert in first.alerts:
        VALIDATOR.validate(alert)
        assert alert["model"] is None
    verdict = Verdict(
        first.alerts[0]["alert_id"], True, (FIRST + 1) * DAY_US + MINUTE_US, "labels/0/0"
    )
    engine.learn(Labels.none(), [verdict])
    results = run(restarted(engine, **COLD), [live, day(3, "G>H 9000")])
    assert ids_of(alerts_of(results)) == ["3.0"]
    assert counts_of(results) == {"large": RuleCount(1, 1)}
    assert not any(result.unmatched for result in results)
    published = [each["alert_id"] for result in results[:2] for each in result.arrivals.records()]
    assert [*filter(None, published)] == [a["alert_id"] for a in first.alerts + second.alerts]


def test_in_a_cold_start_a_rule_on_known_fraud_waits_for_the_score():
    text = rule("known", "receiver_known_fraud") + rule("unknown", "not receiver_known_fraud")
    engine = ruled(None, text + LARGE, **COLD)
    engine.learn([AccountLabel("M", True, (FIRST - 1) * DAY_US)])
    window = day(0, "A>M 1", "B>M 6000")
    assert ids_of(engine.screen(window.transactions).alerts) == ["0.1"]
    results = run(engine, [window])
    assert ids_of(alerts_of(results)) == ["0.0"]
    assert counts_of(results) == {"known": RuleCount(2, 2)}


@pytest.mark.parametrize("before", ["", LARGE], ids=["no rules", "some rules"])
def test_an_edit_applies_to_all_that_a_cold_start_holds_and_repeats_nothing(before):
    engine, live = ruled(None, before, **COLD), day(1, "C>D 9000", "C>M 1", "C>D 9000")
    engine.push(day(0, "A>M 1", "A>B 6000"))
    first = engine.screen(Transactions(live.transactions.table[:2]))
    (engine := restarted(engine, **COLD)).set_rules(RuleSet.parse(LARGE + MULE))
    second = engine.screen(Transactions(live.transactions.table[2 if before else 0 :]))
    assert sorted(ids_of(first.alerts + second.alerts)) == ["0.0", "0.1", "1.0", "1.1"]
    counts = total_of([first.rules, second.rules])
    assert counts == {"large": RuleCount(2, 2), "watch_list": RuleCount(2, 2)}
    results = run(engine, [live])
    assert (alerts_of(results), counts_of(results)) == ([], {})


def test_a_recorded_decision_is_repeated(plain_model, village):
    text, windows = rule("big", "amount > 3000"), village[0][:12]
    original, replay = (ruled(plain_model, text, alert_rate=0.02) for _ in range(2))
    alerts = alerts_of(run(original, windows[:9]))
    assert {*map(is_by_rule, alerts)} == {True, False}
    assert alerts_of(r for w in windows[:9] for r in replay.push(w, recorded(alerts))) == alerts
    assert alerts_of(run(replay, windows[9:])) == alerts_of(run(original, windows[9:]))


def test_rules_read_amounts_at_the_rates_in_force(patterns):
    paid = day(0, "A>B 9000", "C>D 9000", "E>F 4000").transactions
    paid = paid.with_columns(currency=["JPY", "EUR", "KWD"])
    for model in patterns, None:
        engine = ruled(model, LARGE)
        engine.set_rates(Rates.parse("currency,rate\nEUR,1\nJPY,0.006\nKWD,3"))
        engine = restarted(engine)
        alerts = (engine.score if model else engine.screen)(paid).alerts
        assert [(a["transaction"]["amount"], a["transaction"]["currency"]) for a in alerts] == [
            (9000, "EUR"),
            (4000, "KWD"),
        ]
