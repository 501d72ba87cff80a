"""The topics as a history to train on. Reading them joins no group and fences nobody."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing

import duckdb

from eddywatch.consumers.engine.setup import label_delay_of
from eddywatch.consumers.kafka.bulk.unpacking import unpack_in_bulk
from eddywatch.consumers.kafka.interface import Offsets
from eddywatch.consumers.kafka.outcomes import FUTURE_TIME
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.kafka.topic_labels import TopicLabels, read_labels
from eddywatch.consumers.settings import Settings
from eddywatch.stream.erasure import ErasureFilter, requests_in
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.labels import LabelBatch
from eddywatch.stream.rates import Rates
from eddywatch.stream.reading import InputProfile, TransactionDecoder
from eddywatch.stream.reading.spooled import SpooledHistory
from eddywatch.stream.times import now_us
from eddywatch.stream.transactions import Transactions

logger = logging.getLogger(__name__)


class TopicHistory(SpooledHistory):
    """The transactions topic, copied to disk from --start-from to its present end.

    `progress` is told the number of records read so far.
    """

    def __init__(
        self,
        settings: Settings,
        progress: Callable[[int], object] = int,
        *,
        rates: Rates | None = None,
    ) -> None:
        super().__init__(settings, rates)
        self._settings, self._progress, self._now_us = settings, progress, now_us()
        self.read, self.rejects = 0, Counter[str]()
        self._profile = InputProfile()
        try:
            with closing(ReadOnlyKafkaClient(settings, unpack_in_bulk)) as self._client:
                self._load()
        except duckdb.Error as error:
            self.close()
            cause = str(error).strip().partition("\n")[0]
            raise EddywatchError(f"Cannot sort the history in {self._scratch}: {cause}") from error
        except BaseException:
            self.close()
            raise

    def summary_of_rejects(self) -> str:
        counts = ", ".join(f"{count:,} {code}" for code, count in self.rejects.most_common())
        return f"Rejected {self.rejects.total():,} of {self.read:,} records: {counts}."

    def _load(self) -> None:
        settings, topic = self._settings, self._settings.transactions_topic
        starts, ends = self._client.extent(topic, settings.start_from)
        if not ends:
            raise EddywatchError(f"There is no topic {topic}. Check --transactions-topic.")
        read = self._read_labels_topic()
        erased = ErasureFilter.of(requests_in(read))
        read = read.take(~(read.is_erasure | erased.covers(read)))
        labels = None if settings.ignore_labels else self._labels(read, starts, ends)
        self.account_labels = labels.on_accounts if labels is not None else LabelBatch()
        parts = map(erased.remove_from, self._transactions(starts, ends))
        self._fill(map(labels.attach, parts) if labels else parts)
        try:
            self._profile.check(settings)
        except EddywatchError as error:
            raise EddywatchError(f"Cannot use the topic {topic}: {error}") from None
        if not self.usable:
            why = f"{self.summary_of_rejects()} `eddywatch check` helps to map the fields."
            raise EddywatchError(
                f"The topic {topic} has no usable transaction from {settings.start_from} on. "
                + (why if self.rejects else "Check --start-from.")
            )

    def _read_labels_topic(self) -> LabelBatch:
        """It has the requests to erase too, but --ignore-labels works without the right to it."""
        settings, topic = self._settings, self._settings.labels_topic
        if settings.ignore_labels and not self._client.admin.may_read(topic):
            logger.warning("Without Read on the topic %s, erased accounts are not left out.", topic)
            return LabelBatch()
        messages = self._client.between(*self._client.extent(topic, settings.start_from))
        return read_labels(messages, settings, self._now_us + settings.max_clock_skew)

    def _labels(self, read: LabelBatch, starts: Offsets, ends: Offsets) -> TopicLabels:
        settings = self._settings
        return TopicLabels(
            read,
            lambda: self._client.between(*self._client.extent(settings.alerts_topic)),
            lambda: self._client.between(starts, ends),
            settings,
            settled_us=self._now_us - label_delay_of(settings, None),
        )

    def _transactions(self, starts: Offsets, ends: Offsets) -> Iterator[Transactions]:
        decoder = TransactionDecoder(self._settings)
        latest_us = self._now_us + self._settings.max_clock_skew
        for batch in self._client.between(starts, ends):
            decoded = decoder.decode(*batch.messages)
            self._profile += decoded.profile
            is_ahead = decoded.transactions["ts_us"] > latest_us
            usable = decoded.transactions.take(~is_ahead)
            self.rejects.update(reject.code for reject in decoded.rejects)
            self.rejects.update([FUTURE_TIME] * int(is_ahead.sum()))
            self.read += len(batch)
            self._progress(self.read)
            yield usable
