import orjson

from eddywatch.consumers.service import held_labels
from eddywatch.consumers.service.held_labels import HeldLabels
from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.label_messages import LabelDecoder

LABEL, VERDICT = {"id": "t", "src": "A", "dst": "B", "label": 1}, {"alert_id": "a", "label": 1}


def holding(*arrivals):
    held = HeldLabels()
    for partition, message, times_us in arrivals:
        values, positions = [orjson.dumps(message)] * len(times_us), [partition] * len(times_us)
        held.add(partition, LabelDecoder(Fields()).decode(values, positions, times_us).findings)
    return held


def test_what_is_due_comes_out_in_one_order_however_the_partitions_were_read():
    a, b = ("a", LABEL, [5, 1, 3]), ("b", LABEL, [2, 9])
    for held in holding(a, b), holding(b, a):
        assert held.release(5).known_us.tolist() == [1, 3, 2]
        assert len(held) == 2


def test_a_flood_of_verdicts_is_spread_over_windows_and_holds_no_label_up(monkeypatch):
    monkeypatch.setattr(held_labels, "MOST_VERDICTS", 3)
    held = holding(("a", VERDICT, [1, 2]), ("b", VERDICT, [3, 4, 5]), ("b", LABEL, [6]))
    assert [held.release(9).known_us.tolist() for _ in range(2)] == [[1, 2, 3, 6], [4, 5]]


def test_a_partition_is_full_at_its_share_of_early_labels_or_of_all(monkeypatch):
    monkeypatch.setattr(held_labels, "MOST_EARLY", 4)
    monkeypatch.setattr(held_labels, "MOST_HELD", 8)
    held = holding(("a", LABEL, [1, 7, 8]), ("b", LABEL, [1, 2, 3, 4]))
    assert [held.full(due_before_us, partitions=2) for due_before_us in (7, 8)] == [{*"ab"}, {"b"}]
