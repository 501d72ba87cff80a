"""The label queue, with windows of 10 µs."""

import numpy as np
import pytest

from eddywatch.stream import labels
from eddywatch.stream.labels import DIRECT, LabelBatch, LabelQueue, Labels, Verdict
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.transactions import NO_TIME, Transactions, Window

WINDOW_US = 10


def labels_at(*times_us):
    known_us = np.array(times_us, np.int64)
    ends = np.stack([known_us + 200, known_us + 300])
    return LabelBatch.of(Labels(known_us + 100, ends, known_us % 2 == 1, known_us))


def verdicts_at(*times_us):
    verdicts = [Verdict(f"alert-{each}", each % 2 == 1, each, f"line {each}") for each in times_us]
    return LabelBatch.of(Labels.none(), verdicts)


def queue_of(*arrivals):
    queue = LabelQueue(WINDOW_US)
    for source, batch in arrivals:
        queue.add(batch, source)
    return queue


def popped(queue, index):
    """When each label, and each verdict, that this window gets became known."""
    verdicts = [each.known_us for each in queue.pop_verdicts(index)]
    return queue.pop_matured(index).labels().known_us.tolist(), verdicts


@pytest.mark.parametrize(("known_us", "window"), [(19, 2), (20, 3), (21, 3), (0, 1), (-1, 0)])
def test_each_matures_once_in_the_first_window_that_begins_after_it_is_known(known_us, window):
    queue = queue_of(("a", labels_at(known_us) + verdicts_at(known_us)))
    assert popped(queue, window - 1) == ([], [])
    assert popped(queue, window) == ([known_us], [known_us])
    assert (len(queue), popped(queue, window + 1)) == (0, ([], []))


def test_labels_come_out_by_source_and_direct_ones_last_however_the_polls_interleaved():
    a, more_a, b = ("a", labels_at(10, 1)), ("a", labels_at(3)), ("b", labels_at(2, 19))
    direct = DIRECT, labels_at(9)
    for queue in queue_of(a, more_a, b, direct), queue_of(b, a, direct, more_a):
        assert queue.pop_matured(1).labels().known_us.tolist() == [1, 3, 2, 9]
        assert len(queue) == 2


def test_verdicts_come_out_earliest_first_and_then_by_source():
    tied = Verdict("tied", True, 3, "")
    queue = queue_of(("b", LabelBatch.of(Labels.none(), [tied])), ("a", verdicts_at(5, 3, 1)))
    ids = [each.alert_id for each in queue.pop_verdicts(1)]
    assert ids == ["alert-1", "alert-3", "tied", "alert-5"]


def test_a_flood_of_verdicts_is_spread_over_windows_and_holds_no_label_up(monkeypatch):
    monkeypatch.setattr(labels, "MOST_VERDICTS", 3)
    queue = queue_of(("a", verdicts_at(1, 2)), ("b", verdicts_at(3, 4, 5)), ("b", labels_at(6)))
    assert [popped(queue, index) for index in (1, 2)] == [([6], [1, 2, 3]), ([], [4, 5])]


def test_a_callers_own_verdicts_are_never_put_off(monkeypatch):
    monkeypatch.setattr(labels, "MOST_VERDICTS", 3)
    assert popped(queue_of((DIRECT, verdicts_at(1, 2, 3, 4, 5))), 1) == ([], [1, 2, 3, 4, 5])


def test_a_partition_is_full_at_its_share_of_early_labels_or_of_all(monkeypatch):
    monkeypatch.setattr(labels, "MOST_EARLY", 4)
    monkeypatch.setattr(labels, "MOST_WAITING", 8)
    early, many = labels_at(1, 10, 20), labels_at(1, 2, 3, 4)
    queue = queue_of(("a", early), ("b", many), (DIRECT, early + many))
    assert [queue.full_partitions(index, partitions=2) for index in (1, 2)] == [{*"ab"}, {"b"}]


def test_a_historys_fraud_matures_after_its_label_ts_or_the_delay_and_not_in_its_own_window():
    rows = Transactions.of(
        ["delayed", "stated", "backdated", "clean", "unknown"],
        *(["A"] * 5, ["B"] * 5),
        ts_us=21,
        label=[1, 1, 1, 0, -1],
        label_ts_us=[NO_TIME, 35, 5, NO_TIME, NO_TIME],
    )
    queue, names = LabelQueue(WINDOW_US), dict(zip(rows["id_key"], rows["id"], strict=True))
    queue.add_history(Window(2, rows), delay_us=20)
    matured = [
        [names[key] for key in queue.pop_matured(index).labels().ids] for index in range(2, 6)
    ]
    assert (matured, len(queue)) == ([[], ["backdated"], ["stated"], ["delayed"]], 0)


def test_a_trickle_keeps_its_order_in_few_chunks():
    batch = sum(map(labels_at, range(1, 200)), labels_at(0))
    assert batch.known_us.tolist() == list(range(200))
    assert batch.table["known_us"].num_chunks < 100


def test_a_restored_queue_goes_on_as_the_saved_one_does():
    saved = queue_of(("b", labels_at(1, 12) + verdicts_at(13, 25)), (DIRECT, labels_at(14, 27)))
    popped(saved, 1)
    restored = queue_of(("c", labels_at(3)))
    restored.restore(unpack(pack(saved.state())))
    assert len(restored) == len(saved) == 5
    for index in 2, 3:
        assert restored.pop_verdicts(index) == saved.pop_verdicts(index) != []
        np.testing.assert_equal(
            vars(restored.pop_matured(index).labels()), vars(saved.pop_matured(index).labels())
        )
