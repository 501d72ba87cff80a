import errno
import os
import resource

import numpy as np
import pytest

from eddywatch.consumers.storage.checkpoints import Checkpoints
from eddywatch.stream.errors import EddywatchError
from tests.consumers.toys import ToyModel

STATE = {"offset": 7, "rows": np.arange(100)}


@pytest.fixture
def store(tmp_path):
    return Checkpoints(tmp_path / "state", ToyModel.load)


def test_state_and_model_come_back_in_another_process(store):
    store.save("1", STATE, None)
    store.save("2", STATE, ToyModel("m"))
    reopened = Checkpoints(store.folder, ToyModel.load)
    state, model = reopened.load("2")
    assert reopened.names() == ["2", "1"]
    assert (state["offset"], state["rows"].tolist(), model) == (7, list(range(100)), ToyModel("m"))
    assert reopened.load("1")[1] is None


def test_only_the_owner_can_read_anything(store):
    store.save("1", STATE, ToyModel("m"))
    paths = [store.folder, *store.folder.rglob("*")]
    assert [path.stat().st_mode & 0o077 for path in paths] == [0] * 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
        lambda data: data.replace(b"format 2", b"format 3"),
    ],
    ids=["empty", "torn", "flipped", "newer"],
)
def test_a_damaged_checkpoint_is_passed_over_with_a_warning(store, damage, caplog):
    store.save("1", STATE, None)
    path = store.folder / "1.checkpoint"
    path.write_bytes(damage(path.read_bytes()))
    assert store.load("1") is None
    assert str(path) in caplog.text


def test_a_damaged_model_spoils_its_checkpoint_until_it_is_saved_again(store):
    store.save("1", STATE, ToyModel("m"))
    (store.folder / "model-m" / "id").unlink()
    reopened = Checkpoints(store.folder, ToyModel.load)
    assert reopened.load("1") is None
    reopened.save("2", STATE, ToyModel("m"))
    assert reopened.load("1")[1] == ToyModel("m")


def test_pruning_keeps_the_last_three_and_what_is_being_written(store):
    for name in "12345":
        store.save(name, STATE, None)
    for name in ("abandoned.partial", "fresh.partial"):
        (store.folder / name).touch()
    os.utime(store.folder / "abandoned.partial", (0, 0))
    store.prune()
    assert sorted(path.stem for path in store.folder.iterdir()) == ["3", "4", "5", "fresh"]


def test_a_full_disk_is_named_and_leaves_nothing_half_written(store, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store.save("1", STATE, None)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(EddywatchError, match=r"No space left on device.*--state-dir"):
        store.save("2", STATE, None)
    assert [path.name for path in store.folder.iterdir()] == ["1.checkpoint"]


def test_so_is_a_write_that_fails_half_way(store):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(EddywatchError, match=r"File too large.*--state-dir"):
            store.save("1", STATE, None)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(store.folder.iterdir())


def test_a_file_in_the_folders_place_is_named(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(EddywatchError, match="Cannot write checkpoints"):
        Checkpoints(tmp_path / "state" / "eddywatch")
