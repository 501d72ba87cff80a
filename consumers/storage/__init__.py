"""Where checkpoints lie: a folder, or an object store."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol


class FileStore(Protocol):
    """A store of files and small folders. A failure is an `OSError`, never an empty answer."""

    advice: str
    """What to do about such a failure."""

    def prepare(self) -> None:
        """Fails unless it can be written to."""

    def names(self) -> list[str]: ...

    def reading(self, name: str) -> AbstractContextManager[Path]:
        """A local path that has its contents."""

    def writing(self, name: str) -> AbstractContextManager[Path]:
        """A local path to fill. On leaving, each file is stored for good, whole or not at all."""

    def remove(self, name: str) -> None:
        """It need not exist."""

    def tidy(self) -> None:
        """Removes what crashes left half written."""
