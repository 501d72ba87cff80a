import os

import numpy as np
import pytest
import torch

from eddywatch.consumers.storage.checkpoint_file import Damaged, read_state, write_state
from eddywatch.stream.state import pack
from eddywatch.stream.store.records import moved


@pytest.fixture
def path(tmp_path):
    return tmp_path / "1.checkpoint"


def test_arrays_of_every_type_and_shape_come_back(path):
    shapes = (), (0, 3), (2, 3)
    arrays = [np.ones(shape, dtype) for dtype in "?bBhHiIqQefd" for shape in shapes]
    write_state(path, state := {"arrays": arrays, "tensor": torch.arange(3), "text": "é"})
    assert pack(read_state(path)) == pack(state)


def test_a_change_to_any_byte_is_damage(path):
    write_state(path, {"rows": np.arange(2), "none": torch.zeros(0)})
    data = path.read_bytes()
    for at, byte in enumerate(data):
        path.write_bytes(data[:at] + bytes([byte ^ 1 << at % 8]) + data[at + 1 :])
        with pytest.raises(Damaged):
            read_state(path)


def test_a_short_read_is_not(path, monkeypatch):
    def short(descriptor, buffers, offset, real=os.preadv):
        return real(descriptor, [buffers[0][:100]], offset)

    write_state(path, {"rows": np.arange(100)})
    monkeypatch.setattr(os, "preadv", short)
    assert read_state(path)["rows"].tolist() == [*range(100)]


def test_only_loaded_records_are_used_up_by_a_move(path):
    records = np.arange(3 * 2**20).view([("key", "i8"), ("pair", "i8", (2,))])
    write_state(path, {"rows": records})
    loaded = read_state(path)["rows"]
    for source in records, records, loaded:
        assert (moved(source, len(records) + 1)[:-1] == records).all()
    with pytest.raises(ValueError, match="restored already"):
        moved(loaded, len(records))
