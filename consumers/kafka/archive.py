"""What the topics hold now of alerts, withheld records and labels, for looking things up."""

import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Self

from eddywatch.consumers.kafka.alert_messages import (
    Alert,
    AlertMessage,
    Flagged,
    WithheldMessage,
    parse_as,
)
from eddywatch.consumers.kafka.batch import Batch
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import DAY_US, format_instant

if TYPE_CHECKING:
    from eddywatch.stream.labels import LabelBatch, Verdict

_CLOCK_MARGIN_US = DAY_US
"""An alert is written after its transaction's time, unless a clock is wrong. So a search for a
period skips what was written earlier than this and --max-clock-skew before it."""

logger = logging.getLogger(__name__)


class Archive:
    """A reader of committed records, which joins no group and stops at each topic's present end.

    It reads one partition after another, so only the alerts of one case are sure to be in order.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._client = settings, ReadOnlyKafkaClient(settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def alerts(
        self, since_us: int | None = None, form: type[AlertMessage] = AlertMessage
    ) -> Iterator[Alert]:
        """All from that time on, and maybe earlier ones."""
        if not self._client.topic(topic := self._settings.alerts_topic):
            raise EddywatchError(
                f"There is no topic {topic}. `eddywatch run` creates it; if that has run, check"
                " --alerts-topic and --bootstrap-servers."
            )
        return self._read(topic, form, since_us)

    def withheld(self, since_us: int | None = None) -> Iterator[Alert]:
        """Likewise. Without the topic there are none, and the log says so."""
        topic = self.withheld_topic()
        return self._read(topic, WithheldMessage, since_us) if topic else iter(())

    def withheld_topic(self) -> str | None:
        """Its name, if it can be read. A service may run without one, so that is no error."""
        if not (topic := self._settings.withheld_destination):
            fault = "--withheld-topic is none"
        elif not self._client.admin.may_read(topic):
            fault = f"it takes Read on the topic {topic}"
        elif not self._client.topic(topic):
            fault = f"there is no topic {topic}"
        else:
            return topic
        logger.warning("What was withheld is left out: %s.", fault)
        return None

    def labels(self, keep: Callable[[bytes], bool] = bool) -> Iterator["LabelBatch"]:
        """The labels and verdicts. The service reports the bad ones, so this only skips them."""
        from eddywatch.stream.reading.label_messages import LabelDecoder  # slow to import

        decoder, client = LabelDecoder(self._settings), self._client
        for batch in client.between(*client.extent(self._settings.labels_topic)):
            kept = [each for each in batch if keep(each.value or b"")]
            yield decoder.decode(*Batch.of(batch.partition, kept).messages).batch

    def verdicts(self) -> Iterator["Verdict"]:
        """Quicker than `labels`, since it decodes no JSON that cannot be a verdict."""
        for batch in self.labels(lambda value: b"alert_id" in value or not value.startswith(b"{")):
            yield from batch.verdicts()

    def _read(self, topic: str, form: type[Flagged], since_us: int | None) -> Iterator[Alert]:
        start, foreign, first = "earliest", 0, ""
        if since_us is not None:
            margin_us = _CLOCK_MARGIN_US + self._settings.max_clock_skew
            start = format_instant(max(since_us - margin_us, 0))
        for batch in self._client.between(*self._client.extent(topic, start)):
            for record in batch:
                if parsed := parse_as(form, record.value):
                    yield parsed
                else:
                    foreign, first = foreign + 1, first or f"{batch.partition}:{record.offset}"
        if foreign:
            logger.warning("Skipped %d messages of another form; first %s", foreign, first)
