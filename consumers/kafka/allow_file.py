"""The allow-list's file, followed while the service runs."""

import logging
from pathlib import Path

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.metrics import Metrics
from eddywatch.stream.errors import EddywatchError

logger = logging.getLogger(__name__)


class AllowFile:
    """A bad file is an error at first. Later it leaves the last good list in force."""

    def __init__(self, path: Path | None, metrics: Metrics) -> None:
        self._path, self._metrics = path, metrics
        self._list = AllowList()
        if path:
            self._seen = self._tried = _version(path)
            self._read(path)

    def current(self) -> AllowList:
        """An edit is taken up at the second call that sees it, so not while it is being written."""
        if self._path:
            before, self._seen = self._seen, _version(self._path)
            if before == self._seen != self._tried:
                self._tried = self._seen
                try:
                    self._read(self._path)
                except EddywatchError as error:
                    logger.error("%s The list from before stays in force.", error)
                    self._metrics.allow_list_broken.set(1)
        return self._list

    def _read(self, path: Path) -> None:
        self._list = AllowList.read(path)
        logger.info("Entries in the allow-list %s: %d", path, len(self._list.allow))
        self._metrics.allow_list_broken.set(0)
        self._metrics.allow_list_entries.set(len(self._list.allow))


def _version(path: Path) -> tuple[int, ...]:
    """Changes with an edit, a new file moved into its place, or a link pointed elsewhere."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
