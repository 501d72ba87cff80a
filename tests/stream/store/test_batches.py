"""For one order of events, the store gives the same however they are cut into batches."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store.features import as_rows
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.store.open_windows import waiting_in
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import record_of
from tests.stream.store.stories import START_US, Close, play, story, with_currencies
from tests.streams import FIRST, Row

stories = st.builds(
    story,
    st.integers(0, 2**32),
    accounts=st.sampled_from([4, 30]),
    late=st.sampled_from([0, 0.2]),
    ahead=st.sampled_from([0, 0.02]),
    labelled=st.just(0.15),
)
stories |= st.builds(with_currencies, stories, st.integers(0, 2**32))
capacities = st.sampled_from([3, 12, 1000])
places = st.integers(0, 170)


@pytest.fixture(scope="module", autouse=True)
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eddywatch.stream.store.store.BLOCK", 7)
        patch.setattr("eddywatch.stream.store.store._CLOCK_EDGES", 7)
        yield


def new_store(capacity=1000):
    return GraphStore(DAY_US, GraphMemory(6, 4, 3 * DAY_US), capacity)


def bits(records):
    """Of each field, and so without the padding between them."""
    if names := records.dtype.names:
        return {name: bits(records[name]) for name in names}
    return records.tobytes()


def rows_of(batches):
    return [
        (id, number, features.tobytes())
        for each in batches
        for id, number, features in zip(
            each.transactions["id"], each.numbers, as_rows(each.features), strict=True
        )
    ]


def told(cuts):
    """All that the window pass is told."""
    return [
        (
            (cut.index, cut.duplicates, cut.account_windows, cut.shortfall_us),
            [each.tolist() for each in vars(cut.changes).values()],
            rows_of([cut.batch]),
            (cut.log.first, bits(cut.log.edges)),
            [*map(record_of, cut.log.rows(range(cut.log.length)))],
        )
        for cut in cuts
    ]


def outcome(store, events, ends=()):
    batches, cuts = play(store, events, ends)
    return rows_of(batches), told(cuts)


@settings(max_examples=25)
@given(stories, capacities, st.sets(places) | st.just(range(200)))
def test_features_and_edges_do_not_depend_on_the_batches(events, capacity, ends):
    assert outcome(new_store(capacity), events, ends) == outcome(new_store(capacity), events)


@settings(max_examples=25)
@given(stories, capacities, places)
def test_a_store_that_is_saved_at_any_point_goes_on_as_it_would_have(events, capacity, saved_at):
    """The copy is finished only when the original has seen the rest."""
    store, restored = new_store(capacity), new_store(capacity)
    play(store, events[:saved_at])
    finish, labels = store.begin_state(), store.labels.state()
    expected = outcome(store, events[saved_at:])
    restored.restore(unpack(pack(finish())))
    restored.labels.restore(labels)
    assert outcome(restored, events[saved_at:]) == expected


@settings(max_examples=15)
@given(stories, capacities, places)
def test_cutting_the_stream_off_changes_nothing_earlier(events, capacity, end):
    whole, part = (outcome(new_store(capacity), each) for each in (events, events[:end]))
    for all_of_it, beginning in zip(whole, part, strict=True):
        assert all_of_it[: len(beginning)] == beginning


@settings(max_examples=15)
@given(stories, st.sets(places))
def test_each_payment_leaves_in_one_cut_in_time_order_with_its_features(events, ends):
    batches, cuts = play(new_store(), [*events, Close(FIRST + 5000)], ends)
    assert sorted(rows_of(cut.batch for cut in cuts)) == sorted(rows_of(batches))
    assert sum(len(cut) + cut.duplicates for cut in cuts) == sum(type(e) is Row for e in events)
    for cut in cuts:
        ts_us = cut.batch.transactions["ts_us"]
        assert (np.diff(ts_us) >= 0).all()
        assert (ts_us // DAY_US <= cut.index).all()


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.sets(places))
def test_duplicates_change_nothing(seed, ends):
    events, firsts = story(seed, accounts=30, labelled=0.15), {}
    for event in events:
        firsts.setdefault(event[:3] if type(event) is Row else id(event), event)
    assert len(firsts) < len(events)
    stores = [GraphStore(DAY_US, GraphMemory(1000, 4, 3 * DAY_US)) for _ in range(2)]
    assert outcome(stores[0], events, ends)[0] == outcome(stores[1], [*firsts.values()])[0]
    assert bits(stores[0].log.edges) == bits(stores[1].log.edges)


def on_days(*days):
    return [Row(str(day), "A", "B", int(START_US + day * DAY_US)) for day in days]


def ids(cut):
    return cut.batch.transactions["id"].tolist()


def test_a_payment_waits_for_its_own_window_or_if_that_has_closed_for_the_next():
    events = [*on_days(0.5, 2.5, 1.5), Close(FIRST), *on_days(0.7), Close(FIRST + 1)]
    _, cuts = play(store := new_store(), events)
    assert [*map(ids, cuts)] == [["0.5"], ["0.7", "1.5"]]
    assert waiting_in(store.begin_state()()["windows"])["id"].tolist() == ["2.5"]


def test_a_sweep_takes_stragglers_into_the_last_window_and_closes_none():
    play(store := new_store(), [Close(FIRST), *on_days(0.5, 2.5, 3.5)])
    swept = store.cut(FIRST, sweep=FIRST + 2)
    assert (swept.index, swept.moves_on, ids(swept)) == (FIRST, False, ["0.5", "2.5"])
    _, (following,) = play(store, [*on_days(1.5), Close(FIRST + 1)])
    assert (following.moves_on, ids(following)) == (True, ["1.5"])


def test_a_long_trickle_waits_in_few_parts():
    events = [Row(str(n), "A", "B", START_US + n) for n in range(300)]
    _, (cut,) = play(new_store(), [*events, Close(FIRST)], ends=range(300))
    assert (len(cut), len(cut.parts) <= 32) == (300, True)
