import sys

import numpy as np
import pytest

from eddywatch.stream.store import records as module
from eddywatch.stream.store.records import reserved, room_for, without_first

MILLION = 1 << 20


@pytest.mark.skipif(sys.platform != "linux", reason="only there do pages that went back read as 0")
def test_dropped_records_give_their_memory_back_once_nothing_can_read_them():
    records = reserved(3 * MILLION, np.dtype([("number", "i8")]))
    records["number"] = 7
    reader, whole = records[5:10], np.frombuffer(records.base, np.int64)
    records = without_first(without_first(records, MILLION), MILLION)
    assert (whole == 7).all()
    del reader
    records = without_first(records, 1)
    assert not whole[: 2 * MILLION].any()
    np.testing.assert_array_equal(records["number"], np.full(MILLION - 1, 7))


def test_little_is_reserved_under_a_limit_on_addresses(monkeypatch):
    monkeypatch.setattr("psutil.Process.rlimit", lambda *_: (8 << 30, 8 << 30), raising=False)
    monkeypatch.setattr(module, "_most_room_bytes", module._most_room_bytes.__wrapped__)
    assert room_for(100_000, np.dtype([("number", "i8")])) * 8 == 128 * MILLION
