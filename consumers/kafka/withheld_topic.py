"""When the service goes without its default withheld topic.

A deployment may be older than that topic, with ACLs that do not cover it or with another use for
its name. To stop would be worse than to go on without. A topic that the user has named is required,
like any other.
"""

from contextlib import closing, suppress
from itertools import islice

from eddywatch.consumers.kafka.alert_messages import WithheldMessage, parse_as
from eddywatch.consumers.kafka.connecting import Denied
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError

WITHOUT_IT = (
    "Until that is mended, `run` only counts what it withholds. --withheld-topic names another"
    " topic, or none."
)

_SAMPLE = 20  # so that one stray message does not make the topic someone else's


def refuse_if_in_use(settings: Settings, client: ReadOnlyKafkaClient, name: str) -> None:
    """Raises if the topic is another of the service's, or holds someone else's messages."""
    if name in settings.named_topics:
        raise EddywatchError(f"The service uses the topic {name} for something else.")
    if not (client.admin.may_read(name) and client.topic(name)):
        return
    # A consumer that has once been denied a topic reads no other, so this takes its own.
    with closing(ReadOnlyKafkaClient(settings)) as reader, suppress(Denied):
        first = [record.value for _, record in islice(reader.earliest(name), _SAMPLE)]
        if first and not any(parse_as(WithheldMessage, value) for value in first):
            raise EddywatchError(f"The topic {name} holds other messages than withheld records.")
