"""Labels that name only an id or only an account, through a store and a live graph."""

import numpy as np
import pytest

from eddywatch.stream import label_matching, payment_index
from eddywatch.stream.features import ACCOUNT_FEATURES
from eddywatch.stream.label_matching import PaymentIds, UnmatchedLabel, completed
from eddywatch.stream.labels import AccountLabel, IdLabel, LabelBatch, LabelQueue
from eddywatch.stream.payment_index import MOST_SHARING, PaymentIndex
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store import store as graph_store
from eddywatch.stream.store.features import as_rows
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, keys_of
from tests.stream.store.stories import Label, play, story
from tests.streams import FIRST, Graph, Row, day, window_of


def on_day(number):
    return int((FIRST + number) * DAY_US)


def graph_with(*labels):
    (graph := Graph()).store.labels.by_id = True
    graph.store.labels.add(LabelBatch.of(labels))
    return graph


def restarted(graph):
    (again := graph_with()).restore(unpack(pack(graph.state())))
    return again


def paying(number, *payments):
    """`paying(0, "t A B")`."""
    rows = [Row(*each.split(), on_day(number) + at) for at, each in enumerate(payments)]
    return window_of(FIRST + number, rows)


def marked(graph, number, accounts="ABCD"):
    """Those of the accounts that have known fraud on this day, on which both passes must agree."""
    snapshot = graph.advance(day(number, *(f"{each}>elsewhere" for each in accounts)))
    features = snapshot.batch.features[snapshot.transactions["dst"] == "elsewhere"]
    on_arrival = features["sender"]["fraud"][..., -1].sum(1) > 1e-3
    columns = [ACCOUNT_FEATURES.index(f"fraud_{role}_ever") for role in ("sent", "received")]
    sums = dict(zip(snapshot.keys.tolist(), snapshot.features[:, columns].sum(1), strict=True))
    assert [sums[key] > 1e-3 for key in keys_of(accounts).tolist()] == on_arrival.tolist()
    return "".join(np.array([*accounts])[on_arrival])


class ById(Label):
    def batch(self):
        return LabelBatch.of([IdLabel(self.row.id, self.fraud, self.known_us)])


@pytest.mark.parametrize("seed", range(5))
def test_an_id_alone_gives_the_features_of_a_whole_label_however_the_stream_is_cut(
    seed, monkeypatch
):
    monkeypatch.setattr(graph_store, "BLOCK", 16)
    whole = story(seed, labelled=0.3)
    by_id = [ById(*each) if isinstance(each, Label) else each for each in whole]

    def features(events, ends=()):
        store = GraphStore(DAY_US, labels=LabelQueue(DAY_US, by_id=True))
        batches, cuts = play(store, events, ends)
        assert sum(len(cut.changes) for cut in cuts) > 3
        return np.concatenate([as_rows(each.features) for each in batches])

    np.testing.assert_equal(features(by_id), features(whole))
    np.testing.assert_equal(features(by_id, range(len(by_id))), features(whole))


def test_a_chargeback_finds_its_payment_long_after_that_has_left_the_log(monkeypatch):
    monkeypatch.setattr(graph_store, "BLOCK", 16)
    monkeypatch.setattr(graph_store, "_CLOCK_EDGES", 16)
    graph = graph_with(IdLabel("old", True, on_day(90)), IdLabel("older", True, on_day(90)))
    graph.advance(paying(-60, "older C D"))
    for number in range(-50, 90, 5):
        others = (f"{number}.{each} x{number}.{each} y{each}" for each in range(16))
        graph.advance(paying(number, *others, *["old A B"] * (number == 0)))
    assert graph.store.log.edges["ts_us"][0] > on_day(60)
    assert marked(restarted(graph), 91) == "AB"


def test_a_label_that_comes_before_its_payment_counts_from_the_window_after_that():
    words = IdLabel("t", False, on_day(0)), IdLabel("t", True, on_day(0.5))
    graph = graph_with(*words[::-1])
    assert (marked(graph, 1), len(graph.store.matcher)) == ("", 2)
    graph = restarted(graph)
    graph.store.take_in(paying(3, "t A B"))
    assert marked(graph, 3) == ""
    assert (marked(graph, 4), len(graph.store.matcher)) == ("AB", 0)
    assert graph.store.matcher.pop_unmatched() == []


@pytest.mark.parametrize("fraud", [True, False])
@pytest.mark.parametrize("later", [0.5, 1.5])
def test_one_that_waits_for_its_payment_does_not_overrule_a_later_whole_label(fraud, later):
    graph = graph_with(IdLabel("t", not fraud, on_day(0)))
    whole = LabelBatch.of([IdLabel("t", fraud, on_day(later))])
    graph.store.labels.add(whole.with_columns(src=keys_of("A"), dst=keys_of("B")))
    for number in 1, 2, 3:
        graph.advance(paying(number, "t A B" if number == 3 else f"u{number} X Y"))
    assert (marked(graph, 4), graph.store.matcher.pop_unmatched()) == ("AB" * fraud, [])


def test_one_whose_payment_never_comes_gives_up_after_the_horizon():
    graph = graph_with(IdLabel("t", True, on_day(0), "here"))
    for number in range(1, 11):
        assert (marked(graph, number), graph.store.matcher.pop_unmatched()) == ("", [])
    marked(graph, 11)
    matcher = restarted(graph).store.matcher
    assert matcher.pop_unmatched() == [UnmatchedLabel("t", True, "here", "unknown_id")]
    assert (len(matcher), matcher.pop_unmatched()) == (0, [])


def test_when_too_many_wait_the_oldest_give_up(monkeypatch):
    monkeypatch.setattr(label_matching, "MOST_AHEAD", 2)
    marked(graph := graph_with(*(IdLabel(id, True, on_day(0)) for id in "tuv")), 1)
    assert [each.id for each in graph.store.matcher.pop_unmatched()] == ["t"]


@pytest.mark.parametrize("known", [-2, 0.5])
def test_an_id_that_two_payments_share_marks_nobody(known):
    graph = graph_with(IdLabel("t", True, on_day(known)))
    graph.advance(paying(0, "t A B", "t C D", "t A B"))
    assert marked(graph, 1) == ""
    assert [each.code for each in graph.store.matcher.pop_unmatched()] == ["ambiguous_id"]


def test_one_account_beside_the_id_tells_payments_apart_unless_too_many_share_it():
    index, common = PaymentIds(1000), [f"s{each}" for each in range(MOST_SHARING + 1)]
    index.add(Transactions.of([*"ttt"], [*"ACC"], [*"BDE"], 0), 0)
    index.add(Transactions.of(["u"] * len(common), common, common, 0), 0)
    labels = LabelBatch.of([IdLabel(id, True, 0) for id in "tttu"])
    found, is_ambiguous = completed(labels.with_columns(src=keys_of([*"ACX", "s0"])), index)
    assert is_ambiguous.tolist() == [False, True, False, True]
    assert found.labels().ends.T.tolist() == [keys_of("AB").tolist()]


def test_ids_are_kept_for_their_memory_and_within_the_capacity(monkeypatch):
    monkeypatch.setattr(payment_index, "_RUN_ROWS", 20)
    ids = [f"t{each}" for each in range(400)]

    def oldest_kept(capacity):
        index = PaymentIds(capacity)
        for now, start in enumerate(range(0, len(ids), 10)):
            index.add(Transactions.of(*[ids[start : start + 10]] * 3, now), now)
            index.expire(now, memory_us=16)
        found = index.find(keys_of(ids))
        assert (found.columns["dst_key"] == keys_of(ids)[found.asked]).all()
        assert found.asked.tolist() == [*range(found.asked[0], len(ids))]
        return found.asked[0], index.shortfall_us > 0

    assert oldest_kept(1000) == (230, False)
    assert oldest_kept(100) == (290, True)


def test_a_column_that_a_payment_was_added_without_is_zero():
    index = PaymentIndex(capacity=16)
    for key, names in enumerate(["a", "a", "ab", "b", "c"]):
        index.append(np.array([key]), dict.fromkeys(names, np.array([7])), 0)
        index.expire(0, memory_us=80)
        state, index = unpack(pack(index.state())), PaymentIndex(capacity=16)
        index.restore(state)
    found = {name: each.tolist() for name, each in index.find(np.arange(5)).columns.items()}
    assert found == {"a": [7, 7, 7, 0, 0], "b": [0, 0, 7, 7, 0], "c": [0, 0, 0, 0, 7]}


def test_a_store_that_expects_no_such_label_keeps_no_ids():
    (store := GraphStore(DAY_US)).push(day(0, "A>B"))
    assert store.matcher.payments.added == 0


def test_a_label_on_an_account_marks_it_alone_until_it_is_withdrawn():
    words = (True, 0), (True, 1), (False, 3)
    labels = [AccountLabel(name, fraud, on_day(when)) for name in "AB" for fraud, when in words]
    graph = graph_with(*labels, IdLabel("t", True, on_day(2)))
    assert marked(graph, 0) == ""
    assert not graph.advance(paying(1, "self A A", "t B C")).batch.features["pair_fraud"].any()
    assert marked(graph, 2) == "AB"
    assert marked(restarted(graph), 4) == "BC"
