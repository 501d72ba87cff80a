"""From settings to what the engine is built with: its model, its window and its device."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from eddywatch.consumers.settings import DEFAULT_LABEL_DELAY_US, EngineSettings
from eddywatch.models.model import Model
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.memory import Memory
from eddywatch.stream.times import format_duration


def model_and_window(settings: EngineSettings) -> tuple[Model | None, int | None]:
    """The window is the setting's, else the model's."""
    if settings.model is None:
        return None, settings.window
    model = Model.load(settings.model)
    if settings.window not in (None, model.window_us):
        raise EddywatchError(
            f"The model in {settings.model} was trained on windows of "
            f"{format_duration(model.window_us)}, and --window is "
            f"{format_duration(settings.window)}. Leave --window out, or train a model for it."
        )
    if "reporting_threshold" in settings.model_fields_set:
        model = model.with_threshold(settings.reporting_threshold)
    return model.only(settings.chosen_detectors), model.window_us


def recipe_of(settings: EngineSettings, window_us: int, model: Model | None = None) -> Recipe:
    delay_us = settings.label_delay
    if delay_us is None:
        delay_us = model.label_delay_us if model else DEFAULT_LABEL_DELAY_US
    return Recipe(
        window_us,
        delay_us,
        settings.chosen_detectors,
        settings.reporting_threshold,
        Memory(settings.account_memory, settings.pair_memory),
        settings.seed,
        device_of(settings.device),
    )


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise EddywatchError(
            "The GPU ran out of memory. Nothing of this window was written, and a service resumes"
            " from its checkpoint: start again with --device cpu, or with more free GPU memory."
        ) from error


def device_of(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise EddywatchError("--device is cuda, but torch finds no CUDA GPU. Use auto or cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
