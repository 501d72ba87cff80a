"""Whether the state folder is usable, and whether `run` could start from what is there."""

import os
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import NoReturn

from eddywatch.consumers.check.findings import Finding
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.engine.setup import memory_refusal
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.service.checkpointing.checkpointer import Checkpointer
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.journal import JournalEntry
from eddywatch.consumers.service.models.files import ModelFiles
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.service.processor import PartitionProcessor
from eddywatch.consumers.service.recovery.recovery_point import find_recovery_point
from eddywatch.consumers.service.recovery.resuming import ResetNeeded, recover
from eddywatch.consumers.service.recovery.state_folder import state_folder
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.storage.checkpoints import KEEP, Checkpoints
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import now_us

MIN_FREE_BYTES = 100 * 2**20
_SUBJECT = "state folder"


def check_folder(settings: Settings) -> Iterator[Finding]:
    folder = state_folder(settings)
    yield from _check_bucket(folder) if isinstance(folder, str) else _check_disk(folder.absolute())


def _check_bucket(url: str) -> Iterator[Finding]:
    """Opening it writes and deletes an object, the only way to learn that this is allowed."""
    count = len(Checkpoints(url).names())
    yield Finding("ok", _SUBJECT, f"{url} can be written to. Checkpoints: {count}.")
    if (free := shutil.disk_usage(gettempdir()).free) < MIN_FREE_BYTES:
        text = f"Checkpoints pass through {gettempdir()}, with {free // 2**20:,} MiB free."
        yield Finding("warn", _SUBJECT, f"{text} Make room, or set TMPDIR.")


def _check_disk(folder: Path) -> Iterator[Finding]:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        text = f"Cannot write to {nearest}. Allow that, or choose another --state-dir."
        yield Finding("fail", _SUBJECT, text)
        return
    free = shutil.disk_usage(nearest).free
    largest = max((each.stat().st_size for each in folder.glob("*.checkpoint")), default=0)
    is_tight = free < max(MIN_FREE_BYTES, KEEP * largest)
    text = f"{folder}, with {free // 2**20:,} MiB free.{' Make room.' if is_tight else ''}"
    yield Finding("warn" if is_tight else "ok", _SUBJECT, text)
    if nearest == folder and folder.stat().st_mode & 0o077:
        yield Finding("warn", _SUBJECT, "Others than its owner may enter it. Set its mode to 700.")


class _WouldResume(Exception):
    """The end of a rehearsal that would restore a checkpoint."""


class _WouldBegin(Exception):
    """The end of one that would begin with an empty graph, at first or to replay the journal."""


class _Rehearsal(Pipeline):
    """A pipeline that ends a recovery where its checks are done and its work would begin."""

    def begin(self, entry: JournalEntry, *_: object, **__: object) -> NoReturn:
        raise _WouldBegin

    def restore(self, entry: JournalEntry, *_: object, **__: object) -> NoReturn:
        raise _WouldResume(f"It would resume from the checkpoint of commit {entry.number:,}.")


def check_resuming(settings: Settings, client: ReadOnlyKafkaClient) -> Iterator[Finding]:
    folder = state_folder(settings)
    try:
        with TemporaryDirectory() as empty:  # since opening a missing folder would create it
            is_missing = isinstance(folder, Path) and not folder.is_dir()
            storage = Checkpoints(Path(empty) if is_missing else folder)
            context = _context(settings.model_copy(update={"allow_reset": False}), storage)
            yield _rehearse(context, client)
    except EddywatchError as error:
        will_reset = settings.allow_reset and isinstance(error, ResetNeeded)
        yield Finding("warn" if will_reset else "fail", "start", str(error))


def _rehearse(context: Context, client: ReadOnlyKafkaClient) -> Finding:
    point = find_recovery_point(context, client, context.storage.load)
    offered = context.models.desired(DesiredModels())
    in_force = (point.checkpoint and point.checkpoint[1]) or offered.model
    if misfit := memory_refusal(context.settings, offered.models, in_force):
        raise EddywatchError(misfit)
    try:
        recover(context, client, point)
    except _WouldResume as start:
        return Finding("ok", "start", str(start))
    except _WouldBegin:
        if entries := point.entries:
            text = f"No checkpoint is usable, so it would replay all {len(entries) - 1:,} commits."
            return Finding("warn", "start", f"{text} Check --state-dir.")
    return Finding("ok", "start", "It would start with an empty graph.")


def _context(settings: Settings, storage: Checkpoints) -> Context:
    def rehearsal() -> Pipeline:
        assert files.window_us
        engine = Engine(settings, files.window_us, files.desired(DesiredModels()).model)
        return _Rehearsal(settings, files.window_us, engine)

    files = ModelFiles(settings)
    metrics = Metrics((), (), Health(settings.stall_timeout, now_us))
    processor = PartitionProcessor(settings, metrics, now_us)
    checkpointer, never = Checkpointer(storage, Executor(), metrics, now_us), threading.Event()
    return Context(
        settings, processor, checkpointer, rehearsal, metrics, now_us, never, models=files
    )
