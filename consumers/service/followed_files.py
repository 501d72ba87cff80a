"""The files of the allow-list, the rules and the rates, followed while the service runs."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from prometheus_client import Gauge

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.service.configuration import Configuration
from eddywatch.consumers.service.file_watcher import FileWatcher
from eddywatch.consumers.settings import Settings
from eddywatch.models.rules import RuleSet
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.rates import Rates

logger = logging.getLogger(__name__)


class _File(NamedTuple):
    part: str
    """Of a `Configuration`."""

    watcher: FileWatcher
    read: Callable[[], Any]
    broken: Gauge


class FollowedFiles:
    """The three files. A bad one is an error at first, and later leaves the last good one."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._files: list[_File] = []
        broken = metrics.files.broken
        self._follow("allowed", settings.allow_list, AllowList.read, broken["allow_list"])
        self._follow(
            "rules", settings.rules, partial(RuleSet.read, fields=settings), broken["rules"]
        )
        self._follow("rates", settings.rates, Rates.read, broken["rates"])
        self._current = Configuration(**{each.part: each.read() for each in self._files})

    def current(self) -> Configuration:
        """What should be in force now. It is the same object until a file is edited."""
        for file in self._files:
            if file.watcher.has_changed():
                try:
                    self._current = replace(self._current, **{file.part: file.read()})
                    file.broken.set(0)
                except EddywatchError as error:
                    logger.error("%s The version from before stays in force.", error)
                    file.broken.set(1)
        return self._current

    def _follow(
        self, part: str, path: Path | None, read: Callable[[Path], Any], broken: Gauge
    ) -> None:
        if path:
            self._files.append(_File(part, FileWatcher(path), partial(read, path), broken))
