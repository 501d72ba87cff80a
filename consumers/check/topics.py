"""Whether the topics exist, may be used, and keep their records long enough."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kafka import errors

from eddywatch.consumers.check.findings import Finding
from eddywatch.consumers.kafka.clients import Denied
from eddywatch.consumers.kafka.probe import Probe
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.storage.checkpoints import KEEP
from eddywatch.stream.times import HOUR_US, format_duration

OUTAGE_US = 12 * HOUR_US
"""A topic should keep its records through a stop this long: a night."""


class Need(NamedTuple):
    topic: str
    operations: tuple[str, ...]
    if_missing: str = ""
    """What `run` does without a topic that it does not create."""


def needs(settings: Settings) -> list[Need]:
    waits = "`run` would wait for it. Create it, or check --transactions-topic."
    return [
        Need(settings.transactions_topic, ("Read",), waits),
        Need(settings.labels_topic, ("Read",), "`run` goes without labels until it does."),
        Need(settings.alerts_topic, ("Write",)),
        Need(settings.rejected_topic, ("Write",)),
        Need(settings.journal_topic, ("Read", "Write")),
    ]


def check_topic(settings: Settings, probe: Probe, need: Need) -> Iterator[Finding]:
    subject = f"topic {need.topic}"
    try:
        topic = probe.topic(need.topic)
        lacking = probe.lacking(need.topic, *need.operations)
    except Denied:
        topic, lacking = None, list(need.operations)
    if lacking:
        yield Finding("fail", subject, f"Access is denied. Allow {' and '.join(lacking)} on it.")
    elif topic:
        yield Finding("ok", subject, f"Partitions: {topic.partitions}.")
        if "Read" in need.operations:
            for text in _retention_risks(settings, probe.configs("topic", need.topic)):
                yield Finding("warn", subject, text)
    elif need.if_missing:
        is_vital = need.topic == settings.transactions_topic
        text = f"It does not exist. {need.if_missing}"
        yield Finding("fail" if is_vital else "ok", subject, text)
    else:
        try:
            probe.rehearse_creating(need.topic)
        except Denied:
            yield Finding("fail", subject, "It does not exist. Create it, or allow Create on it.")
        else:
            yield Finding("ok", subject, "It does not exist, and `run` can create it.")


def _retention_risks(settings: Settings, configs: Mapping[str, str]) -> Iterator[str]:
    if not configs:
        yield "Its retention was not checked, which takes DescribeConfigs. `run` needs no such ACL."
    if "compact" in configs.get("cleanup.policy", ""):
        yield "It is compacted, and a restart must read it as it was. Set cleanup.policy=delete."
    needed_us = KEEP * settings.checkpoint_interval + OUTAGE_US
    if 0 <= (kept_us := int(configs.get("retention.ms", -1)) * 1000) < needed_us:
        yield (
            f"It keeps records for {format_duration(kept_us)}, and `run` cannot resume once"
            f" records since its checkpoint have expired. Raise retention.ms to {needed_us // 1000}"
            f" or more, for {KEEP} checkpoints and a stop of {format_duration(OUTAGE_US)}."
        )


def check_committing(settings: Settings, probe: Probe) -> Iterator[Finding]:
    name, brokers, refusal = settings.name, probe.brokers(), probe.refusal_to_commit()
    setting = "transaction.state.log.replication.factor"
    copies = int(probe.configs("broker", str(min(brokers))).get(setting, 1))
    if refusal is errors.TransactionalIdAuthorizationFailedError:
        text = f"Allow Write on the transactional id {name}, and check Read on the group {name}."
        yield Finding("fail", "commits", f"Access is denied. {text}")
    elif refusal is errors.GroupAuthorizationFailedError:
        yield Finding("fail", "commits", f"Access is denied. Allow Read on the group {name}.")
    elif copies > len(brokers):
        text = f"{setting} is {copies}, with only {len(brokers)} brokers. Lower it and its min.isr."
        yield Finding("warn", "commits", text)
    else:
        yield Finding("ok", "commits", f"The transactional id and the group {name} may be used.")
