"""Checkpoints on disk: checksummed, whole or absent, and readable by their owner only."""

import logging
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import file_digest
from pathlib import Path
from typing import TypeAlias

from safetensors import SafetensorError
from xxhash import xxh3_128, xxh3_128_digest

from eddywatch.models.model import Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State, pack_into, unpack

KEEP = 3
ABANDONED_AFTER_S = 300
_FORMAT = b"eddywatch checkpoint, format 1\n"
"""A checkpoint is a safetensors file, then its digest, then this."""

_DIGEST_BYTES = 16

Checkpoint: TypeAlias = tuple[State, Model | None]

logger = logging.getLogger(__name__)


class Checkpoints:
    """A folder of checkpoints, newest last by name, and of the models that they were taken with."""

    def __init__(self, folder: Path, load_model: Callable[[Path], Model] = Model.load) -> None:
        self.folder = folder
        self._load_model = load_model
        self._intact_models: set[str] = set()
        with self._explained():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK):
                raise PermissionError(0, "Permission denied")

    def names(self) -> list[str]:
        """Newest first."""
        return sorted((path.stem for path in self.folder.glob("*.checkpoint")), reverse=True)

    def save(self, name: str, state: State, model: Model | None) -> None:
        """Returns once the checkpoint, and its model before it, would survive a power cut."""
        if model:
            self.save_model(model)
        with self._explained():
            self._write(self._path(name), {"state": state, "model": model and model.id})

    def save_model(self, model: Model) -> None:
        if model.id not in self._intact_models:
            with self._explained():
                self._save_model(model)

    def load_model(self, model_id: str) -> Model:
        model = self._load_model(self._model_path(model_id))
        self._intact_models.add(model.id)
        return model

    def save_part(self, name: str, token: str, shards: range, state: State) -> None:
        """Another worker's. `token` tells one attempt at a checkpoint from another."""
        with self._explained():
            self._write(self._part_path(name, token, shards), state)

    def has_part(self, name: str, token: str, shards: range) -> bool:
        return self._part_path(name, token, shards).exists()

    def load_part(self, name: str, token: str, shards: range) -> State | None:
        try:
            return unpack(self._verified(path := self._part_path(name, token, shards)))
        except (OSError, EddywatchError) as error:
            logger.warning("Passing over checkpoint %s: %s", path, error)
            return None

    def load(self, name: str) -> Checkpoint | None:
        """None, and a warning, if the checkpoint or its model is unusable."""
        try:
            saved = unpack(self._verified(self._path(name)))
            if saved["model"] is None:
                return saved["state"], None
            model = self.load_model(saved["model"])
        except (OSError, EddywatchError) as error:
            logger.warning("Passing over checkpoint %s: %s", self._path(name), error)
            return None
        return saved["state"], model

    def remove(self, names: Iterable[str]) -> None:
        with self._explained():
            for name in names:
                for path in [self._path(name), *self.folder.glob(f"{name}.*.part")]:
                    _remove(path)

    def prune(self) -> None:
        """Removes all but the last few checkpoints, and what crashes left half written."""
        self.remove((names := self.names())[KEEP:])
        with self._explained():
            for part in self.folder.glob("*.part"):
                if part.name < min(names[:KEEP], default=""):
                    _remove(part)
            for partial in self.folder.glob("*.partial"):
                if time.time() - partial.stat().st_mtime > ABANDONED_AFTER_S:
                    _remove(partial)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.checkpoint"

    def _part_path(self, name: str, token: str, shards: range) -> Path:
        return self.folder / f"{name}.{token}.shards-{shards[0]:04}-{shards[-1]:04}.part"

    def _write(self, path: Path, state: State) -> None:
        with self._appearing(path) as partial:
            pack_into(partial, state)
            partial.chmod(0o600)
            with partial.open("r+b") as file:
                digest = file_digest(file, xxh3_128).digest()
                file.write(digest + _FORMAT)

    def _model_path(self, model_id: str) -> Path:
        return self.folder / f"model-{model_id}"

    def _verified(self, path: Path) -> bytes:
        with path.open("rb") as file:
            body = file.read(max(path.stat().st_size - _DIGEST_BYTES - len(_FORMAT), 0))
            digest, ending = file.read(_DIGEST_BYTES), file.read()
        if ending != _FORMAT:
            raise EddywatchError(f"it is torn, or not an {_FORMAT.decode().strip()!r}")
        if digest != xxh3_128_digest(body):
            raise EddywatchError("it is corrupt")
        return body

    def _save_model(self, model: Model) -> None:
        with self._appearing(self._model_path(model.id)) as partial:
            model.save(partial)
            for path in [partial, *partial.rglob("*")]:
                path.chmod(0o700 if path.is_dir() else 0o600)
            _remove(self._model_path(model.id))
        self._intact_models.add(model.id)

    @contextmanager
    def _appearing(self, path: Path) -> Iterator[Path]:
        """Write, sync, rename. All that a crash can leave behind is in one folder."""
        workshop = self.folder / f"{secrets.token_hex(8)}.partial"
        try:
            workshop.mkdir(mode=0o700)
            yield workshop / path.name
            for written in workshop.rglob("*"):
                _sync(written)
            (workshop / path.name).replace(path)
            _sync(self.folder)
        finally:
            _remove(workshop)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise EddywatchError(
                f"Cannot write checkpoints to {self.folder}: {cause}."
                " Make room or allow writing there, or move it and set --state-dir; then restart."
            ) from error


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
