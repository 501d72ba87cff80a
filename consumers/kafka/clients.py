"""Kafka clients with safe settings, calls that cannot hang, and errors in plain words."""

import logging
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.net.compat import KafkaNetClient
from kafka.net.selector import NetworkSelector

from eddywatch.consumers.kafka.connections import Connections
from eddywatch.consumers.kafka.credentials import security_options
from eddywatch.consumers.kafka.log import ClusterLost, Topic
from eddywatch.consumers.settings.kafka import ClusterSettings
from eddywatch.stream.errors import EddywatchError

CONNECT_TIMEOUT_S = 5
CALL_TIMEOUT_S = 20
"""Short enough that a stop during an outage still fits in Kubernetes' 30 seconds."""

T = TypeVar("T")

_ACL_FOR = {
    "Topic": "Read on each topic that it reads, Write on each topic that it writes,"
    " and Create on each topic that it has to create",
    "Group": "Read on the group that --name names",
    "TransactionalId": "Write on the transactional id that --name names",
    "Cluster": "Write on the topic",  # how a producer that may write to none is refused
}

# The client logs each retry as an error, and payloads when debugging. Failures reach us anyway.
logging.getLogger("kafka").setLevel(logging.CRITICAL)


class Denied(EddywatchError):
    """An ACL is missing."""


@contextmanager
def explained(settings: ClusterSettings, doing: str, advice: str = "") -> Iterator[None]:
    """Turns the client's exceptions into errors that say what failed and what to check."""
    where = f"Kafka at {settings.bootstrap_servers}"
    try:
        yield
    except (TimeoutError, errors.KafkaTimeoutError, errors.KafkaConnectionError) as error:
        raise ClusterLost(f"No answer from {where} while {doing}. {advice}".strip()) from error
    except errors.KafkaError as error:
        if denied := re.search(f"({'|'.join(_ACL_FOR)})AuthorizationFailed", str(error)):
            raise _denied(settings, doing, _ACL_FOR[denied[1]]) from error  # it may be wrapped
        lasting = (
            errors.InvalidReplicationFactorError,
            errors.MessageSizeTooLargeError,
            errors.PolicyViolationError,
            errors.UnsupportedCodecError,
        )
        kind = EddywatchError if isinstance(error, lasting) else ClusterLost
        raise kind(f"{where} failed while {doing}: {str(error)[:300].rstrip('.')}.") from error


def _denied(settings: ClusterSettings, doing: str, acl: str) -> Denied:
    return Denied(
        f"Kafka at {settings.bootstrap_servers} denied access while {doing}: it needs {acl}."
        " `eddywatch check` lists the ACLs that `run` lacks."
    )


def within(timeout_s: float, call: Callable[[], T]) -> T:
    """The watchdog for calls that have no timeout. After a TimeoutError, drop the client."""
    outcome: Future[T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, name="kafka-call", daemon=True).start()
    return outcome.result(timeout_s)


def _connect(client: Any, settings: ClusterSettings, **options: Any) -> Any:
    """Every client of every command is opened here."""

    def network(**config: Any) -> KafkaNetClient:
        selector = NetworkSelector(**config)
        made = KafkaNetClient(selector, Connections(selector, settings, **config))
        on_failure.callback(made.close)  # a client that fails to connect leaves its thread running
        return made

    advice = "Check --bootstrap-servers, or start a local broker with `eddywatch broker`."
    with explained(settings, "connecting", advice), ExitStack() as on_failure:
        connected = client(
            bootstrap_servers=[each.strip() for each in settings.bootstrap_servers.split(",")],
            client_id="eddywatch",
            bootstrap_timeout_ms=CONNECT_TIMEOUT_S * 1000,
            reconnect_backoff_max_ms=1000,
            kafka_client=network,
            **security_options(settings),
            **options,
        )
        on_failure.pop_all()
    return connected


def open_admin(settings: ClusterSettings) -> KafkaAdminClient:
    return _connect(KafkaAdminClient, settings)


class _Consumer(KafkaConsumer):  # type: ignore[misc]
    def poll(self, *arguments: Any, **options: Any) -> Any:
        if denied := self._cluster.unauthorized_topics:  # the client would wait for them for ever
            raise errors.TopicAuthorizationFailedError(denied)
        return super().poll(*arguments, **options)


def open_consumer(settings: ClusterSettings, **options: Any) -> KafkaConsumer:
    """A consumer of committed records, as bytes, that commits nothing and skips nothing."""
    safe = {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "none",
        "fetch_max_wait_ms": 100,
        "metrics_enabled": False,
    }
    return _connect(_Consumer, settings, **safe | options)


def open_producer(settings: ClusterSettings, **options: Any) -> KafkaProducer:
    return _connect(
        KafkaProducer,
        settings,
        enable_idempotence=True,
        max_block_ms=CALL_TIMEOUT_S * 1000,
        batch_size=128 * 1024,
        linger_ms=20,
        retry_backoff_ms=20,  # a transaction that follows another closely has to ask twice
        metrics_enabled=False,
        **options,
    )


def close_producer(producer: KafkaProducer) -> None:
    """Closes at once. Whatever mattered has been waited for already."""
    try:
        producer.close(timeout=0)
    except errors.KafkaTimeoutError:  # it gave up on unsent records before stopping its thread
        producer._sender.force_close()
        producer._closed = True


class Admin:
    """Looks topics up and creates them."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self.client = open_admin(settings)

    def close(self) -> None:
        self.client.close()

    def cluster_id(self) -> str:
        return self.ask("describing the cluster", self.client.describe_cluster)["cluster_id"]

    def topic(self, name: str) -> Topic | None:
        found = self._describe(name)
        return Topic(str(found["topic_id"]), len(found["partitions"])) if found else None

    def lacking(self, name: str, *operations: str) -> list[str]:
        """Those of `Read`, `Write` and so on that the cluster says we may not do on a topic."""
        allowed = (self._describe(name) or {}).get("authorized_operations") or ()
        if "DESCRIBE" not in allowed:  # which it just did, so this cluster does not say
            return []
        return [each for each in operations if each.upper() not in allowed]

    def topics_read_by(self, group: str) -> set[str]:
        """Those on which it has committed offsets."""
        doing = f"looking up group {group}"
        # On a new cluster, asking for offsets would fail, and create one of its internal topics.
        if all(each["group_id"] != group for each in self.ask(doing, self.client.list_groups)):
            return set()
        offsets = self.ask(doing, lambda: self.client.list_group_offsets(group))[group]
        return {partition.topic for partition in offsets}

    def ensure(self, name: str, options: Mapping[str, Any] = {}) -> None:
        """Creates a missing output topic, with the cluster's defaults for whatever is not given."""

        def create() -> None:
            with suppress(errors.TopicAlreadyExistsError):
                self.client.create_topics({name: options})
            self.client.wait_for_topics([name])

        if self.topic(name) is None:
            self.ask(f"creating topic {name}", create)
        # Found now, and not hours later by the first alert or the first restart.
        is_journal = name == getattr(self._settings, "journal_topic", None)
        needed = ("Read", "Write") if is_journal else ("Write",)
        if lacking := self.lacking(name, *needed):
            acl = f"{' and '.join(lacking)} on that topic"
            raise _denied(self._settings, f"opening topic {name}", acl)

    def _describe(self, name: str) -> dict[str, Any] | None:
        doing = f"looking up topic {name}"
        (found,) = self.ask(doing, lambda: self.client.describe_topics([name]))
        error = errors.for_code(found["error_code"])
        if error is errors.UnknownTopicOrPartitionError:
            return None
        if error is not errors.NoError:
            with explained(self._settings, doing):
                raise error()
        return found

    def ask(self, doing: str, call: Callable[[], Any]) -> Any:
        with explained(self._settings, doing):
            return within(CALL_TIMEOUT_S, call)
