"""The profiles of attributes, entities and failures, through the store."""

import numpy as np
import pytest

from eddywatch.stream.labels import LabelBatch, Labels
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store import store as graph_store
from eddywatch.stream.store.profiles.entities import CROWD
from eddywatch.stream.store.profiles.features import as_records
from eddywatch.stream.store.profiles.habits import SLOTS
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, MINUTE_US
from eddywatch.stream.transactions import Transactions
from tests.streams import FIRST, arrive

START_US = FIRST * DAY_US


def paid(src, dst=None, minutes=None, amount=10.0, **fields):
    minutes = np.arange(len(src)) if minutes is None else np.array(minutes)
    ids, ts_us = [f"t{each}" for each in minutes], START_US + minutes * MINUTE_US
    return Transactions.of(ids, [*src], [*(dst or ["shop"] * len(src))], ts_us, amount, **fields)


def features(transactions, store=None):
    ((column, values),) = arrive(store or GraphStore(DAY_US), transactions).profiles.items()
    return as_records(column, values)


def devices(src, names, **options):
    return features(paid(src, entities={"device": [*names]}, **options))


def random_stream(seed, count=400):
    random = np.random.default_rng(seed)

    def texts(values):
        return [str(each) if random.random() < 0.9 else None for each in values]

    src, dst = ([*map(str, random.integers(15, size=count))] for _ in range(2))
    minutes = np.arange(count) * 500 + random.integers(-2000, 2000, count)
    return paid(
        src,
        dst,
        np.arange(count),
        random.lognormal(3, 1, count),
        failed=random.random(count) < 0.2,
        attributes={
            "country": texts(random.zipf(2, count)),
            "balance": texts(random.normal(0, 900, count).round(2)),
        },
        entities={"device": texts(random.zipf(1.3, count))},
    ).with_columns(ts_us=START_US + minutes * MINUTE_US)


def test_a_value_is_judged_against_the_account_and_the_stream():
    own = features(paid("AAABA", attributes={"country": ["DE", "DE", "DE", "NG", "NG"]}))
    assert own["is_new"].tolist() == [0, 0, 0, 0, 1]  # B has no habit to break
    assert own["streak"].tolist() == [0, 1, 2, 0, 3]
    assert own["uses"] == pytest.approx([0, 1, 2, 0, 0], abs=1e-3)
    assert own["stream_share"] == pytest.approx([0, 1 / 2, 2 / 3, 0, 1 / 5], abs=1e-3)
    assert len({*own["code"]}) == 2


def test_the_amount_is_judged_against_the_value():
    kinds, amounts = ["cafe", "cars"] * 30 + ["cafe", "cars"], [4.0, 9000.0] * 30 + [9000.0] * 2
    own = features(paid("A" * 62, amount=amounts, attributes={"category": kinds}))
    assert own["amount_for_value"][-2] > 10
    assert abs(own["amount_for_value"][-1]) < 0.1


def test_a_balance_is_a_number_and_a_code_is_a_category():
    balances = [f"{1100 + each}.50" for each in range(20)] + ["-3.25"]
    own = features(paid("A" * 21, attributes={"balance": balances}))
    assert own["number"][[0, -1]].tolist() == [1100.5, -3.25]
    assert own["is_new"].tolist() == [0] * 20 + [1]
    assert own["number_for_account"][-1] < -10
    codes = features(paid("AAA", attributes={"mcc": ["5411", "5412", "5411"]}))
    assert codes["is_new"].tolist() == [0, 1, 0]


def test_a_missing_value_is_unknown_and_changes_nothing():
    own = devices("AAAA", ["D", None, "", "D"])
    assert np.isnan(own[1:3].copy().view(np.float32)).all()
    assert (own["streak"][-1], own["is_new"][-1]) == (1, 0)


def test_a_stream_of_new_values_does_not_push_out_the_usual_one():
    names = ["home"] * 5 + [f"cafe {each}" for each in range(4 * SLOTS)] + ["home"]
    own = devices("A" * len(names), names)
    assert (own["is_new"][-1], own["variety"][-1]) == (0, SLOTS)
    assert own["novelty"][-1] > 0.7


def test_an_entity_counts_its_accounts_and_leads_back_to_their_first_payments():
    own = devices("ABABC", "DDDDD", dst="XXXXA")
    assert own["accounts"].tolist() == own["new_accounts"].tolist() == [1, 2, 2, 2, 3]
    assert own["companions"][-1, :2].tolist() == [3, 4]
    assert own["receiver_uses"][-1] == pytest.approx(2, abs=1e-3)


def test_a_family_that_has_long_shared_a_tablet_has_no_new_accounts():
    own = devices("ABC" * 30, "T" * 90, minutes=np.arange(90) * 480)
    assert (own["accounts"][-1], own["new_accounts"][-1]) == (3, 0)


def test_an_account_with_more_devices_than_it_remembers_counts_once_on_each():
    names = [f"D{each}" for each in range(2 * SLOTS)] * 5
    assert devices("A" * len(names), names)["accounts"].max() == 1


def test_an_address_that_thousands_share_links_nobody():
    own = devices([f"a{each}" for each in range(3000)], "H" * 3000)
    assert own["accounts"][-1] > 2500
    assert np.isnan(own["new_accounts_share"][CROWD + 1 :]).all()


def test_failures_are_counted_for_both_parties():
    own = features(paid("ABCC", failed=[True, True, True, False]))
    assert own["is_retry"].tolist() == [0, 0, 0, 1]
    assert own["receiver_failures_1h"][-1] == pytest.approx(3, abs=0.1)
    assert own["sender_failure_share_30d"][-1] == pytest.approx(0.5, abs=0.01)


def test_known_fraud_marks_an_entity_long_after_and_can_be_withdrawn(monkeypatch):
    monkeypatch.setattr(graph_store, "BLOCK", 2)
    store, first = GraphStore(DAY_US), paid("AB", entities={"device": ["D", "E"]})
    arrive(store, first)

    def known_after(day, fraud):
        ends, known_us = np.stack([first["src_key"], first["dst_key"]]), START_US + day * DAY_US
        label = Labels(first["id_key"][:1], ends[:, :1], np.array([fraud]), np.array([known_us]))
        store.labels.add(LabelBatch.of(label))
        later = paid("XY", None, (day + 1) * 1440 + np.arange(2), entities={"device": ["D", "E"]})
        return features(later, store)["known_fraud"].tolist()

    assert known_after(60, fraud=True) == [pytest.approx(1, abs=0.01), 0]
    assert known_after(70, fraud=False) == [0, 0]


@pytest.mark.parametrize("capacity", [8, 10_000])
def test_neither_batches_nor_restarts_change_a_feature(capacity, monkeypatch):
    monkeypatch.setattr(graph_store, "BLOCK", 16)
    stream = random_stream(capacity)
    whole, parts = arrive(GraphStore(DAY_US, capacity=capacity), stream).profiles, []
    store = GraphStore(DAY_US, capacity=capacity)
    for rows in np.split(np.arange(len(stream)), [1, 2, 9, 100, 101, 250]):
        parts.append(arrive(store, stream.take(rows)).profiles)
        saved, store = unpack(pack(store.begin_state()())), GraphStore(DAY_US, capacity=capacity)
        store.restore(saved)
    assert len(whole) == 4
    for column, values in whole.items():
        assert not np.isinf(values).any()
        np.testing.assert_equal(np.concatenate([each[column] for each in parts]), values)


def test_distinct_values_stay_within_the_capacity():
    store, names = GraphStore(DAY_US, capacity=100), [*map(str, range(10_000))]
    arrive(store, paid(names, entities={"session": names}))
    saved = store.begin_state()()["profiles"]["fields"]["entity.session"]
    assert len(saved["values"]["rows"]) == len(saved["accounts"]["rows"]) == 101
    assert store.shortfall_us["profiles"] > 0


def test_a_field_can_begin_and_end_while_the_stream_runs(monkeypatch):
    monkeypatch.setattr(graph_store, "BLOCK", 2)
    monkeypatch.setattr(graph_store, "_CLOCK_EDGES", 2)
    store = GraphStore(DAY_US)
    arrive(store, paid("A"))
    arrive(store, paid("A", minutes=[1], entities={"device": ["D"]}))
    uses = as_records("entity.device", store.cut(FIRST).batch.profiles["entity.device"])["uses"]
    np.testing.assert_equal(uses, [np.nan, 0])
    arrive(store, paid("AA", minutes=[300_000, 300_001]))
    assert store.begin_state()()["profiles"]["fields"] == {}
