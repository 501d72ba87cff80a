import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.features import EDGE_FEATURES, accounts
from eddywatch.stream.features.pauses import PAUSE_UNITS
from eddywatch.stream.graph import live
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.labels import LabelBatch, Labels
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import keys_of
from tests.stream.reference import MEMORY, Reference
from tests.streams import (
    CPU,
    FIRST,
    Graph,
    Row,
    arrive,
    day,
    named,
    random_days,
    snapshots,
    streams,
    transactions_of,
    window_of,
)


def feature(snapshot, account, name):
    return pytest.approx(
        float(snapshot.feature(name)[named(snapshot, [account])[account]].expm1()), abs=1e-4
    )


def label(id, src, dst, fraud, known_day):
    ends = keys_of([src, dst])[:, None]
    known_us = np.array([int((FIRST + known_day) * DAY_US)])
    return LabelBatch.of(Labels(keys_of([id]), ends, np.array([fraud]), known_us))


def assert_matches(reference, snapshot):
    nodes = named(snapshot, reference.accounts)
    assert len(nodes) == len(snapshot.keys)
    expected = reference.features(snapshot.index)[[*map(reference.accounts.index, nodes)]]
    np.testing.assert_allclose(snapshot.features[list(nodes.values())], expected, atol=1e-4)
    expected = reference.edge_features(snapshot.index, snapshot.batch)
    np.testing.assert_allclose(snapshot.edge_features, expected, atol=1e-4)


def graph_for(labelled):
    graph = Graph(CPU, MEMORY)
    graph.store.wait_for_labels(0 if labelled else None)
    return graph


@settings(max_examples=20)
@given(streams, st.booleans())
def test_features_kept_up_incrementally_equal_those_worked_out_from_scratch(days, labelled):
    reference, graph = Reference(days, labelled), graph_for(labelled)
    for index, rows in days.items():
        assert_matches(reference, graph.advance(window_of(index, rows)))


@settings(max_examples=15)
@given(streams, st.booleans(), st.randoms(use_true_random=False))
def test_so_they_do_when_the_next_window_begins_to_arrive_before_this_one_is_cut(
    days, labelled, random
):
    reference, graph, early = Reference(days, labelled), graph_for(labelled), 0
    for index, rows in days.items():
        following = days.get(index + 1, [])
        rest, early = rows[early:], random.randint(0, len(following))
        arrive(graph.store, transactions_of([*rest, *following[:early]]))
        assert_matches(reference, graph.live.advance(graph.store.cut(index)))


@settings(max_examples=15)
@given(streams, st.integers(0, 2**32))
def test_so_they_do_when_a_windows_transactions_arrive_in_any_order(days, seed):
    reference, graph, random = Reference(days), graph_for(False), np.random.default_rng(seed)
    for index, rows in days.items():
        arrive(graph.store, transactions_of(rows).take(random.permutation(len(rows))))
        assert_matches(reference, graph.live.advance(graph.store.cut(index)))


@pytest.mark.parametrize("seed", range(3))
def test_windows_whose_arrivals_interleave_give_finite_features(seed):
    days, graph = random_days(seed, [1, 1], [40, 40], accounts=6), Graph()
    paid = transactions_of([row for rows in days.values() for row in rows])
    arrive(graph.store, paid.take(np.random.default_rng(seed).permutation(len(paid))))
    for index in days:
        snapshot = graph.live.advance(graph.store.cut(index))
        assert snapshot.edge_features.isfinite().all()
        assert snapshot.edge_feature("reverse_before").min() >= 0


def test_an_edge_lives_exactly_ten_windows():
    seen = snapshots([day(0, "A>B"), *(day(number, "C>D") for number in range(1, 12))])
    assert [bool(named(each, "A")) for each in seen] == [True] * 10 + [False] * 2
    assert [len(each.edges) for each in seen] == [*range(1, 11), 10, 10]


@pytest.mark.parametrize(("gap", "edges"), [(9, 2), (10, 1), (1_000_000, 1)])
def test_edges_age_over_a_gap(gap, edges):
    assert len(snapshots([day(0, "A>B"), day(gap, "C>D")])[-1].edges) == edges


def test_a_long_gap_draws_no_more_frames_than_a_short_one(monkeypatch):
    drawn, draw = [], LiveGraph._draw
    monkeypatch.setattr(
        LiveGraph, "_draw", lambda *given, **options: drawn.append(1) or draw(*given, **options)
    )
    snapshots([day(0, "A>B"), day(1_000_000, "A>B")])
    assert len(drawn) == 11


def counts(windows, memory=None):
    return [(len(cut), cut.duplicates) for cut in map(GraphStore(DAY_US, memory).push, windows)]


@pytest.mark.parametrize(("memory", "windows"), [(None, 100), (GraphMemory(accounts=400), 400)])
def test_a_payment_is_a_duplicate_for_as_long_as_accounts_are_remembered(
    monkeypatch, memory, windows
):
    """The store forgets only as other transactions come, so one comes each day."""
    monkeypatch.setattr("eddywatch.stream.store.store.BLOCK", 1)
    monkeypatch.setattr("eddywatch.stream.store.store._CLOCK_EDGES", 1)
    row, again = Row("t", "A", "B", FIRST * DAY_US, 5.0), (9, 10, windows, windows * 9 // 8 + 2)
    days = [window_of(FIRST, [row, row])]
    days += [
        window_of(FIRST + number, [row]) if number in again else day(number, "C>D")
        for number in range(1, again[-1] + 1)
    ]
    seen = counts(days, memory)
    assert [seen[number] for number in (0, *again)] == [(1, 1), (0, 1), (0, 1), (0, 1), (1, 0)]


def test_a_payment_sent_again_with_another_time_or_amount_is_still_a_duplicate():
    row = Row("t", "A", "B", FIRST * DAY_US, 5.0)
    settled = row._replace(ts_us=(FIRST + 30) * DAY_US, amount=4.5)
    assert counts([window_of(FIRST, [row]), window_of(FIRST + 30, [settled])]) == [(1, 0), (0, 1)]


def test_payments_between_other_accounts_may_share_an_id():
    first, second = ([Row("1", *ends, 0) for ends in pairs] for pairs in (["AB", "BA"], ["AC"]))
    assert counts([window_of(FIRST, first), window_of(FIRST + 1, second)]) == [(2, 0), (1, 0)]


def test_a_label_is_for_one_of_the_payments_that_share_an_id():
    graph = Graph()
    graph.store.labels.add(label("1", "A", "B", True, 0.5))
    graph.store.labels.add(label("1", "C", "D", False, 0.6))
    graph.advance(day(0, "A>B", "C>D"))
    assert feature(graph.advance(day(1, "A>B")), "B", "fraud_received_ever") == 1


def last_pauses(*times_us):
    """In windows, at a payment from A to B in each window, at these times."""
    rows = [Row(str(n), "A", "B", ts_us) for n, ts_us in enumerate(times_us)]
    first = times_us[0] // DAY_US
    last = snapshots(window_of(first + n, [row]) for n, row in enumerate(rows))[-1]
    columns = [EDGE_FEATURES.index(f"{each}_pause") for each in ("sender", "receiver", "pair")]
    return pytest.approx((last.edge_features[0, columns].expm1() / PAUSE_UNITS).tolist(), rel=1e-4)


def test_a_late_record_does_not_rewind_an_accounts_last_time():
    assert last_pauses(5 * DAY_US, 1 * DAY_US, 7 * DAY_US) == [2] * 3


def test_a_clock_that_ran_ahead_does_not_stay_an_accounts_last_time():
    assert last_pauses(5 * DAY_US, 900 * DAY_US, 7 * DAY_US, 8 * DAY_US) == [1] * 3


def test_time_zero_is_a_time_like_any_other():
    assert last_pauses(0, DAY_US) == [1] * 3


def test_the_order_of_a_windows_records_does_not_matter():
    days = random_days(1, [1] * 5, [30] * 5)
    days = {
        index: [row._replace(ts_us=index * DAY_US) for row in rows] for index, rows in days.items()
    }
    days[FIRST + 5].append(days[FIRST + 5][0]._replace(amount=1.0))  # the same id, other content
    forwards, backwards = (
        snapshots(window_of(index, rows[::step]) for index, rows in days.items())[-1]
        for step in (1, -1)
    )
    assert forwards.transactions.records() == backwards.transactions.records()
    assert torch.equal(forwards.edges.payment_keys, backwards.edges.payment_keys)
    assert torch.equal(forwards.frames.gather(), backwards.frames.gather())
    assert torch.equal(forwards.edge_features, backwards.edge_features)


def test_stragglers_join_the_last_window_and_age_nothing():
    late = [window_of(FIRST + 50, [Row(f"s{n}", "C", "A", 0)], stragglers=True) for n in range(15)]
    first, *_, last = snapshots([day(0, "A>B"), *late])
    assert (last.index, last.elapsed, len(last.edges), len(last.transactions)) == (FIRST, 0, 16, 1)
    assert feature(last, "A", "received_now") == 15
    assert not last.frames.gather()[:-1].any()
    assert feature(first, "A", "received_now") == 0


def test_endless_stragglers_cannot_fill_memory(monkeypatch):
    monkeypatch.setattr(live, "STRAGGLER_LIMIT", 5)
    late = [window_of(FIRST, [Row(f"s{n}", "C", "A", 0)], stragglers=True) for n in range(20)]
    assert len(snapshots([day(0, "A>B"), *late])[-1].edges) == 6


def test_a_label_counts_from_the_window_after_it_is_known_and_a_second_replaces_it():
    graph = Graph()
    graph.store.labels.add(label("0.0", "A", "B", True, 2.5))
    graph.store.labels.add(label("0.0", "A", "B", True, 3.5))
    graph.store.labels.add(label("0.0", "A", "B", False, 5))
    seen = [graph.advance(day(number, "A>B")) for number in range(8)]
    known = [feature(each, "B", "fraud_received_ever") for each in seen]
    assert known == [0, 0, 0, 1, 0.98, 0.98**2, 0, 0]


def test_known_fraud_is_remembered_after_other_accounts_are_forgotten():
    graph = Graph(CPU, MEMORY)
    graph.advance(day(0, "A>B", "C>D"))
    graph.store.labels.add(label("0.0", "A", "B", True, 0.5))
    later = graph.advance(day(40, "A>B", "C>D"))
    assert (feature(later, "A", "age"), feature(later, "C", "age")) == (40, 0)


def test_state_levels_off_with_ever_new_accounts(monkeypatch):
    monkeypatch.setattr("eddywatch.stream.store.store.BLOCK", 256)
    monkeypatch.setattr("eddywatch.stream.store.store._CLOCK_EDGES", 256)
    graph, sizes = Graph(CPU, MEMORY), []
    for number in range(150):
        graph.advance(day(number, *(f"a{number}.{n}>b{number}.{n}" for n in range(300))))
        if number % 50 == 49:
            sizes.append(len(pack(graph.state())))
    assert sizes[2] < 1.1 * sizes[0]


def test_a_restored_graph_goes_on_as_the_saved_one_does(device):
    windows = [window_of(*each) for each in random_days(2, [1, 3] * 8, [20] * 16).items()]
    graph, restored = Graph(CPU, MEMORY), Graph(device, MEMORY)
    graph.store.wait_for_labels(3 * DAY_US)
    restored.store.wait_for_labels(3 * DAY_US)
    for window in windows[:9]:
        graph.advance(window)
    state = graph.state()
    expected = [graph.advance(window) for window in windows[9:]]
    restored.restore(unpack(pack(state)))
    for window, want in zip(windows[9:], expected, strict=True):
        got = restored.advance(window)
        torch.testing.assert_close(got.frames.gather().cpu(), want.frames.gather())
        torch.testing.assert_close(got.edge_features.cpu(), want.edge_features)


def test_skipped_windows_leave_no_trace_ten_windows_later():
    windows = [window_of(*each) for each in random_days(3, [1, 1, 2] * 6, [20] * 18).items()]
    graph, expected = Graph(), snapshots(windows)[-1]
    for window in windows:
        cut = graph.store.push(window)
        got = (graph.live.skip if cut.index <= expected.index - 10 else graph.live.advance)(cut)
    assert torch.equal(got.frames.gather(), expected.frames.gather())
    assert torch.equal(got.edge_features, expected.edge_features)


def test_older_frames_have_no_columns_for_fraud_until_some_is_known():
    graph = Graph()
    graph.store.labels.add(label("0.0", "A", "B", True, 7.5))
    seen = [graph.advance(day(number, "A>B")) for number in range(10)]
    assert [each.shape[1] for each in seen[-1].frames.values] == [22] * 7 + [30] * 3
    newest = torch.stack([each.frames.newest for each in seen])
    assert torch.equal(seen[-1].frames.gather(), newest)


def test_features_do_not_depend_on_how_many_accounts_are_worked_out_at_once(monkeypatch):
    windows = [window_of(*each) for each in random_days(4, [1] * 3, [30] * 3, accounts=50).items()]
    expected = snapshots(windows)[-1].features
    monkeypatch.setitem(accounts._CHUNK_ACCOUNTS, "cpu", 7)
    assert torch.equal(snapshots(windows)[-1].features, expected)


def test_extreme_amounts_give_finite_features():
    sums = ["A>B 1e36", "A>B 1e36", "B>A -1e36", "A>C 0", "C>A 1e-300", "A>B"]
    last = snapshots([day(0, *sums), day(1, *sums)])[-1]
    assert last.frames.gather().isfinite().all()
    assert last.edge_features.isfinite().all()
