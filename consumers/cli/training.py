"""The `train` command."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from eddywatch.consumers.cli import files
from eddywatch.consumers.cli.formats import MODEL
from eddywatch.consumers.cli.outputs import Output, making_folder, writing
from eddywatch.consumers.cli.screen import say, show_logs, stderr, track
from eddywatch.consumers.engine.setup import explaining_out_of_memory, recipe_of
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.io.scratch import ScratchFolder
from eddywatch.stream.reading.spooled import SpooledHistory
from eddywatch.stream.times import format_duration

if TYPE_CHECKING:
    from eddywatch.consumers.kafka.topic_history import TopicHistory


def train_on_file(settings: Settings, paths: Sequence[Path], out: Path, inputs: list[Path]) -> None:
    show_logs()
    with _model_file(out, inputs, paths) as output, files.open_history(paths, settings) as history:
        files.tell_rejects(history)
        if not (history.labelled or settings.ignore_labels) and settings.is_default("label"):
            way_out = "If it has them under another name, give that to --label."
            say(f"{history.name} has no labels. {way_out}")
        recipe = recipe_of(settings, files.window_for(history, settings.window))
        files.tell_label_delay(history, recipe.label_delay_us)
        model = _train(history, recipe, settings, output)
    _tell_saved(model, history, out)


def train_on_topics(settings: Settings, out: Path, inputs: list[Path]) -> None:
    show_logs()
    with _model_file(out, inputs) as output, _read_topics(settings) as history:
        recipe = recipe_of(settings, files.window_for(history, settings.window))
        recipe = replace(recipe, account_labels=history.account_labels)
        model = _train(history, recipe, settings, output)
    _tell_saved(model, history, out)


@contextmanager
def _model_file(out: Path, inputs: list[Path], histories: Sequence[Path] = ()) -> Iterator[Output]:
    with making_folder(out), writing({MODEL: out / FILE_NAME}, inputs, histories) as outputs:
        yield outputs[MODEL]


@contextmanager
def _read_topics(settings: Settings) -> Iterator["TopicHistory"]:
    from eddywatch.consumers.kafka.topic_history import TopicHistory

    say(f"No FILE, so reading {settings.transactions_topic} at {settings.bootstrap_servers}.")
    rates = files.rates_in(settings)
    with stderr.status("Reading") as status:
        history = TopicHistory(
            settings, lambda read: status.update(f"Reading: {read:,} records"), rates=rates
        )
    with history:
        if history.rejects:
            say(history.summary_of_rejects())
        files.tell_contents(history, rates)
        yield history


@explaining_out_of_memory()
def _train(history: SpooledHistory, recipe: Recipe, settings: Settings, output: Output) -> Model:
    windows = partial(history.windows, recipe.window_us)
    model = train(windows, recipe, Plan.of(windows, use_labels=not settings.ignore_labels), track)
    with ScratchFolder("eddywatch-") as folder:
        model.save(Path(folder))
        output.write(Path(folder, FILE_NAME).read_bytes())
    return model


def _tell_saved(model: Model, history: SpooledHistory, out: Path) -> None:
    say(
        f"Saved model {model.id} in {out}: {history.usable:,} transactions, windows of"
        f" {format_duration(model.window_us)}, {'with' if model.supervised else 'without'} labels."
    )
