"""The last look before a start takes over: faults that would not stop it, but spoil its work."""

from collections.abc import Iterable
from contextlib import closing

from eddywatch.consumers.engine.setup import memory_refusal
from eddywatch.consumers.kafka.batch import Record
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.recovery.resuming import Recovered
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import InputProfile, TransactionDecoder

WATCH_S = 5
"""A healthy instance commits every two seconds, even in a lull."""

MIN_REJECTS = 20
"""A few bad records say nothing about the settings."""

_GARBAGE = {"empty", "too_large", "too_deep", "not_utf8", "not_json", "not_object"}
"""Rejects that no setting would cure."""


def preflight(context: Context, recovered: Recovered) -> None:
    """Refuses such a fault while another instance is at work. After a crash, to go on with it is
    better than to stay down."""
    settings, engine = context.settings, recovered.pipeline.engine
    desired = context.models.desired(engine.rollout.desired)
    misfit = memory_refusal(settings, desired.models, engine.model or desired.model)
    if misfit and recovered.is_new:  # there is no model from before to go on with
        raise EddywatchError(misfit)
    if not recovered.end.entry:
        return
    with closing(ReadOnlyKafkaClient(settings)) as client:
        checks_mapping = bool(recovered.pipeline.mapping_check)
        fault = context.models.refusal or misfit or _reading_fault(settings, client, checks_mapping)
        if fault and client.sees_commits(WATCH_S):
            raise EddywatchError(
                f"{fault} The instance that runs as {settings.name!r} goes on; to start this one"
                " all the same, stop that first."
            )


def _reading_fault(
    settings: Settings, client: ReadOnlyKafkaClient, checks_mapping: bool
) -> str | None:
    """Both ends of the topic must show it, or a flood of bad records would prevent a start."""
    topic = settings.transactions_topic
    fault = _fault_in(client.latest(topic), settings, checks_mapping)
    return fault if fault and _fault_in(client.earliest(topic), settings, checks_mapping) else None


def _fault_in(
    sample: Iterable[tuple[str, Record]], settings: Settings, checks_mapping: bool
) -> str | None:
    """It quotes no record, since it goes to the log. A Schema Registry that refuses, raises.

    A new graph's `MappingCheck` would stop the service after the takeover, so it is made here too.
    """
    rows = [(record.value, position, record.timestamp * 1000) for position, record in sample]
    if not rows:
        return None
    decoded = TransactionDecoder(settings).decode(*map(list, zip(*rows, strict=True)))
    rejects = [each for each in decoded.rejects if each.code not in _GARBAGE]
    if len(rejects) < MIN_REJECTS or len(rejects) <= len(decoded.kept):
        return _misreading(decoded.profile, settings) if checks_mapping else None
    return (
        f"These settings would reject {len(rejects):,} of the latest {len(rows):,} records of"
        f" {settings.transactions_topic}, such as {rejects[-1].position} as {rejects[-1].code}."
        " `eddywatch check` with the same settings says why, and suggests a mapping."
    )


def _misreading(profile: InputProfile, settings: Settings) -> str | None:
    try:
        profile.check(settings)
    except EddywatchError as error:
        return f"Cannot use the topic {settings.transactions_topic}: {str(error).rstrip('.')}."
    return None
