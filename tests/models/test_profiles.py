"""What the models and the reasons make of attributes, entities and failures."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from eddywatch.consumers.engine.fields import check_has_fields
from eddywatch.models.arrival.detector import LEAST_EVIDENCE
from eddywatch.models.ensemble.ensemble import new_detector
from eddywatch.models.explain.evidence import legs_at
from eddywatch.models.explain.history import Appearance, Subject
from eddywatch.models.explain.profile_facts import PROFILE_CONTEXT, PROFILE_FACTS
from eddywatch.models.model import Model
from eddywatch.models.training.descent import Descent
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import ALL_FEATURES
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window
from tests.stream.store.test_profiles import paid
from tests.streams import FIRST, arrive
from tests.trained import alerts_of, engine_for, run

SHARED = new_detector("shared_entity", ALL_FEATURES, {})
OWNERS = [f"owner {each}" for each in range(500)]


def batch_of(transactions):
    return arrive(GraphStore(DAY_US), transactions)


def after_owners(accounts, devices, usual=OWNERS):
    """These pay with these devices, once 500 others have paid with the usual ones."""
    return batch_of(paid([*OWNERS, *accounts], entities={"device": [*usual, *devices]}))


def told(transactions):
    """All that can be said of the last."""
    batch = batch_of(transactions)
    (leg,) = legs_at(batch.log, [at := len(batch) - 1])
    profiles = {column: each[at] for column, each in batch.profiles.items()}
    latest = Appearance(at, 0), Appearance(at, 1)
    subject = Subject(leg, batch.features[at], batch.log, batch.horizon_us, latest, profiles)
    return [
        reason.text for fact in (*PROFILE_FACTS, *PROFILE_CONTEXT) if (reason := fact.tell(subject))
    ]


def test_accounts_that_come_to_one_device_are_a_pattern_from_the_third():
    batch = after_owners("ABCA", "DDDD")
    evidence = SHARED.score(batch, {})
    assert not evidence[:-2].any()
    assert (evidence[-2:] > LEAST_EVIDENCE).all()
    legs = legs_at(batch.log, SHARED.supporting_legs(batch)[-1])
    reason = SHARED.reason(legs[0], evidence[-1], legs)
    assert reason.text.startswith("A, B and C all paid with device D within 2 minutes")
    assert [leg.id for leg in reason.evidence] == ["t503", "t502", "t501"]


def test_sharing_says_nothing_in_a_field_where_it_is_usual():
    by_fives = [str(each // 5) for each in range(len(OWNERS))]
    assert SHARED.score(after_owners("ABCD", "HHHH", by_fives), {})[-4:].max() == 0


def test_an_address_that_a_crowd_shares_is_no_pattern():
    crowd = [f"a{each}" for each in range(1000)]
    assert not SHARED.score(after_owners(crowd, "H" * 1000), {})[-960:].any()


def test_a_new_value_is_told_with_the_habit_that_it_breaks():
    countries = ["DE"] * 212 + ["NG", "NG"]
    assert told(paid("A" * 213, attributes={"country": countries[:-1]})) == [
        "A's first payment with country NG; the last 212 had DE"
    ]
    assert told(paid("A" * 214, attributes={"country": countries})) == [
        "A's first payment with country NG was 1 minute before this; until then it had DE"
    ]


@pytest.mark.parametrize("devices", ["D", "DDDDD", "DEFGH"])
def test_nothing_is_told_without_a_habit_or_a_break_in_it(devices):
    assert told(paid("A" * len(devices), entities={"device": [*devices]})) == []


def test_a_far_number_and_failed_attempts_are_told_with_their_figures():
    balances = ["900.50"] * 20 + ["1.25"]
    assert told(paid("A" * 21, attributes={"balance": balances})) == [
        "Its balance of 1.25 is far below what A usually has; the last was 900.50"
    ]
    assert told(paid("ABCD", failed=[True, True, False, True])) == [
        "3 of the last 4 attempts to pay shop failed, within 3 minutes"
    ]


@pytest.fixture(scope="module")
def days():
    """Nothing but the channel tells fraud from the rest."""
    random, windows = np.random.default_rng(0), []
    for index in range(FIRST, FIRST + 20):
        ids, is_fraud = [f"{index}.{each}" for each in range(150)], random.random(150) < 0.1
        src, dst = ([*map(str, random.integers(60, size=150))] for _ in range(2))
        channels = np.where(is_fraud, "phone", random.choice(["web", "app", "till"], 150)).tolist()
        ts_us = index * DAY_US + np.sort(random.integers(DAY_US, size=150))
        fields = {"attributes": {"channel": channels}, "entities": {"device": src}}
        made = Transactions.of(ids, src, dst, ts_us, 10.0, is_fraud.astype(np.int8), **fields)
        windows.append(Window(index, made))
    return windows


@pytest.fixture(scope="module")
def taught(days):
    recipe = Recipe(
        DAY_US, DAY_US, ("arrival", "dyngcn", "trees", "patterns"), descent=Descent(epochs=20)
    )
    model = train(lambda: days[:16], recipe, Plan.of(lambda: days[:16], use_labels=True))
    return Model(model.data)


def test_each_model_that_labels_teach_reads_the_fields(days, taught):
    results = run(engine_for(taught, alert_threshold=0.5), days)[16:]
    labels = np.concatenate([each.transactions["label"] for each in results])
    for name in "arrival", "dyngcn", "trees":
        scores = np.concatenate([each.detectors[name] for each in results])
        assert average_precision_score(labels, scores) > 0.9, name
    alerts = alerts_of(results)
    assert {each["transaction"]["attributes"]["channel"] for each in alerts} == {"phone"}
    assert any("channel phone" in each["reasons"][0]["text"] for each in alerts)


def test_a_model_records_its_fields_and_names_those_that_are_absent(taught):
    assert (
        taught.fields
        == taught.only(["arrival", "patterns"]).fields
        == ("attribute.channel", "entity.device")
    )
    assert "shared_entity" in taught.detectors
    check_has_fields(taught, [*taught.fields, "attribute.country"])
    with pytest.raises(EddywatchError, match=r"lack: --entities device\. Map"):
        engine_for(taught).score(paid("A", attributes={"channel": ["web"]}))


def test_a_model_without_entities_has_no_such_pattern(plain_model):
    assert plain_model.fields == ()
    assert "shared_entity" not in plain_model.detectors


def test_a_measure_is_never_told_as_a_category_nor_a_code_as_a_number():
    balances = [f"{800 + each}.25" for each in range(30)] + ["2000"]
    assert told(paid("A" * 31, attributes={"balance": balances})) == [
        "Its balance of 2000 is far above what A usually has; the last was 829.25"
    ]
    assert told(paid("A" * 31, attributes={"mcc": ["742"] * 30 + ["9399"]})) == [
        "A's first payment with mcc 9399; the last 30 had 742"
    ]
