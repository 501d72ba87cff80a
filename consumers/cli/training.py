"""The `train` command."""

from functools import partial
from pathlib import Path

from eddywatch.consumers.cli import files
from eddywatch.consumers.cli.screen import say, show_logs, stderr, track
from eddywatch.consumers.engine.setup import explaining_out_of_memory, recipe_of
from eddywatch.consumers.settings import Settings
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.reading.spooled import Spooled
from eddywatch.stream.times import format_duration


def train_on_file(settings: Settings, path: Path, out: Path) -> None:
    show_logs()
    with files.open_history(path, settings) as history:
        out.mkdir(parents=True, exist_ok=True)  # if this fails, let it be before the long part
        files.tell_rejects(history)
        if not (history.labelled or settings.ignore_labels) and settings.is_default("label"):
            say(f"{path} has no labels. If it has them under another name, give that to --label.")
        recipe = recipe_of(settings, files.window_for(history, settings.window))
        files.tell_label_delay(history, recipe.label_delay_us)
        _train(history, recipe, settings, out)


def train_on_topics(settings: Settings, out: Path) -> None:
    from eddywatch.consumers.kafka.topic_history import TopicHistory

    show_logs()
    out.mkdir(parents=True, exist_ok=True)
    say(f"No FILE, so reading {settings.transactions_topic} at {settings.bootstrap_servers}.")
    with stderr.status("Reading") as status:
        history = TopicHistory(settings, lambda read: status.update(f"Reading: {read:,} records"))
    with history:
        if history.rejects:
            say(history.summary_of_rejects())
        recipe = recipe_of(settings, files.window_for(history, settings.window))
        _train(history, recipe, settings, out)


@explaining_out_of_memory()
def _train(history: Spooled, recipe: Recipe, settings: Settings, out: Path) -> None:
    windows = partial(history.windows, recipe.window_us)
    model = train(windows, recipe, Plan.of(windows, use_labels=not settings.ignore_labels), track)
    model.save(out)
    say(
        f"Saved model {model.id} in {out}: {history.usable:,} transactions, windows of"
        f" {format_duration(model.window_us)}, {'with' if model.supervised else 'without'} labels."
    )
