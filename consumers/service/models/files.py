"""The files of --model and --shadow-model, followed while the service runs."""

import logging
from functools import lru_cache
from pathlib import Path

import torch

from eddywatch.consumers.engine.fields import check_has_fields
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.engine.setup import load_model
from eddywatch.consumers.service.context import ModelSource
from eddywatch.consumers.service.file_watcher import FileWatcher
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.store.profiles.features import FAILED
from eddywatch.stream.times import MINUTE_US

DEFAULT_WINDOW_US = 10 * MINUTE_US
"""No arrival waits for it. It is short enough that a heavy stream's window fits in memory."""

logger = logging.getLogger(__name__)


class ModelFiles(ModelSource):
    """The models in --model and --shadow-model. A bad file is an error, unless there is a model
    from before to go on with."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._is_open = settings, False
        self._main, self._shadow = self._files = [
            _File(each, settings) for each in (settings.model, settings.shadow_model)
        ]
        self._read(settings.window)

    def insist(self) -> None:
        for each in self._files:
            if each.refusal and not each.model:
                raise each.refusal

    def open(self, saved_window_us: int | None, has_checkpoint: bool = True) -> None:
        if self._is_open:
            return
        is_chosen = self._settings.window or (self._settings.allow_reset and self.window_us)
        if not (saved_window_us and has_checkpoint):
            self.insist()
            if not self.window_us:
                self._read(saved_window_us or DEFAULT_WINDOW_US)
                self.insist()
        elif not is_chosen and self.window_us != saved_window_us:
            self._read(saved_window_us)
        for each in self._files:
            each.tell_refusal()
        self._is_open = True

    def look(self) -> None:
        for each in self._files:
            if each.watcher and each.watcher.has_changed():
                each.read(self.window_us)
                each.tell_refusal()

    def desired(self, in_force: DesiredModels) -> DesiredModels:
        shadow = _chosen(self._shadow.model, in_force.shadow) if self._shadow.watcher else None
        return DesiredModels(_chosen(self._main.model, in_force.model), shadow)

    @property
    def refusal(self) -> str | None:
        return next((str(each.refusal) for each in self._files if each.refusal), None)

    def _read(self, window_us: int | None) -> None:
        for each in self._files:
            each.model = None
            each.read(window_us)
            window_us = window_us or (self._main.model.window_us if self._main.model else None)
        self.window_us = window_us


class _File:
    """One model's file, with the last good model that it held."""

    def __init__(self, folder: Path | None, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self.watcher = FileWatcher(folder / FILE_NAME) if folder else None
        self.model: Model | None = None
        """The last good one."""

        self.refusal: EddywatchError | None = None

    def read(self, window_us: int | None) -> None:
        settings = self._settings
        try:
            if self._folder:
                model = load_model(self._folder, settings, window_us)
                check_has_fields(model, settings.columns + [FAILED] * bool(settings.failed))
                self.model, self.refusal = model, None
        except EddywatchError as error:
            self.refusal = error

    def tell_refusal(self) -> None:
        if self.refusal:
            logger.error("%s The model from before goes on.", self.refusal)


def _chosen(offered: Model | None, in_force: Model | None) -> Model | None:
    """The offered model, unless it is the one in force under another id.

    --detectors and --reporting-threshold derive a model from the file's, and each release packs
    that in its own format. Changing over to the copy would calibrate it afresh, and move alerts.
    """
    if offered and in_force and offered.id != in_force.id:
        return in_force if _repacked_id(offered) == _repacked_id(in_force) else offered
    return offered or in_force


@lru_cache(maxsize=4)  # the offered model and the one in force, to alert and as the shadow
def _repacked_id(model: Model) -> str:
    arrival = model.arrival_scorer()
    parts = *model.on(torch.device("cpu")), arrival.fusion if arrival else None
    return Model.of(*parts, model.window_us, model.label_delay_us, model.memory).id
