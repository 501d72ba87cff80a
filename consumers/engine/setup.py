"""From settings to what the engine is built with: its model, its window and its device."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from eddywatch.consumers.alerts.compiling import compile_explaining
from eddywatch.consumers.engine.devices import GPU_FROM, device_of
from eddywatch.consumers.settings.engine import DEFAULT_LABEL_DELAY_US, EngineSettings
from eddywatch.models import registry
from eddywatch.models.ensemble.ensemble import new_detector
from eddywatch.models.migration import MEMORY_DAYS_1
from eddywatch.models.model import Model
from eddywatch.models.training.recipe import Recipe
from eddywatch.models.validation import validate
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.times import format_duration

AnySettings = TypeVar("AnySettings", bound=EngineSettings)


def model_and_window(settings: EngineSettings) -> tuple[Model | None, int | None]:
    """The window is the setting's, else the model's."""
    if settings.model is None:
        return None, settings.window
    model = load_model(settings.model, settings, settings.window)
    return model, model.window_us


def load_model(folder: Path, settings: EngineSettings, window_us: int | None) -> Model:
    """As the settings would have it, and tried on a few transactions."""
    plugins: list[str] = []
    try:
        model = Model.load(folder)
        plugins = [name for name in model.detectors if not registry.is_built_in(name)]
        check_fits(model, settings, window_us, f"The model in {folder}")
        if "reporting_threshold" in settings.model_fields_set:
            model = model.with_options("structuring", threshold=settings.reporting_threshold)
        if "detectors" in settings.model_fields_set:
            model = model.only(settings.chosen_detectors)
        validate(model)
        compile_explaining()
    except EddywatchError:
        raise
    except Exception as error:  # whatever is wrong with the file, it must not stop a service
        cause = str(error).partition("\n")[0].rstrip(".:")
        other = f", or the code of {' or '.join(plugins)} cannot run it" if plugins else ""
        raise EddywatchError(f"The model in {folder} is damaged{other}: {cause}.") from error
    return model


def with_thresholds(models: Iterable[Model], settings: EngineSettings) -> list[Model]:
    """These models under the settings' reporting thresholds, and under their own ids, so that a
    change holds at once and costs no state. A model that the user trained keeps its own
    thresholds, unless they are set."""
    wanted, is_set = (
        settings.reporting_threshold,
        "reporting_threshold" in settings.model_fields_set,
    )
    return [
        _WithThreshold(each.data, wanted)
        if (is_set or each.refit_of)
        and "structuring" in each.detectors
        and each.options_of("structuring")["threshold"] != wanted
        else each
        for each in models
    ]


@dataclass(frozen=True)
class _WithThreshold(Model):
    """A model that runs with another reporting threshold than it has saved."""

    threshold: float | str

    def options_of(self, detector: str) -> dict[str, Any]:
        saved = super().options_of(detector)
        return saved | {"threshold": self.threshold} if detector == "structuring" else saved


def check_fits(model: Model, settings: EngineSettings, window_us: int | None, name: str) -> None:
    """Refuses a model that was trained with another window, memory or options than are set.

    `name` is what the refusal calls the model.
    """
    if window_us not in (None, model.window_us):
        raise EddywatchError(
            f"{name} was trained on windows of {format_duration(model.window_us)}, and --window is "
            f"{format_duration(window_us)}. Train a model for that, or start afresh with "
            "the model's window."
        )
    for detector, options in settings.options_by_detector.items():
        if detector in model.detectors:
            saved = model.options_of(detector)
            changed = new_detector(detector, model.features, saved | options).options
            if changed.model_dump(mode="json") != saved:
                raise EddywatchError(
                    f"{name} was trained with other options for {detector}: {saved}. Train a model"
                    " with these, or leave --detector-options out to use the model's."
                )
    memory = memory_of(settings, model)
    trained = _flags_of(memory)
    if settings.horizon == memory.spans(model.window_us).horizon_us:
        settings = settings.model_copy(update={"horizon": None})
    for flag, given in _flags_of(memory_of(settings, None)).items():
        if given not in (None, trained[flag]):
            raise EddywatchError(
                f"{name} was trained with {_shown(flag, trained[flag])}, and {flag} is {given}. "
                f"Train a model with that, or leave {flag} out to use the model's."
            )


def memory_of(settings: EngineSettings, model: Model | None) -> GraphMemory:
    """The model's. Without a model that records one, the settings'."""
    given = GraphMemory(settings.account_memory, settings.pair_memory, settings.horizon)
    of_format_1 = replace(given, days=MEMORY_DAYS_1, fraud_keeps_pairs=True)
    return (model.memory or of_format_1) if model else given


def with_memory_of(settings: AnySettings, model: Model | None) -> AnySettings:
    """The settings that train a model which can take this one's place."""
    memory = memory_of(settings, model)
    changes = {"account_memory": memory.accounts, "pair_memory": memory.pairs}
    return settings.model_copy(update=changes | {"horizon": memory.horizon_us})


def memory_conflict(settings: EngineSettings, model: Model, in_force: Model | None) -> str | None:
    """Why a model cannot share a graph with the one in force, or with a cold start's, if so."""
    memories = [memory_of(settings, each) for each in (model, in_force)]
    if len({replace(each, days=GraphMemory.days).spans(model.window_us) for each in memories}) == 1:
        return None
    needed, kept = map(_flags_of, memories)
    flags = [flag for flag in needed if needed[flag] != kept[flag]]
    own, other = (" and ".join(_shown(f, each[f]) for f in flags) for each in (needed, kept))
    return (
        f"it needs {own}, and the graph is kept with {other}. "
        "Train a model with that, or start afresh with this one."
    )


def memory_refusal(
    settings: EngineSettings, models: Iterable[Model], in_force: Model | None
) -> str | None:
    """The first `memory_conflict` among these models, as a whole message."""
    for model in models:
        if cause := memory_conflict(settings, model, in_force):
            return f"Model {model.id} is refused: {cause}"
    return None


def label_delay_of(settings: EngineSettings, model: Model | None) -> int:
    if settings.label_delay is not None:
        return settings.label_delay
    return model.label_delay_us if model else DEFAULT_LABEL_DELAY_US


def recipe_of(settings: EngineSettings, window_us: int, model: Model | None = None) -> Recipe:
    recipe = Recipe(
        window_us,
        label_delay_of(settings, model),
        settings.chosen_detectors,
        settings.reporting_threshold,
        replace(memory_of(settings, model), days=GraphMemory.days),
        settings.seed,
        device_of(settings.device),
        options=settings.options_by_detector,
        capacity=settings.capacity,
        device_from=GPU_FROM if settings.device == "auto" else 0,
    )
    if all(each.needs_labels for each in recipe.new_detectors()):
        raise EddywatchError("--detectors: expected at least one that works without labels.")
    return recipe


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise EddywatchError(
            "The GPU ran out of memory. Nothing of this window was written, and a service resumes"
            " from its checkpoint: start again with --device cpu, or with more free GPU memory."
        ) from error


def _flags_of(memory: GraphMemory) -> dict[str, object]:
    horizon = memory.horizon_us and format_duration(memory.horizon_us)
    return {
        "--account-memory": memory.accounts,
        "--pair-memory": memory.pairs,
        "--horizon": horizon,
    }


def _shown(flag: str, value: object) -> str:
    return f"{flag} {value}" if value else f"the default {flag}"
