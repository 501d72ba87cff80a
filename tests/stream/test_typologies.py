"""The library of typologies, their evasions, and planting them in any history."""

from collections import Counter
from importlib.metadata import EntryPoint
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import DAY_US, HOUR_US, MINUTE_US
from eddywatch.stream.transactions import Transactions
from eddywatch.stream.typologies import registry
from eddywatch.stream.typologies.background import FIRST_NEW_ACCOUNT, Background
from eddywatch.stream.typologies.evasions import EVASIONS
from eddywatch.stream.typologies.planting import Planter, merged
from eddywatch.stream.typologies.scene import Leg, Scene
from tests.streams import Row, transactions_of

LIBRARY = registry.built_in()


@pytest.fixture(scope="module")
def history(village):
    return Transactions.concat([each.transactions for each in village[0]]).without_labels()


@pytest.fixture(scope="module")
def background():
    random = np.random.default_rng(0)
    ts_us = np.sort(random.integers(30 * DAY_US, size=5000))
    return Background(random.integers(500, size=(2, 5000)), random.lognormal(4, 1, 5000), ts_us)


def scenes(background, count=40):
    return (Scene(np.random.default_rng(seed), background, 15 * DAY_US) for seed in range(count))


def in_order(legs):
    return sorted(legs, key=lambda leg: leg.at)


def planted_in(history, payments=3000, seed=0, typologies=LIBRARY):
    planter = Planter(history, typologies, DAY_US, 10_000)
    return planter.draw(np.random.default_rng(seed), payments=payments)


@pytest.mark.parametrize("name", LIBRARY)
def test_every_typology_moves_money_between_distinct_accounts(background, name):
    schemes = [*map(LIBRARY[name], scenes(background))]
    for leg in (leg for legs in schemes for leg in legs):
        assert (leg.src != leg.dst, leg.amount > 0, leg.at >= 0) == (True, True, True)
    assert min(map(len, schemes)) >= 2
    assert len({*map(len, schemes)}) > 3
    accounts = {end for legs in schemes for leg in legs for end in leg[:2]}
    assert min(accounts) < FIRST_NEW_ACCOUNT


@pytest.mark.parametrize("name", ["cycle", "chain", "slow_layering"])
def test_a_trail_passes_most_of_one_sum_on(background, name):
    for legs in map(LIBRARY[name], scenes(background)):
        for before, after in pairwise(legs):
            assert (before.dst, before.at <= after.at) == (after.src, True)
            assert 0.85 * before.amount <= after.amount <= before.amount
        assert name == "slow_layering" or (legs[0].src == legs[-1].dst) == (name == "cycle")


@pytest.mark.parametrize("name", ["scatter_gather", "gather_scatter", "stack", "scam"])
def test_nobody_passes_on_money_that_has_not_come(background, name):
    for legs in map(LIBRARY[name], scenes(background)):
        held, receivers = Counter(), {leg.dst for leg in legs}
        for leg in in_order(legs):
            held[leg.src] -= leg.amount
            held[leg.dst] += leg.amount
            assert leg.src not in receivers or held[leg.src] > -1e-6


def test_structuring_stays_just_under_the_threshold(background):
    for legs in map(LIBRARY["structuring"], scenes(background)):
        assert all(6900 <= leg.amount < 10_000 for leg in legs[:-1])


@pytest.mark.parametrize("name", EVASIONS)
def test_an_evasion_changes_a_scheme_and_keeps_its_route(background, name):
    changed = 0
    for scene in scenes(background):
        legs = LIBRARY["chain"](scene)
        hidden = in_order(EVASIONS[name](scene, legs))
        route = dict.fromkeys(leg[:2] for leg in hidden if not leg.is_cover)
        assert [*route] == [leg[:2] for leg in legs]
        changed += hidden != legs
    assert changed > 30


def test_schemes_are_of_every_kind_and_lie_within_the_history(history):
    planted = planted_in(history)
    assert {each.typology for each in planted.schemes} == {*LIBRARY} - {"device_ring"}
    assert {each.evasion for each in planted.schemes} == {*EVASIONS, "none"}
    ts_us = planted.transactions["ts_us"]
    assert history["ts_us"].min() <= ts_us.min() < ts_us.max() <= history["ts_us"].max()
    is_cover = np.concatenate([each.is_cover for each in planted.schemes])
    assert planted.transactions["label"].tolist() == np.where(is_cover, -1, 1).tolist()
    assert 0.5 < np.isin(planted.transactions["src_key"], history["src_key"]).mean() < 0.9


def test_planted_payments_know_their_accounts_roles(history):
    kinds = {*planted_in(history).kinds.values()}
    roles = {name: {each[1:] for each in kinds if each.typology == name} for name in LIBRARY}
    assert roles["stolen_card"] == {("victim", "counterparty")}
    assert roles["takeover"] == {("victim", "mule")}
    assert roles["cycle"] == {("source", "mule"), ("mule", "mule"), ("mule", "source")}
    assert roles["fan_in"] == {("source", "collector"), ("collector", "mule")}
    assert {("victim", "mule"), ("mule", "counterparty")} < roles["scam"]


def test_a_seed_gives_the_same_schemes(history):
    first, again, other = (planted_in(history, 200, seed).transactions for seed in (1, 1, 2))
    assert first.records() == again.records() != other.records()


@pytest.mark.parametrize("tick_us", [MINUTE_US, HOUR_US, DAY_US])
def test_planted_times_are_as_coarse_as_the_streams(history, tick_us):
    coarse = history.with_columns(ts_us=history["ts_us"] // tick_us * tick_us)
    assert not (planted_in(coarse).transactions["ts_us"] % tick_us).any()


def test_a_wrong_clock_draws_no_scheme_away_from_the_traffic(history):
    ts_us = history["ts_us"].copy()
    ts_us[0] -= 3650 * DAY_US
    planted = drawn_from(history.with_columns(ts_us=ts_us))
    assert planted["ts_us"].min() >= history["ts_us"].min()


@pytest.mark.parametrize("decimals", [0, 2, 6])
def test_planted_amounts_are_as_fine_as_the_streams(history, decimals):
    amounts = ((history["amount"] * 100).round() / 10**decimals).round(decimals)
    planted = drawn_from(history.with_columns(amount=amounts))["amount"]
    assert (planted.round(decimals) == planted).all()
    assert (planted.round(decimals - 1) != planted).mean() > 0.3


def drawn_from(history):
    planter = Planter(history, registry.built_in(), DAY_US, 10_000)
    return planter.draw(np.random.default_rng(0), schemes=50).transactions


def test_a_stream_without_amounts_gets_schemes_without(history):
    blank = history.with_columns(amount=np.full(len(history), np.nan))
    assert np.isnan(planted_in(blank).transactions["amount"]).all()


@settings(max_examples=40)
@given(
    st.lists(
        st.builds(
            Row,
            st.just("t"),
            st.sampled_from("AB"),
            st.sampled_from("AB"),
            st.sampled_from([0, 1, 10**15]),
            st.sampled_from([np.nan, -5.0, 0.0, 1e-300, 1e29]),
            st.just(-1),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_history_takes_schemes(rows):
    planted = planted_in(transactions_of(rows), 300).transactions
    assert len(planted) >= 300
    assert not (planted["amount"] <= 0).any()
    assert not np.isinf(planted["amount"]).any()


def test_merging_puts_each_payment_in_its_window_or_after_a_gap_in_the_next(village, history):
    windows, planted = village[0][::2] + village[0][-1:], planted_in(history).transactions
    joined = [*merged(windows, planted, DAY_US)]
    assert sum(len(each.transactions) for each in joined) == len(planted) + sum(
        len(each.transactions) for each in windows
    )
    for each in joined:
        assert {*(each.index - each.transactions["ts_us"] // DAY_US)} <= {0, 1}


def test_an_installed_typology_joins_the_library_and_a_broken_one_is_named(monkeypatch):
    def installed(value):
        found = [EntryPoint("mine", value, registry.GROUP)]
        monkeypatch.setattr(registry, "entry_points", lambda group: found)
        return registry.typologies.__wrapped__()

    assert installed(f"{LIBRARY['chain'].__module__}:chain") == LIBRARY | {"mine": LIBRARY["chain"]}
    with pytest.raises(EddywatchError, match="Cannot load the typology 'mine' from nowhere:mine"):
        installed("nowhere:mine")


@pytest.mark.parametrize(
    ("typology", "message"),
    [
        (lambda scene: [], "gave no payments"),
        (lambda scene: [Leg(*scene.accounts(2), 5, 0, is_cover=True)], "gave .* only cover"),
        (lambda scene: 1 / 0, "failed: ZeroDivisionError"),
        (lambda scene: None, "failed: TypeError"),
        (lambda scene: [(*scene.accounts(2), 5, 0)], "failed: AttributeError"),
        (lambda scene: [Leg("A", "B", 5, 0)], r"gave Leg\(src='A'.* Expected accounts"),
        (lambda scene: [Leg(*scene.accounts(2), np.nan, 0)], "gave .*amount=nan"),
        (lambda scene: [Leg(*scene.accounts(2), 5, np.inf)], "gave .*at=inf"),
    ],
)
def test_a_faulty_typology_is_named(history, typology, message):
    with pytest.raises(EddywatchError, match=f"The typology mine {message}"):
        planted_in(history, typologies={"mine": typology})
