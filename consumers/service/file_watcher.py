"""Noticing that a file has changed."""

from pathlib import Path


class FileWatcher:
    """A watch on one file, which counts as read when this is made."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen = self._taken = self._version()

    def has_changed(self) -> bool:
        """Once for an edit, at the second call that sees it: so not while it is being written."""
        before, self._seen = self._seen, self._version()
        if is_new := before == self._seen != self._taken:
            self._taken = self._seen
        return is_new

    def _version(self) -> tuple[int, ...]:
        """Changes with an edit, a new file moved into its place, or a link pointed elsewhere."""
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
