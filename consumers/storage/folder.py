"""Files in a local or shared folder, readable by their owner only."""

import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

ABANDONED_AFTER_S = 300


class Folder:
    """A `FileStore` in a folder."""

    advice = "Make room or restore access there, or move it and set --state-dir"

    def __init__(self, path: Path) -> None:
        self._path = path

    def prepare(self) -> None:
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(self._path, os.W_OK):
            raise PermissionError(0, "Permission denied")

    def names(self) -> list[str]:
        """Not by `glob`, which takes a folder that it cannot read for an empty one."""
        return [path.name for path in self._path.iterdir()]

    def reading(self, name: str) -> AbstractContextManager[Path]:
        return nullcontext(self._path / name)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Write, sync, rename. All that a crash can leave behind is in one folder."""
        staging = self._path / f"{secrets.token_hex(8)}.partial"
        try:
            staging.mkdir(mode=0o700)
            yield (partial := staging / name)
            for written in staging.rglob("*"):
                written.chmod(0o700 if written.is_dir() else 0o600)
                _sync(written)
            if partial.is_dir():  # a rename replaces only a file
                self.remove(name)
            partial.replace(self._path / name)
            _sync(self._path)
        finally:
            _remove(staging)

    def remove(self, name: str) -> None:
        _remove(self._path / name)

    def tidy(self) -> None:
        remove_abandoned(self._path.glob("*.partial"))


def remove_abandoned(partials: Iterable[Path]) -> None:
    for partial in partials:
        with suppress(FileNotFoundError):  # another worker has just finished with it
            if time.time() - partial.stat().st_mtime > ABANDONED_AFTER_S:
                _remove(partial)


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
