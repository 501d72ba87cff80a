"""Runs every check of `eddywatch check`, in order."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.check.findings import Finding, attempt
from eddywatch.consumers.check.records import Sample, check_labels, check_transactions
from eddywatch.consumers.check.state import check_folder, check_resuming
from eddywatch.consumers.check.topics import check_committing, check_default_withheld, check_topic
from eddywatch.consumers.engine.devices import DeviceChooser
from eddywatch.consumers.engine.setup import load_model, model_and_window
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.kafka.topics import topic_needs
from eddywatch.consumers.metrics.server import listening
from eddywatch.consumers.service.models.files import DEFAULT_WINDOW_US
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.systems import refuse_on_windows
from eddywatch.models.rules.rule_set import RuleSet
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.rates import Rates
from eddywatch.stream.reading import files_of
from eddywatch.stream.times import format_duration, now_us


def check(settings: Settings) -> Iterator[Finding]:
    refuse_on_windows("`eddywatch run`")
    can_score = True
    local_checks = {"model": _model, "device": _device, "allow-list": _allow_list}
    local_checks |= {"rules": _rules, "rates": _rates}
    for subject, local in local_checks.items():
        can_score &= yield from attempt(subject, local(settings))
    yield from _prime(settings)
    yield from _metrics_port(settings)
    yield from attempt("connection", _cluster(settings, can_score))


def _cluster(settings: Settings, can_score: bool) -> Iterator[Finding]:
    with closing(ReadOnlyKafkaClient(settings)) as client:
        yield from _connection(settings, client)
        usable = set()
        for need in topic_needs(settings):
            if need.is_optional:
                yield from check_default_withheld(settings, client, need)
            elif (yield from attempt(f"topic {need.name}", check_topic(settings, client, need))):
                usable.add(need.name)
        yield from attempt("commits", check_committing(settings, client))
        if (topic := settings.transactions_topic) in usable:
            yield from attempt("records", _records(settings, client.latest(topic)))
        if (topic := settings.labels_topic) in usable and client.topic(topic):
            yield from attempt("labels", check_labels(settings, client.latest(topic)))
        has_folder = yield from attempt("state folder", check_folder(settings))
        read_at_start = {settings.transactions_topic, settings.labels_topic, settings.journal_topic}
        if can_score and has_folder and read_at_start <= usable:
            yield from attempt("start", check_resuming(settings, client))


def _connection(settings: Settings, client: ReadOnlyKafkaClient) -> Iterator[Finding]:
    how = settings.protocol + (f" and {settings.sasl_mechanism}" if settings.uses_sasl else "")
    brokers = ", ".join(client.admin.brokers().values())
    yield Finding("ok", "connection", f"{how}, to a cluster with brokers at {brokers}.")
    if settings.protocol == "SASL_PLAINTEXT":
        yield Finding("warn", "connection", "Credentials and records travel without TLS.")
    if not settings.tls_check_hostname:
        text = "Host names are not verified, so any certificate from the authority is accepted."
        yield Finding("warn", "connection", text)
    if settings.schema_registry_password and str(settings.schema_registry).startswith("http:"):
        yield Finding("warn", "connection", "The Schema Registry's password travels without TLS.")


def _model(settings: Settings) -> Iterator[Finding]:
    model, window_us = model_and_window(settings)
    which = f"Model {model.id}" if model else "No --model, so `run` trains on its first windows"
    window = format_duration(window_us or DEFAULT_WINDOW_US)
    unless = "" if window_us else ", unless the saved state has another"
    yield Finding("ok", "model", f"{which}. A window is {window}{unless}.")
    if settings.shadow_model:
        shadow = load_model(settings.shadow_model, settings, window_us)
        yield Finding("ok", "model", f"Model {shadow.id} is the shadow.")


def _device(settings: Settings) -> Iterator[Finding]:
    yield Finding("ok", "device", str(DeviceChooser(settings.device)))


def _allow_list(settings: Settings) -> Iterator[Finding]:
    if settings.allow_list:
        entries = AllowList.read(settings.allow_list).allow
        expired = sum(entry.last_us < now_us() for entry in entries)
        text = f"Entries: {len(entries):,}. Expired: {expired:,}."
        yield Finding("warn" if expired else "ok", "allow-list", text)


def _rules(settings: Settings) -> Iterator[Finding]:
    if settings.rules:
        rules = RuleSet.read(settings.rules, settings)
        yield Finding("ok", "rules", f"Rules: {len(rules.rules):,}. Watched: {rules.watched:,}.")


def _rates(settings: Settings) -> Iterator[Finding]:
    if settings.rates:
        rates = Rates.read(settings.rates)
        base = f" The base is {rates.base}." if rates.base else ""
        yield Finding("ok", "rates", f"Currencies: {len(rates.currencies):,}.{base}")


def _records(settings: Settings, sample: Sample) -> Iterator[Finding]:
    rates = None
    with suppress(EddywatchError):  # which `_rates` has reported
        rates = Rates.read(settings.rates) if settings.rates else Rates()
    yield from check_transactions(settings, sample, now_us(), rates)


def _prime(settings: Settings) -> Iterator[Finding]:
    try:
        for file in files_of(settings.prime) if settings.prime else ():
            if not os.access(file, os.R_OK):
                raise EddywatchError(f"Cannot read {file}")
    except EddywatchError as error:
        yield Finding("fail", "prime", f"{error}. Check --prime.")


def _metrics_port(settings: Settings) -> Iterator[Finding]:
    """Only a warning, since the port may belong to the very instance that is to be replaced."""
    try:
        listening(settings.metrics_host, settings.metrics_port).server_close()
    except EddywatchError as error:
        yield Finding("warn", "metrics", f"{error} If `run` holds it now, stop that first instead.")
