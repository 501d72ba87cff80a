"""The simulation has `ReadAhead` under faults, and `test_commands` has it under kill -9."""

import logging
from collections import deque
from random import Random

import psutil
import pytest

from eddywatch.consumers.kafka import read_ahead, reader_process
from eddywatch.consumers.kafka.batch import Batch, Record
from eddywatch.consumers.kafka.read_ahead import POLLS_AHEAD, ReadAhead
from eddywatch.consumers.kafka.reader import Poll, decode_together
from eddywatch.consumers.kafka.reader_process import reading_ahead
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import Fields, TransactionDecoder
from tests.consumers.rig import payment, undisturbed, until


class Endless:
    """A reader that is always as far ahead as it may be, with a record from each partition."""

    def __init__(self, is_eager=False):
        self.positions, self._answers, self._is_eager = {}, deque(), is_eager

    def ask(self, added, paused):
        self.positions = self.positions | added
        moving = {name: at for name, at in self.positions.items() if name not in paused}
        batches = [Batch.of(name, [Record(at, 0, b"x" * 900)]) for name, at in moving.items()]
        self.positions |= {name: at + 1 for name, at in moving.items()}
        self._answers.append(Poll(batches, self.positions))

    def answer(self, wait):
        return self._answers.popleft() if self._answers and (wait or self._is_eager) else None


def readers():
    children = psutil.Process().children()
    return [each for each in children if reader_process.__name__ in each.cmdline()]


def test_every_record_comes_once_in_order_and_none_while_its_partition_is_paused(monkeypatch):
    monkeypatch.setattr(read_ahead, "MAX_BUFFERED_BYTES", 5000)
    read, random, positions = ReadAhead(Endless()), Random(0), {}
    for turn in range(600):
        added = {f"t:{turn // 100}": turn} if turn % 100 == 0 else {}
        positions |= added
        if turn % 7 == 0:
            paused = {name for name in positions if random.random() < 0.4}
        poll = read(added, paused)
        for batch in poll.batches:
            assert batch.partition not in paused
            for offset in batch.offsets.tolist():
                assert offset == positions[batch.partition]
                positions[batch.partition] += 1
        assert poll.positions.items() <= positions.items()
    assert positions["t:0"] > 200


def test_small_polls_that_have_come_meanwhile_are_given_as_one():
    poll = ReadAhead(Endless(is_eager=True))({"t:0": 0, "t:1": 0}, ())
    assert [each.offsets.tolist() for each in poll.batches] == [[*range(POLLS_AHEAD)]] * 2
    assert poll.positions == {"t:0": POLLS_AHEAD, "t:1": POLLS_AHEAD}


def test_batches_that_are_decoded_together_come_out_as_each_would_alone():
    def plain(decoded):
        inputs = (each.tolist() for each in (decoded.kept, decoded.rejected, decoded.skipped))
        return decoded.transactions.records(), decoded.rejects, *inputs

    decoder = TransactionDecoder(Fields())
    values = [[payment(1), b"{"], [None], [b"[]", payment(2), None, payment(3)]]
    batches = [
        Batch.of(f"t:{number}", [Record(at, 0, value) for at, value in enumerate(each)])
        for number, each in enumerate(values)
    ]
    together = [each.decoded for each in decode_together(decoder, batches)]
    assert [*map(plain, together)] == [plain(decoder.decode(*each.messages)) for each in batches]
    assert sum(each.profile.usable for each in together) == 3


def test_a_partition_that_stays_paused_is_read_only_so_far_ahead(monkeypatch):
    monkeypatch.setattr(read_ahead, "MAX_BUFFERED_BYTES", 5000)
    read = ReadAhead(reader := Endless())
    read({"t:0": 0, "t:1": 0}, {"t:1"})
    for _ in range(99):
        read({}, {"t:1"})
    assert reader.positions["t:0"] <= 100 + POLLS_AHEAD
    assert reader.positions["t:1"] <= 6 + POLLS_AHEAD


def test_a_reader_that_dies_is_replaced_and_nothing_is_lost_or_repeated(rig, caplog):
    caplog.set_level(logging.INFO)
    rig.create(partitions=2)
    rig.send([*range(40), b"{oops"], partitions=(0, 1))
    with rig.running(read_ahead=True) as service:
        service.until_scored(40)
        (reader,) = readers()
        reader.kill()
        rig.send(range(40, 80), partitions=(0, 1))
        service.until_scored(80)
    assert "reads from Kafka has died" in caplog.text
    assert rig.alert_ids() == undisturbed(range(80))
    assert [each["value"] for each in rig.rejects()] == ["{oops"]
    assert not readers()


def test_the_reader_ends_with_its_parent_and_not_with_a_signal_meant_for_it(rig):
    rig.create()
    reader = reader_process.ReaderProcess(rig.settings())
    reader.ask({f"{rig.topic}:0": 0}, ())
    until(reader.answer)
    reader.process.terminate()
    reader.ask({}, ())
    until(reader.answer)
    reader.process.stdin.close()  # as the system does, however the parent ends
    assert reader.process.wait(30) == 0


def test_the_readers_errors_are_the_services(rig):
    rig.create()
    with reading_ahead(rig.settings()) as read:
        read({f"{rig.topic}:0": 7}, ())
        with pytest.raises(EddywatchError, match="OffsetOutOfRange"):
            until(lambda: read({}, ()).batches)
