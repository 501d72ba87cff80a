"""Checkpoints in a folder or an object store: checksummed, and whole or absent."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from safetensors import SafetensorError

from eddywatch.consumers.storage import FileStore
from eddywatch.consumers.storage.checkpoint_file import Damaged, read_state, write_state
from eddywatch.consumers.storage.folder import Folder
from eddywatch.consumers.storage.location import Location
from eddywatch.models.model import Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State

KEEP = 3

Checkpoint: TypeAlias = tuple[State, Model | None]

logger = logging.getLogger(__name__)


class Checkpoints:
    """A store of checkpoints, newest last by name, and of the models that they were taken with.

    A store that fails to answer raises an `EddywatchError` from any method, never `Damaged`.
    """

    def __init__(self, folder: Location, load_model: Callable[[Path], Model] = Model.load) -> None:
        self.folder = folder
        self._files = _files_at(folder)
        self._load_model = load_model
        self._intact_models: set[str] = set()
        with self._explained():
            self._files.prepare()

    def names(self) -> list[str]:
        """Newest first."""
        files = self._ending_in(".checkpoint")
        return sorted((file.removesuffix(".checkpoint") for file in files), reverse=True)

    def save(self, name: str, state: State, model: Model | None) -> None:
        """Returns once the checkpoint, and its model before it, would survive a power cut."""
        if model:
            self.save_model(model)
        self._write(f"{name}.checkpoint", {"state": state, "model": model and model.id})

    def save_model(self, model: Model) -> None:
        if model.id not in self._intact_models:
            with self._explained(), self._files.writing(f"model-{model.id}") as path:
                model.save(path)
            self._intact_models.add(model.id)

    def load_model(self, model_id: str) -> Model:
        """Raises `Damaged` if it is missing or unusable."""
        self._intact_models.discard(model_id)
        with self._reading(f"model-{model_id}") as path:
            try:
                model = self._load_model(path)
            except (OSError, EddywatchError) as error:
                cause = error if isinstance(error, OSError) else error.__cause__
                if isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError):
                    raise cause from None
                raise Damaged(str(error).replace(str(path.parent), str(self.folder))) from error
        self._intact_models.add(model.id)
        return model

    def model_ids(self) -> list[str]:
        files = self._ending_in("")
        return [file.removeprefix("model-") for file in files if file.startswith("model-")]

    def remove_model(self, model_id: str) -> None:
        self._intact_models.discard(model_id)
        with self._explained():
            self._files.remove(f"model-{model_id}")

    def save_part(self, name: str, token: str, shards: range, state: State) -> None:
        """Another worker's. `token` tells one attempt at a checkpoint from another."""
        self._write(_part(name, token, shards), state)

    def has_part(self, name: str, token: str, shards: range) -> bool:
        return _part(name, token, shards) in self._ending_in(".part")

    def load_part(self, name: str, token: str, shards: range) -> State | None:
        with self._passing_over(file := _part(name, token, shards)):
            return self._read(file)
        return None

    def save_outbox(self, name: str, state: State) -> None:
        """What the journal entry of that name has yet to send. It is pruned as a part is."""
        self._write(_outbox(name), state)

    def has_outbox(self, name: str) -> bool:
        return _outbox(name) in self._ending_in(".part")

    def load_outbox(self, name: str) -> State | None:
        with self._passing_over(file := _outbox(name)):
            return self._read(file)
        return None

    def remove_outbox(self, name: str) -> None:
        with self._explained():
            self._files.remove(_outbox(name))

    def load(self, name: str) -> Checkpoint | None:
        """A state to restore once. None, and a warning, if it or its model is damaged."""
        with self._passing_over(file := f"{name}.checkpoint"):
            saved = self._read(file)
            return saved["state"], saved["model"] and self.load_model(saved["model"])
        return None

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            parts = [part for part in self._ending_in(".part") if part.startswith(f"{name}.")]
            with self._explained():
                for file in [f"{name}.checkpoint", *parts]:
                    self._files.remove(file)

    def prune(self) -> None:
        """Removes all but the last few checkpoints, and what crashes left half written."""
        self.remove((names := self.names())[KEEP:])
        with self._explained():
            for part in self._ending_in(".part"):
                if part < min(names[:KEEP], default=""):
                    self._files.remove(part)
            self._files.tidy()

    def _ending_in(self, suffix: str) -> list[str]:
        with self._explained("read checkpoints from"):
            return [file for file in self._files.names() if file.endswith(suffix)]

    def _write(self, file: str, state: State) -> None:
        with self._explained(), self._files.writing(file) as path:
            write_state(path, state)

    def _read(self, file: str) -> State:
        with self._reading(file) as path:
            return read_state(path)

    @contextmanager
    def _reading(self, file: str) -> Iterator[Path]:
        """Only a listing shows a file to be missing: a lost mount or a proxy says that of any."""
        with self._explained(f"read {file} from"):
            if file not in self._files.names():
                raise Damaged(f"{self.folder} has no {file}")
            with self._files.reading(file) as path:
                yield path

    @contextmanager
    def _passing_over(self, file: str) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            logger.warning("Passing over checkpoint %s/%s: %s", self.folder, file, error)

    @contextmanager
    def _explained(self, doing: str = "write checkpoints to") -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError) as error:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            raise EddywatchError(
                f"Cannot {doing} {self.folder}: {cause}. {self._files.advice}; then restart."
            ) from error


def _files_at(location: Location) -> FileStore:
    if not str(location).startswith("s3://"):
        return Folder(Path(location))
    from eddywatch.consumers.storage.bucket import Bucket  # loads the AWS client

    return Bucket(str(location))


def _part(name: str, token: str, shards: range) -> str:
    return f"{name}.{token}.shards-{shards[0]:04}-{shards[-1]:04}.part"


def _outbox(name: str) -> str:
    return f"{name}.outbox.part"
