"""Follows the alerts topic, and the withheld topic if asked to."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing

from eddywatch.consumers.kafka.alert_messages import (
    Alert,
    AlertMessage,
    Flagged,
    WithheldMessage,
    parse_as,
)
from eddywatch.consumers.kafka.connecting import Admin, explained, open_consumer
from eddywatch.consumers.settings.kafka import ClusterSettings

logger = logging.getLogger(__name__)


def follow(
    settings: ClusterSettings, stop: threading.Event, withheld_topic: str | None = None
) -> Iterator[Alert]:
    """Every committed alert from the oldest on, until `stop`. A missing topic is waited for."""
    forms: dict[str, type[Flagged]] = {withheld_topic: WithheldMessage} if withheld_topic else {}
    forms[settings.alerts_topic] = AlertMessage
    with closing(Admin(settings)) as admin:
        if not admin.topic(settings.alerts_topic):
            logger.warning(
                "Waiting for the topic %s, which does not exist. `eddywatch run` creates it;"
                " if that is running, check --alerts-topic and --bootstrap-servers.",
                settings.alerts_topic,
            )
    consumer = open_consumer(settings, auto_offset_reset="earliest", metadata_max_age_ms=1000)
    with closing(consumer), explained(settings, f"reading {' and '.join(forms)}"):
        consumer.subscribe([*forms])
        while not stop.is_set():
            for (topic, number), records in consumer.poll(timeout_ms=200).items():
                for record in records:
                    if alert := parse_as(forms[topic], record.value):
                        yield alert
                    else:
                        logger.warning("%s:%d:%d is not an alert", topic, number, record.offset)
