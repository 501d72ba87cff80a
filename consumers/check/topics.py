"""Whether the topics exist, may be used, and keep their records long enough."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from kafka import errors

from eddywatch.consumers.check.findings import Finding, attempt
from eddywatch.consumers.kafka.connecting import Denied
from eddywatch.consumers.kafka.interface import Topic
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.kafka.topics import TopicNeed, is_compacted
from eddywatch.consumers.kafka.withheld_topic import WITHOUT_IT, refuse_if_in_use
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.storage.checkpoints import KEEP
from eddywatch.stream.times import HOUR_US, format_duration

OUTAGE_US = 12 * HOUR_US
"""A topic should keep its records through a stop this long: a night."""


def check_topic(
    settings: Settings, client: ReadOnlyKafkaClient, need: TopicNeed
) -> Iterator[Finding]:
    subject = f"topic {need.name}"
    try:
        topic = client.topic(need.name)
        lacking = client.admin.lacking(need.name, *need.operations)
    except Denied:
        topic, lacking = None, list(need.operations)
    if lacking:
        yield Finding("fail", subject, f"Access is denied. Allow {' and '.join(lacking)} on it.")
    elif topic:
        yield from _check_existing(settings, client, need, topic)
    elif need.create_with:
        try:
            client.admin.create(need.name, need.create_with, validate_only=True)
        except Denied:
            yield Finding("fail", subject, "It does not exist. Create it, or allow Create on it.")
        else:
            yield Finding("ok", subject, "It does not exist, and `run` can create it.")
    elif need.name == settings.labels_topic:
        yield Finding("ok", subject, "It does not exist. `run` goes without labels until it does.")
    else:
        way_out = "Create it, or check --transactions-topic."
        yield Finding("fail", subject, f"It does not exist. `run` would wait for it. {way_out}")


def check_default_withheld(
    settings: Settings, client: ReadOnlyKafkaClient, need: TopicNeed
) -> Iterator[Finding]:
    """`run` can do without this topic, so its faults are only warnings."""

    def findings() -> Iterator[Finding]:
        refuse_if_in_use(settings, client, need.name)
        yield from check_topic(settings, client, need)

    for each in attempt(f"topic {need.name}", findings()):
        is_fault = each.verdict == "fail"
        yield replace(each, verdict="warn", text=f"{each.text} {WITHOUT_IT}") if is_fault else each


def _check_existing(
    settings: Settings, client: ReadOnlyKafkaClient, need: TopicNeed, topic: Topic
) -> Iterator[Finding]:
    subject, configs = f"topic {need.name}", client.admin.configs("topic", need.name)
    brokers = len(client.admin.brokers())
    faults = [*filter(None, [need.config_fault(configs), need.replication_fault(topic, brokers)])]
    yield from (Finding("fail", subject, fault) for fault in faults)
    if not faults:
        yield Finding("ok", subject, f"Partitions: {topic.partitions}. Replicas: {topic.replicas}.")
    if not configs and (need.compaction_loses or "Read" in need.operations):
        text = "Its retention and compaction were not checked, which takes DescribeConfigs on it."
        yield Finding("warn", subject, text)
    elif "Read" in need.operations and not faults:
        yield from (Finding("warn", subject, text) for text in _retention_risks(settings, configs))


def _retention_risks(settings: Settings, configs: Mapping[str, str]) -> Iterator[str]:
    if is_compacted(configs):
        yield "It is compacted, and a restart must read it as it was. Set cleanup.policy=delete."
    needed_us = KEEP * settings.checkpoint_interval + OUTAGE_US
    if 0 <= (kept_us := int(configs.get("retention.ms", -1)) * 1000) < needed_us:
        yield (
            f"It keeps records for {format_duration(kept_us)}, and `run` cannot resume once"
            f" records since its checkpoint have expired. Raise retention.ms to {needed_us // 1000}"
            f" or more, for {KEEP} checkpoints and a stop of {format_duration(OUTAGE_US)}."
        )


def check_committing(settings: Settings, client: ReadOnlyKafkaClient) -> Iterator[Finding]:
    name, brokers, refusal = settings.name, client.admin.brokers(), client.refusal_to_commit()
    setting = "transaction.state.log.replication.factor"
    copies = int(client.admin.configs("broker", str(min(brokers))).get(setting, 1))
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
