"""From settings to what the engine is built with: its model, its window and its device."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from eddywatch.consumers.settings import DEFAULT_LABEL_DELAY_US, EngineSettings
from eddywatch.models.model import Model
from eddywatch.models.training.recipe import Recipe
from eddywatch.models.vetting import vet
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.memory import Memory
from eddywatch.stream.times import format_duration


def model_and_window(settings: EngineSettings) -> tuple[Model | None, int | None]:
    """The window is the setting's, else the model's."""
    if settings.model is None:
        return None, settings.window
    model = load_model(settings.model, settings, settings.window)
    return model, model.window_us


def load_model(folder: Path, settings: EngineSettings, window_us: int | None) -> Model:
    """As the settings would have it, and tried on a few transactions."""
    try:
        model = Model.load(folder)
        if window_us not in (None, model.window_us):
            raise EddywatchError(
                f"The model in {folder} was trained on windows of "
                f"{format_duration(model.window_us)}, and --window is "
                f"{format_duration(window_us)}. Train a model for that, or start afresh with "
                "the model's window."
            )
        if "reporting_threshold" in settings.model_fields_set:
            model = model.with_threshold(settings.reporting_threshold)
        vet(model := model.only(settings.chosen_detectors))
    except EddywatchError:
        raise
    except Exception as error:  # whatever is wrong with the file, it must not stop a service
        cause = str(error).partition("\n")[0].rstrip(".:")
        raise EddywatchError(f"The model in {folder} is damaged: {cause}.") from error
    return model


def label_delay_of(settings: EngineSettings, model: Model | None) -> int:
    if settings.label_delay is not None:
        return settings.label_delay
    return model.label_delay_us if model else DEFAULT_LABEL_DELAY_US


def recipe_of(settings: EngineSettings, window_us: int, model: Model | None = None) -> Recipe:
    return Recipe(
        window_us,
        label_delay_of(settings, model),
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
