import pytest

from eddywatch.consumers.alerts.issued import Issued
from eddywatch.consumers.service.journal import MAX_PART_BYTES, JournalEntry, Step, read_entries
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import NEVER
from eddywatch.stream.windowing.buffer import Trigger

STEPS = [Step("release", {"in:0": 5}, until_us=0), Step("close", {}, Trigger(NEVER, 3))]
SMALL = JournalEntry(
    number=8, offsets={"in:0": 5}, steps=STEPS, alerts=[Issued("a\nb", -1, 2, "arrival")]
)
LARGE = JournalEntry(
    number=7,
    offsets={"in:0": 4},
    alerts=[Issued(f"é{n:0100}", 0, 0, "window") for n in range(12_000)],
)


def parts(*entries):
    return list(enumerate(each.value for entry in entries for each in entry.messages("journal")))


def test_an_entry_of_any_size_comes_back_from_messages_that_kafka_accepts():
    written = parts(LARGE, SMALL)
    assert max(len(value) for _, value in written) <= MAX_PART_BYTES
    assert list(read_entries(written)) == [(0, LARGE), (3, SMALL)]


def test_an_entry_whose_head_has_expired_is_left_out():
    assert list(read_entries(parts(LARGE, SMALL)[1:])) == [(3, SMALL)]


@pytest.mark.parametrize(
    ("line", "problem"), [(b'{"format":3}\n', "has format 3"), (b'{"format":1}\n', "is damaged")]
)
def test_an_entry_that_cannot_be_read_is_refused(line, problem):
    with pytest.raises(EddywatchError, match=f"offset 4 {problem}"):
        list(read_entries([(4, line)]))


def test_an_entry_that_a_crash_left_unfinished_is_left_out():
    written = parts(LARGE, SMALL)
    del written[2]
    assert list(read_entries(written)) == [(3, SMALL)]
