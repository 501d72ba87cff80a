"""The `erase` command: a request in the labels topic, and the service's answer in its journal."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from time import monotonic

import orjson

from eddywatch.consumers.cli.screen import say, show_logs
from eddywatch.consumers.kafka.interface import Message
from eddywatch.consumers.kafka.publish import publish_messages
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.service.journal import read_entries
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading.label_messages import LabelDecoder


def erase_accounts(settings: Settings, accounts: Sequence[str], wait_s: float) -> None:
    show_logs()
    messages = [_request(settings, each) for each in accounts]
    with closing(ReadOnlyKafkaClient(settings)) as client:
        if not client.topic(settings.journal_topic):
            raise EddywatchError(
                f"There is no topic {settings.journal_topic}, so no service named {settings.name}"
                " has run on this cluster. Check --name and --bootstrap-servers."
            )
        client.seek(client.offsets_at([f"{settings.journal_topic}:0"], "latest"))
        positions = publish_messages(settings, settings.labels_topic, messages)
        unanswered = dict(zip(positions, accounts, strict=True))
        for position, was_known in _answers(client, monotonic() + wait_s):
            if account := unanswered.pop(position, None):
                say(f"Erased {account}." if was_known else f"The service had no account {account}.")
            if not unanswered:
                break
    if unanswered:
        say(
            f"Not erased yet: {', '.join(unanswered.values())}. The request is in the topic"
            f" {settings.labels_topic}, and the service carries it out once it has caught up. If"
            " it has, check --labels-topic, and look for the request among its rejects."
        )
    say(
        "Checkpoints keep an erased account until they have rotated. Your own topics and files,"
        " such as transactions and alerts, are not changed."
    )


def _request(settings: Settings, account: str) -> Message:
    value = orjson.dumps({"erase": account})
    for reject in LabelDecoder(settings).decode([value], [""], [0]).rejects:
        raise EddywatchError(f"Cannot erase {account!r}: {reject.message}.")
    return Message(settings.labels_topic, account.encode(), value)


def _answers(client: ReadOnlyKafkaClient, deadline_s: float) -> Iterator[tuple[str, bool]]:
    """For each request that the service carries out: its position, and if it knew the account."""

    def parts() -> Iterator[tuple[int, bytes]]:
        while monotonic() < deadline_s:
            for batch in client.poll(paused=()):
                yield from ((each.offset, each.value or b"") for each in batch)

    for _, entry in read_entries(parts()):
        yield from (entry.erased or {}).items()
