"""What the service would have committed, had it never been stopped.

On a live stream, alerts depend on the order in which records were read, and on when windows were
decided. So this takes those from the journal, and has one engine decide afresh what alerts.
"""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.rollout import DesiredModels, Find
from eddywatch.consumers.engine.setup import model_and_window
from eddywatch.consumers.kafka.interface import Consumer, Offsets
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.service.commit import Commit
from eddywatch.consumers.service.journal import JournalEntry, read_entries
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.service.processor import PartitionProcessor
from eddywatch.consumers.service.replay_fetcher import ReplayFetcher
from eddywatch.consumers.settings import Settings
from eddywatch.stream.times import now_us
from eddywatch.stream.transactions import Window


def unbroken_commits(settings: Settings, primed: Iterable[Window] = ()) -> list[Commit]:
    """For a service on a real cluster that has had no reset, and no model but these settings'."""
    model, window_us = model_and_window(settings)
    pipeline = Pipeline(settings, window_us, Engine(settings, window_us, None, refits=False))
    with closing(ReadOnlyKafkaClient(settings)) as client:
        entries = [entry for _, entry in read_entries(client.journal(0))]
        return follow(pipeline, settings, entries, client, lambda _: model, primed)


def follow(
    pipeline: Pipeline,
    settings: Settings,
    journal: Sequence[JournalEntry],
    consumer: Consumer,
    find: Find,
    primed: Iterable[Window] = (),
) -> list[Commit]:
    """Takes a new pipeline through the journal's steps, and gives what it would commit."""
    processor = PartitionProcessor(settings, Metrics((), (), Health(1, now_us)), now_us)
    fetcher = ReplayFetcher(consumer, dict.fromkeys(journal[-1].offsets, 0) | journal[0].offsets)
    found, commits = partial(DesiredModels.found, find=find), []

    def read_through(offsets: Offsets, entry: JournalEntry) -> None:
        for summary in processor.process(fetcher.take(offsets), entry.from_future):
            pipeline.add(summary, 0)

    pipeline.begin(journal[0], journal[0].origin, primed, found(journal[0].desired))
    for entry in journal[1:]:
        while not fetcher.fetch_towards(entry.offsets):
            pass
        for step in entry.steps:
            read_through(step.offsets, entry)
            if step.action == "configure":
                desired = found(entry.desired) if entry.desired != pipeline.entry.desired else None
                pipeline.configure(step.offsets, pipeline.files.after(entry, settings), desired)
            else:
                pipeline.take(step)
        read_through(entry.offsets, entry)
        commits.append(pipeline.seal(entry.offsets, {}))
    return commits
