"""`Engine.erase`: nothing of the account is left, and all else goes on."""

from collections import Counter
from dataclasses import replace

import numpy as np
import orjson
import pytest

from eddywatch.consumers.engine import Engine, warm_up
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.rules import RuleSet
from eddywatch.stream.erasure import ErasureFilter
from eddywatch.stream.labels import AccountLabel, IdLabel, Labels, Verdict
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store import store
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window, keys_of
from tests.consumers.alerts.rings import planted, ring
from tests.consumers.engine.test_sharding import assert_same, engine_in
from tests.streams import day, town
from tests.trained import alerts_of, engine_for, run


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(store, "BLOCK", 256)


def traces(engine, accounts):
    """Those whose name or key is anywhere in the bytes of its state or its model."""
    saved = pack(engine.state()) + (engine.model.data if engine.model else b"")
    forms = ((name, name.encode(), key.tobytes(), b"%d" % key) for name, key in keyed(accounts))
    return [name for name, *spellings in forms if any(each in saved for each in spellings)]


def keyed(accounts):
    return zip(accounts, keys_of(accounts), strict=True)


def without(window, accounts):
    return ErasureFilter(accounts).remove_from_window(window)


def halves(window):
    table = window.transactions.table
    return Transactions(table[: len(table) // 2]), Transactions(table[len(table) // 2 :])


def test_no_byte_of_the_state_and_no_later_alert_names_them(model, village, device):
    """The accounts that have alerted most, with verdicts and labels, in the middle of a window."""
    engine, windows = engine_for(model, alert_rate=0.05, device=device.type), village[0][30:44]
    alerts = alerts_of(run(engine, windows[:8]))
    now_us = windows[8].index * DAY_US
    engine.learn(
        Labels.none(), [Verdict(each["alert_id"], True, now_us - 1, "") for each in alerts]
    )
    accounts = [name for name, _ in Counter(a["accounts"][0] for a in alerts).most_common(12)]
    engine.learn([AccountLabel(each, True, now_us + at) for each in accounts for at in (-1, 1)])
    first, second = halves(windows[8])
    engine.score(first)
    assert traces(engine, accounts) == accounts
    verdicts = engine.state()["policy"]["feedback"]["verdicts"]

    erasure = engine.erase([*accounts, "nobody"])
    assert erasure.known == accounts
    assert erasure.waiting == {windows[8].index: first.involve(keys_of(accounts)).sum()}
    assert traces(engine, accounts) == []
    assert engine.state()["policy"]["feedback"]["verdicts"] < verdicts

    later = [without(each, accounts) for each in (Window(windows[8].index, second), *windows[9:])]
    results = run(engine, later)
    assert len(results[0].transactions) == len(without(windows[8], accounts).transactions)
    written = orjson.dumps(alerts_of(results)).decode()
    assert len(alerts_of(results)) > 20
    assert not [each for each in accounts if each in written]
    assert traces(engine, accounts) == []


def test_so_it_is_with_whole_records_and_the_history_for_refits(monkeypatch):
    monkeypatch.setattr(warm_up, "ENOUGH_TRANSACTIONS", 1000)
    windows, schemes = town(
        3, ["device_ring", "card_testing"], people=600, days=16, scheme_rate=0.8, whole_record=True
    )
    settings = EngineSettings(detectors="arrival,patterns", alert_threshold=0.9, device="cpu")
    engine = Engine(settings, DAY_US, None, refits=False)
    alerts = alerts_of(run(engine, windows[:10]))
    first, second = halves(windows[10])
    engine.score(first)
    paid = Transactions.concat([*(each.transactions for each in windows[7:10]), first])
    in_schemes = paid.take(np.array([bool(schemes[id]) for id in paid["id"]]))
    accounts = sorted({*in_schemes["src"]})[::2] + sorted({*paid.take(paid.failed)["dst"]})[:5]
    assert "shared_entity" in {reason["code"] for each in alerts for reason in each["reasons"]}

    engine.erase(accounts)
    assert traces(engine, accounts) == []
    later = [without(each, accounts) for each in (Window(windows[10].index, second), *windows[11:])]
    written = orjson.dumps(alerts_of(run(engine, later))).decode()
    assert "shared_entity" in written
    assert not [each for each in accounts if each in written]


def test_a_ring_through_it_is_no_ring(plain_model, village):
    def codes(erased):
        engine = engine_for(plain_model, alert_threshold=0.5)
        *hops, (_, *last) = ring(1, ["first", "second", "third", "fourth"], 90_000)
        windows = [*planted(village[0][30:33], [*hops, (2, *last)])]
        run(engine, windows[:2])
        engine.erase(erased)
        alerts = alerts_of(run(engine, windows[2:]))
        own = (each for each in alerts if each["transaction"]["src"] == "fourth")
        return {reason["code"] for each in own for reason in each["reasons"]}

    assert "cycle" in codes([])
    assert "cycle" not in codes(["second"])


def test_erasing_nobody_changes_nothing_and_a_restart_changes_nothing_either(model, village):
    def outcome(erased, restarts):
        engine = engine_for(model, alert_rate=0.03)
        run(engine, village[0][30:35])
        for accounts in erased:
            engine.erase(accounts)
        if restarts:
            state, engine = unpack(pack(engine.state())), engine_for(model, alert_rate=0.03)
            engine.restore(state, model)
        return run(engine, village[0][35:39])

    assert_same(outcome([["nobody"], []], False), outcome([], False))
    accounts = [*village[0][34].transactions["dst"][:9]]
    assert_same(outcome([accounts], True), outcome([accounts], False))


def test_several_workers_erase_alike(group_of, plain_model, village):
    def outcome(leader):
        engine = engine_in(leader, plain_model)
        run(engine, village[0][30:35])
        engine.erase([*village[0][34].transactions["dst"][:9]])
        return run(engine, village[0][35:39])

    with group_of(3) as leader:
        assert_same(outcome(leader), outcome(None))


def test_a_cold_start_forgets_what_it_holds_and_screens_on():
    engine = engine_for(detectors="patterns")
    engine.set_rules(RuleSet.parse('[[rule]]\nname = "large"\nwhen = "amount > 100"'))
    engine.prime(day(0, "the-erased>B 5", "B>C 5"))
    held, ahead = day(1, "C>the-erased 500", "B>C 500"), day(2, "the-erased>D 500")
    engine.push(held)
    assert len(engine.screen(ahead.transactions).alerts) == 3
    erasure = engine.erase(["the-erased"])
    assert (erasure.known, erasure.waiting) == (["the-erased"], {held.index: 1})
    assert traces(engine, ["the-erased"]) == []
    assert len(engine.screen(day(3, "D>E 500").transactions).alerts) == 1
    assert [each.transactions["src"].tolist() for each in engine.finish()] == [["B"]]


def test_its_payments_stay_duplicates_and_their_labels_find_nothing(labelled_model):
    engine, first = engine_for(labelled_model), day(0, "the-erased>B 5", "B>C 5")
    engine.push(first)
    engine.erase(["the-erased"])
    engine.learn([IdLabel("0.0", True, first.index * DAY_US)])
    results = run(engine, [replace(first, index=first.index + 1), day(20, "B>C"), day(21, "B>C")])
    assert results[0].duplicates == 2
    assert [label.id for each in results for label in each.unmatched_labels] == ["0.0"]
    assert traces(engine, ["the-erased"]) == []


def test_no_model_names_an_account(model, village):
    assert traces(engine_for(model), [*village[0][20].transactions["src"]]) == []


def test_what_is_dated_after_the_request_and_has_yet_to_be_used_is_spared():
    engine, paid = engine_for(detectors="patterns"), day(0, "A>B 5", "A>C 5")
    engine.push(paid)
    until_us = int(paid.transactions["ts_us"][0])
    engine.learn([AccountLabel("A", True, until_us), AccountLabel("A", True, until_us + 1)])
    engine.erase(["A"], until_us)
    assert engine.waiting_labels == 1
    assert [each.transactions["dst"].tolist() for each in engine.finish()] == [["C"]]


def test_a_label_for_its_payment_goes_with_it_and_never_falls_on_a_stranger(labelled_model):
    engine, index = engine_for(labelled_model), day(0).index
    paid = Transactions.of(["7", "7", "8"], [*"ACA"], [*"BDB"], index * DAY_US, 5.0)
    engine.push(Window(index, paid))
    engine.learn([IdLabel(id, True, index * DAY_US) for id in "78"])
    engine.erase(["A"])
    (result,) = engine.push(day(1, "C>D 5"))
    assert [(each.id, each.code) for each in result.unmatched_labels] == [("7", "ambiguous_id")]
    assert not engine.waiting_labels
