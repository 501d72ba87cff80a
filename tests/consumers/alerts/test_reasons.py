"""Which reasons the engine's alerts give, and that each is true."""

import itertools
from collections import Counter
from dataclasses import replace

import pytest
import torch

from eddywatch.consumers.alerts.candidates import WindowCandidates
from eddywatch.models import registry
from eddywatch.models.scorer import Scorer
from eddywatch.stream.store.order import in_arrival_order
from tests.consumers.alerts.reason_checks import CHECKS, check_money
from tests.consumers.alerts.test_cases import planted
from tests.streams import CPU, snapshots
from tests.trained import alerts_of, engine_for, run, without_arrival_pass

PATTERNS = set(registry.expand(["patterns"])) - {"shared_entity"}  # the town has no entities
ONLY_CONTEXT = {"new_account", "dormant_account", "rapid", "first_contact"}


@pytest.fixture(scope="module")
def windows(village):
    """The village's, with a plain ring and a gather-scatter."""
    ring = [(30, src, dst, 5000) for src, dst in itertools.pairwise(["R1", "R2", "R3", "R4", "R1"])]
    gathered = [(30, f"victim-{n}", "MIXER", 2000 + 90 * n) for n in range(6)]
    scattered = [(30, "MIXER", f"mule-{n}", 2600 + 15 * n) for n in range(5)]
    return [*planted(village[0], ring + gathered + scattered)]


@pytest.fixture(scope="module")
def past(windows):
    """Each account's transactions, in the order of their arrival."""
    by_account = {}
    for window in windows:
        for record in in_arrival_order(window.transactions).records():
            for account in {record["src"], record["dst"]}:
                by_account.setdefault(account, []).append(record)
    return by_account


def test_every_reason_is_true(village, windows, model, past):
    threshold, codes = 0.05 if model.supervised else 0.97, Counter()
    models = model, without_arrival_pass(model)
    runs = [run(engine_for(each, alert_threshold=threshold), windows) for each in models]
    for alert in alerts_of(runs[0] + runs[1]):
        evidence = {record["id"]: record for record in alert["evidence"]}
        assert all(record in past[record["src"]] for record in evidence.values())
        assert alert["transaction"] in alert["evidence"]
        is_hop = alert["typology"] == "cycle" and alert["stage"] == "window"
        assert sum(each["code"] != "cash_out" for each in alert["reasons"]) <= 4 + is_hop
        assert len(evidence) <= 40
        assert alert["reasons"][0]["code"] not in ONLY_CONTEXT
        check_money(alert, past)
        for reason in alert["reasons"]:
            codes[reason["code"]] += 1
            if reason["code"] == "known_fraud":
                named = [
                    account for account in alert["accounts"] if account in reason["text"].split()
                ]
                assert any(
                    village[1].get(r["id"]) and r["ts"] < alert["window"]["start"]
                    for r in past[named[0]]
                )
            else:
                legs = [evidence[each] for each in reason["evidence_ids"]]
                CHECKS[reason["code"]](reason["text"], legs, alert, past)
    assert set(codes) >= set(CHECKS) - {"rapid", "dormant_account", "new_senders"}


def test_the_first_reason_is_what_drove_the_score(windows, plain_model):
    alerts = alerts_of(run(engine_for(plain_model, alert_threshold=0.99), windows))
    named = {True: set(), False: set()}
    for alert in alerts:
        if (evidence := alert["detectors"]["patterns"]) > 0.999 or evidence == 0:
            first, id = alert["reasons"][0], alert["transaction"]["id"]
            is_hop = first["code"] == "cycle" and id != first["evidence_ids"][-1]
            named[evidence > 0].add("passed_on" if is_hop and not evidence else first["code"])
    assert named[True] == PATTERNS
    assert named[False]
    assert named[False].isdisjoint(PATTERNS)


@pytest.mark.parametrize("driver", ["fdgars", "csgnn", "dyngcn"])
@torch.no_grad()
def test_with_no_feature_to_blame_the_detector_names_only_whom_it_suspects(
    village, labelled_model, driver
):
    scorer, snapshot = Scorer(labelled_model, CPU), snapshots(village[0][:12])[-1]
    scored = scorer.score(snapshot)
    drivers = {name: torch.full_like(each, -2) for name, each in scored.fused.drivers.items()}
    drivers[driver] += 1
    scored = replace(scored, fused=replace(scored.fused, drivers=drivers))
    candidates = WindowCandidates(snapshot.batch, scored, evidence={})
    explanations = [candidates.explain(row) for row in range(20)]
    named = [each.leg.sender for each in explanations]
    if driver != "dyngcn":
        of_accounts = scored.output.inputs.detection(driver).scores
        roles = of_accounts[snapshot.new_ends].argmax(0).tolist()
        named = [each.leg.party(roles[each.row]) for each in explanations]
        assert set(roles[:20]) == {0, 1}
    for each, name in zip(explanations, named, strict=True):
        assert each.reasons[0].code != "unusual_account" or each.reasons[0].suspects == [name]
    assert "unusual_account" in {each.reasons[0].code for each in explanations}
