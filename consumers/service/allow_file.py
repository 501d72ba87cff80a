"""The allow-list's file, followed while the service runs."""

import logging
from pathlib import Path

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.file_watcher import FileWatcher
from eddywatch.stream.errors import EddywatchError

logger = logging.getLogger(__name__)


class AllowFile:
    """The allow-list's file. A bad one is an error at first, and later leaves the last good list
    in force."""

    def __init__(self, path: Path | None, metrics: Metrics) -> None:
        self._path, self._metrics = path, metrics
        self._list = AllowList()
        if path:
            self._watcher = FileWatcher(path)
            self._read(path)

    def current(self) -> AllowList:
        if self._path and self._watcher.has_changed():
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
