from collections import defaultdict, namedtuple
from itertools import pairwise

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from eddywatch.stream.simulator.schemes import SHAPES
from eddywatch.stream.times import DAY_US, HOUR_US

Leg = namedtuple("Leg", "src dst cents ts_us")


@pytest.fixture(scope="module")
def schemes(crooked_run):
    """By kind, the legs of each scheme that began early enough to finish."""
    transactions, names = crooked_run
    planted = transactions.take(names != "")
    cents = np.rint(planted["amount"] * 100)
    legs_by_name = defaultdict(list)
    columns = planted["src"], planted["dst"], cents, planted["ts_us"]
    for name, *leg in zip(names[names != ""], *columns, strict=True):
        legs_by_name[name].append(Leg(*leg))
    by_kind, last_start_us = defaultdict(list), transactions["ts_us"][-1] - 8 * DAY_US
    for name, legs in legs_by_name.items():
        if legs[0].ts_us < last_start_us:
            by_kind[name.rpartition("-")[0]].append(legs)
    return dict(by_kind)


def accounts(legs):
    return {account for leg in legs for account in (leg.src, leg.dst)}


def assert_flows(received, sent):
    """One account gets the first legs, then sends on all but a cut of at most a tenth."""
    assert len({leg.dst for leg in received} | {leg.src for leg in sent}) == 1
    assert max(leg.ts_us for leg in received) < min(leg.ts_us for leg in sent)
    assert 0.9 <= sum(leg.cents for leg in sent) / sum(leg.cents for leg in received) <= 1


def test_a_cycle_returns_to_its_start_in_three_to_six_hops(schemes):
    assert {len(legs) for legs in schemes["cycle"]} == {3, 4, 5, 6}
    for legs in schemes["cycle"]:
        assert legs[-1].dst == legs[0].src
        assert len(accounts(legs)) == len(legs)
        for received, sent in pairwise(legs):
            assert_flows([received], [sent])


def test_a_chain_never_meets_an_account_twice(schemes):
    assert {len(legs) for legs in schemes["chain"]} == {3, 4, 5, 6, 7}
    for legs in schemes["chain"]:
        assert len(accounts(legs)) == len(legs) + 1
        for received, sent in pairwise(legs):
            assert_flows([received], [sent])


def test_a_fan_in_is_passed_on_in_one_sum(schemes):
    for legs in schemes["fan-in"]:
        assert len(accounts(legs)) == len(legs) + 1 >= 7
        assert_flows(legs[:-1], legs[-1:])


def test_a_fan_out_spreads_one_sum(schemes):
    for legs in schemes["fan-out"]:
        assert len(accounts(legs)) == len(legs) + 1 >= 7
        assert_flows(legs[:1], legs[1:])


def test_every_mule_of_a_scatter_gather_links_the_same_two_accounts(schemes):
    for legs in schemes["scatter-gather"]:
        scattered = {leg.dst: leg for leg in legs if leg.src == legs[0].src}
        gathered = {leg.src: leg for leg in legs if leg.dst == legs[-1].dst}
        assert len(legs) / 2 == len(scattered) == len(gathered) == len(accounts(legs)) - 2 >= 3
        for mule, received in scattered.items():
            assert_flows([received], [gathered[mule]])


def test_structuring_stays_under_the_threshold(schemes):
    for legs in schemes["structuring"]:
        assert len(legs) >= 3
        assert all(7_000_00 <= leg.cents < 10_000_00 for leg in legs)
        assert len({leg.src for leg in legs}) == 1 or len({leg.dst for leg in legs}) == 1


@pytest.mark.parametrize("kind", SHAPES)
def test_schemes_take_from_hours_to_days(schemes, kind):
    lengths_us = [legs[-1].ts_us - legs[0].ts_us for legs in schemes[kind]]
    assert min(lengths_us) < 6 * HOUR_US
    assert 4 * DAY_US < max(lengths_us) < 8 * DAY_US


def test_cuts_vary(schemes):
    kept = [1 - legs[1].cents / legs[0].cents for legs in schemes["chain"]]
    assert min(kept) == 0
    assert max(kept) > 0.07


@pytest.mark.parametrize("kind", SHAPES)
def test_schemes_use_both_existing_and_new_accounts(crooked_run, schemes, kind):
    honest = crooked_run.transactions.take(crooked_run.scheme == "")
    used = set().union(*map(accounts, schemes[kind]))
    existing = used & {*honest["src"], *honest["dst"]}
    assert 0.4 < len(existing) / len(used) < 0.8


def test_amount_and_hour_alone_say_little(crooked_run):
    transactions, names = crooked_run
    seen = transactions.take(~np.strings.startswith(names, "structuring"))
    features = np.column_stack([seen["amount"], seen["ts_us"] % DAY_US / HOUR_US])
    labels, half = seen["label"], len(seen) // 2
    trees = HistGradientBoostingClassifier(max_iter=60, max_depth=4, random_state=0)
    scores = trees.fit(features[:half], labels[:half]).predict_proba(features[half:])[:, 1]
    assert roc_auc_score(labels[half:], scores) < 0.62
