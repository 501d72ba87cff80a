"""What the store knows of a transaction as it arrives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.edge import latest_of
from eddywatch.stream.store.features import ARRIVAL_FEATURES, as_rows
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, HOUR_US, SECOND_US
from tests.stream.store.reference import Reference
from tests.stream.store.stories import START_US, Close, Label, play, story, with_currencies
from tests.streams import FIRST, Row, arrive, transactions_of, window_of

MINUTE_US = 60 * SECOND_US
MEMORY = GraphMemory(accounts=9, pairs=5)

# The patterns' tests have the reference for trails.
OF_TRAILS = ("trail_", "ring_", "share_passed_on", "wait_s")
NAMES = tuple(name for name in ARRIVAL_FEATURES if not name.split(".")[1].startswith(OF_TRAILS))


def linked(edges):
    """As the reference gives them, with each link as the number of the edge that it leads to."""
    for number, edge in enumerate(edges, 1):
        links = {"previous_in_pair": edge["previous_in_pair"]}
        values = {"stranger": edge["stranger"]}
        for role, party in enumerate(["sender", "receiver"]):
            links |= {f"{name}.{party}": edge[name][role] for name in ("previous", "opposite")}
            values[f"age_s.{party}"] = pytest.approx(edge["age_s"][role], rel=1e-6)
        yield values | {name: number - link if link else None for name, link in links.items()}


def assert_matches_the_reference(events):
    batches, _ = play(store := GraphStore(DAY_US, MEMORY), events)
    reference = Reference(MEMORY.accounts, MEMORY.pairs).play(events)
    rows = np.concatenate([as_rows(each.features, NAMES) for each in batches])
    for name, column in zip(NAMES, rows.T, strict=True):
        expected = [each[name] for each in reference.features]
        np.testing.assert_allclose(column, expected, rtol=1e-4, atol=1e-3, err_msg=name)
    assert [*linked(store.log.edges)] == reference.edges


@pytest.mark.parametrize(
    "shares",
    [{}, {"labelled": 0.3}, {"late": 0.25, "labelled": 0.1}, {"late": 0.1, "ahead": 0.03}],
    ids=["in order", "labels", "late", "wrong clocks"],
)
@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([3, 8, 20]))
def test_features_and_links_equal_those_from_plain_lists(shares, seed, accounts):
    assert_matches_the_reference(story(seed, 100, accounts, **shares))


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([3, 8, 20]))
def test_so_they_do_with_two_currencies_and_failed_attempts(seed, accounts):
    assert_matches_the_reference(with_currencies(story(seed, 100, accounts, late=0.1), seed))


def last(store, rows, *names):
    values = as_rows(arrive(store, transactions_of(rows)).features, names)[-1].tolist()
    return pytest.approx(values if names[1:] else values[0], rel=1e-3, abs=1e-5)


def at(*times_us, src="A", dst="B"):
    return [
        Row(f"{n}.{ts_us}", src, dst, START_US + ts_us, 9.0) for n, ts_us in enumerate(times_us)
    ]


def test_sums_by_hand():
    names = "sender.sent_1h", "sender.paid_1d", "receiver.new_senders_1h", "sender.pause_s"
    expected = [1.25, 9 + 9 * 2 ** (-1 / 12), 0.25, 7200]
    assert last(GraphStore(DAY_US), at(0, 2 * HOUR_US), *names) == expected


@settings(max_examples=5)
@given(st.integers(0, 2**32))
def test_they_do_not_depend_on_the_window(seed):
    rows = [each for each in story(seed, 60) if type(each) is Row]
    rows = [row for row in rows if row.ts_us < START_US + 35 * DAY_US]
    batches = (arrive(GraphStore(each), transactions_of(rows)) for each in (MINUTE_US, DAY_US))
    np.testing.assert_array_equal(*(as_rows(each.features) for each in batches))


def test_extreme_amounts_give_no_infinite_feature():
    amounts = [1e300, 1e300, -1e300, 5e-324, 0.0, 1e300, 1.0]
    rows = [Row(str(n), *"ABCA"[n % 3 :][:2], n, amount) for n, amount in enumerate(amounts)]
    features = as_rows(arrive(GraphStore(DAY_US), transactions_of(rows)).features)
    assert not np.isinf(features).any()


def test_a_source_that_lags_does_not_wear_an_accounts_sums_away():
    """For two hours, a shop is paid through one source at once, and another an hour late."""
    store, paid = GraphStore(MINUTE_US), 0
    for minute in range(120):
        now_us = (60 + minute) * MINUTE_US
        times_us = now_us - HOUR_US, now_us - HOUR_US + 1, now_us
        paid = last(store, at(*times_us, src=f"customer{minute}"), "receiver.received_1d").expected
        store.cut((START_US + now_us) // MINUTE_US)
    assert 360 * 2 ** (-3 / 24) < paid <= 360


def test_a_late_self_transfer_does_not_rewind_the_accounts_last_time():
    rows = [*at(5 * HOUR_US), *at(HOUR_US, dst="A"), *at(6 * HOUR_US)]
    assert last(GraphStore(DAY_US), rows, "sender.pause_s") == 3600


def test_a_time_far_ahead_of_its_window_does_not_erase_its_accounts_or_their_pair():
    (store := GraphStore(DAY_US)).push(window_of(FIRST, at(0, 1, 2, 4000 * DAY_US)))
    assert last(store, at(DAY_US), "transaction.pair_count", "sender.age_s") == [4, 86_400]


@pytest.mark.parametrize("party", [SENDER, RECEIVER])
@pytest.mark.parametrize("role", [SENDER, RECEIVER])
def test_a_self_transfer_is_its_accounts_latest_edge_in_both_roles(party, role):
    rows = [*at(0), *at(1, src="B", dst="A"), *at(2, dst="A")]
    assert (
        latest_of(arrive(GraphStore(DAY_US), transactions_of(rows)).log.edges, 2, party, role) == 2
    )


@pytest.mark.parametrize("window_us", [MINUTE_US, HOUR_US, DAY_US])
@pytest.mark.parametrize(("is_fraud", "findings"), [(True, 1), (False, 0)])
def test_a_label_that_comes_weeks_later_replaces_the_first_whatever_the_window(
    window_us, is_fraud, findings
):
    (paid,), later_us = at(0), START_US + 30 * DAY_US
    events = [paid, Label(paid, True, START_US), Close(START_US // window_us + 1)]
    events += [Close(later_us // window_us - 1), Label(paid, is_fraud, later_us - 1)]
    play(store := GraphStore(window_us), events)
    pair, account = last(
        store, at(30 * DAY_US), "transaction.pair_fraud", "sender.fraud_sent_30d"
    ).expected
    assert (pair, account) == (findings, pytest.approx(findings / 2, abs=0.02))


def test_a_label_counts_from_the_first_window_that_begins_after_it_is_known():
    (paid,), store = at(0), GraphStore(DAY_US)
    play(store, [paid, Label(paid, True, START_US + DAY_US)])
    known = [
        last(store, at(ts_us), "transaction.pair_fraud") for ts_us in (2 * DAY_US - 1, 2 * DAY_US)
    ]
    assert known == [0, 1]


def test_after_a_silence_longer_than_the_horizon_times_are_believed_as_in_a_replay():
    before, after = at(0), at(*range(30 * DAY_US, 30 * DAY_US + 20 * HOUR_US, HOUR_US // 2))
    live, replayed = GraphStore(DAY_US), GraphStore(DAY_US)
    _, (_, cut) = play(live, [*before, Close(FIRST), *after, Close(FIRST + 30)])
    _, expected = map(replayed.push, [window_of(FIRST, before), window_of(FIRST + 30, after)])
    np.testing.assert_array_equal(as_rows(cut.batch.features), as_rows(expected.batch.features))
    assert as_rows(cut.batch.features, ("transaction.hour",))[-1] == 19.5
