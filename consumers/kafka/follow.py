"""Follows the alerts topic."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import orjson
from pydantic import BaseModel

from eddywatch.consumers.kafka.connecting import Admin, explained, open_consumer
from eddywatch.consumers.settings.kafka import ClusterSettings

logger = logging.getLogger(__name__)


class _AlertTransaction(BaseModel, strict=True):
    """The transaction in an `_AlertMessage`."""

    src: str
    dst: str
    amount: float | None
    ts: str


class _AlertReason(BaseModel, strict=True):
    """A reason in an `_AlertMessage`."""

    code: str
    text: str


class _AlertMessage(BaseModel, strict=True):
    """The fields that a message needs to be shown as an alert. Others may write there too."""

    alert_id: str
    case_id: str
    transaction: _AlertTransaction
    warm_up: bool
    score: float
    reasons: list[_AlertReason]


def follow(settings: ClusterSettings, stop: threading.Event) -> Iterator[dict[str, Any]]:
    """Every committed alert from the oldest on, until `stop`. A missing topic is waited for."""
    with closing(Admin(settings)) as admin:
        if not admin.topic(settings.alerts_topic):
            logger.warning(
                "Waiting for the topic %s, which does not exist. `eddywatch run` creates it;"
                " if that is running, check --alerts-topic and --bootstrap-servers.",
                settings.alerts_topic,
            )
    consumer = open_consumer(settings, auto_offset_reset="earliest", metadata_max_age_ms=1000)
    with closing(consumer), explained(settings, f"reading {settings.alerts_topic}"):
        consumer.subscribe([settings.alerts_topic])
        while not stop.is_set():
            for records in consumer.poll(timeout_ms=200).values():
                yield from filter(None, map(_alert_in, records))


def _alert_in(record: Any) -> dict[str, Any] | None:
    try:
        alert: dict[str, Any] = orjson.loads(record.value)
        _AlertMessage.model_validate_json(record.value)
    except ValueError:
        logger.warning("%s:%d:%d is not an alert", record.topic, record.partition, record.offset)
        return None
    return alert
