"""Whether today's settings and topics are the ones that the saved state grew under."""

from collections.abc import Mapping
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from eddywatch.consumers.kafka.interface import (
    Offsets,
    ReadOnlyClient,
    Topic,
    partitions_of,
    topic_of,
)
from eddywatch.consumers.service.journal import CannotResume, JournalEntry
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import MEANING, Fields, flag
from eddywatch.stream.reading import files_of
from eddywatch.stream.times import format_duration

_GRAPH = {"account_memory", "pair_memory", "seed", "detector_options"}
_SINCE_FORMAT_1 = {"arrival", "association", "schemes"}


def fixed_settings(settings: Settings, new: Pipeline) -> dict[str, Any]:
    """What decides a record's meaning, the graph or a cold start's model.

    The detectors that release 0.1.0 lacked are left out, since its states were saved without them.
    """
    return {
        "window": format_duration(new.buffer.window_us),
        "detectors": ",".join(sorted(set(settings.chosen_detectors) - _SINCE_FORMAT_1)),
        "horizon": settings.horizon and format_duration(settings.horizon),
        "step": settings.step and format_duration(settings.step),
        **settings.model_dump(include=MEANING - {"step"} | _GRAPH),
    }


def check_settings(saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """A setting that is newer than the saved state counts as having had its default.

    Release 0.1.0 also saved the reporting threshold, which is now free to change. It ignored
    currencies, so its states fit `--currency none` too.
    """
    defaults = {name: Fields.model_fields[name].default for name in MEANING} | {"horizon": None}
    if now["currency"] == "none":
        defaults["currency"] = "none"
    for name, was in (defaults | dict(saved)).items():
        if name != "reporting_threshold" and now[name] != was:
            raise CannotResume(f"{flag(name)} was {_shown(was)} and is now {_shown(now[name])}")


def prime_digest(path: Path | None) -> str | None:
    """Of all its files' bytes, in their order."""
    if path is None:
        return None
    digest = sha256()
    try:
        for each in files_of(path):
            if not each.is_file():
                raise EddywatchError(f"Cannot use {each}: there is no such file. Check --prime.")
            with each.open("rb") as file:
                file_digest(file, lambda: digest)
    except OSError as error:
        raise EddywatchError(f"Cannot use {path}: {error.strerror}. Check --prime.") from None
    return digest.hexdigest()


def check_topics(settings: Settings, topics: Mapping[str, Topic], last: JournalEntry) -> None:
    """The labels topic is free to appear, or to be named, until it has been read."""
    names = (settings.transactions_topic, settings.labels_topic)
    for (was, topic_id), name in zip(last.topic_ids.items(), names, strict=False):
        if was != name:
            raise CannotResume(f"the input was {was} and is now {name}")
        if name not in topics:
            raise CannotResume(f"the topic {name} has been deleted")
        known_partitions = sum(topic_of(each) == name for each in last.offsets)
        if not topics[name].may_be(topic_id) or topics[name].partitions < known_partitions:
            raise CannotResume(f"the topic {name} has been deleted and created again")


class Extent:
    """The range of offsets that each partition still holds."""

    def __init__(self, client: ReadOnlyClient, topics: Mapping[str, Topic]) -> None:
        self._topics = topics
        self.partitions = [each for item in topics.items() for each in partitions_of(*item)]
        self._earliest = client.offsets_at(self.partitions, "earliest")
        self._latest = client.offsets_at(self.partitions, "latest")

    def gaps(self, first: JournalEntry, last: JournalEntry) -> list[str]:
        """In words, what is missing from the first entry on."""
        expired = [
            f"offsets {needed} to {self._earliest[name] - 1} of {name} have expired"
            for name, needed in self._left_off(first).items()
            if needed < self._earliest[name]
        ]
        return expired + [
            f"{name} was read up to {read} and now ends at {self._latest[name]}"
            for name, read in self._left_off(last).items()
            if read > self._latest[name]
        ]

    def nearest(self, entry: JournalEntry) -> Offsets:
        """Where the entry left off, as far as that place still exists."""
        return {
            name: min(max(at, self._earliest[name]), self._latest[name])
            for name, at in self._left_off(entry).items()
        }

    def _left_off(self, entry: JournalEntry) -> Offsets:
        """A partition added since starts at 0, and a topic that it did not know where it can."""
        return self._earliest | {
            partition: entry.offsets.get(partition, 0)
            for name, topic in self._topics.items()
            if name in entry.topic_ids and topic.may_be(entry.topic_ids[name])
            for partition in partitions_of(name, topic)
        }


def _shown(value: object) -> object:
    return "unset" if value in (None, "") else value
