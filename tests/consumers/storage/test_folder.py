"""A shared folder that fails is not a damaged checkpoint."""

import errno
import os
from pathlib import Path

import pytest

from eddywatch.consumers.storage.checkpoint_file import Damaged
from eddywatch.consumers.storage.checkpoints import Checkpoints
from eddywatch.consumers.storage.folder import remove_abandoned
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.stream.errors import EddywatchError

MODEL = Model(b"weights")


@pytest.fixture
def store(tmp_path):
    store = Checkpoints(tmp_path / "state")
    store.save("1", {}, MODEL)
    store.save_part("1", "a", range(8), {})
    return store


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE, errno.EACCES], ids=errno.errorcode.get)
@pytest.mark.parametrize("suffix", [".checkpoint", ".part", ".safetensors"])
def test_a_file_that_cannot_be_read_is_an_error(store, monkeypatch, code, suffix):
    def failing(path, *arguments, real=Path.open, **options):
        if path.suffix == suffix:
            raise OSError(code, os.strerror(code))
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", failing)
    with pytest.raises(EddywatchError, match=f"Cannot read .*{os.strerror(code)}") as raised:
        store.load_part("1", "a", range(8)) if suffix == ".part" else store.load("1")
    assert not isinstance(raised.value, Damaged)


def test_a_folder_that_has_gone_is_not_an_empty_one(store, tmp_path):
    store.folder.rename(tmp_path / "unmounted")
    for call in store.names, lambda: store.load("1"), lambda: store.has_part("1", "a", range(8)):
        with pytest.raises(EddywatchError, match="Cannot read"):
            call()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"torn")])
def test_a_real_model_that_is_lost_or_torn_is_damage(store, damage):
    damage(store.folder / f"model-{MODEL.id}" / FILE_NAME)
    assert store.load("1") is None


def test_tidying_lets_another_worker_finish_meanwhile(tmp_path):
    remove_abandoned([tmp_path / "just renamed.partial"])
