"""Kafka clients with safe settings, calls that cannot hang, and errors in plain words."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.admin import ConfigResource
from kafka.net.compat import KafkaNetClient
from kafka.net.selector import NetworkSelector

from eddywatch.consumers.kafka.connection_manager import ConnectionManager
from eddywatch.consumers.kafka.credentials import security_options
from eddywatch.consumers.kafka.error_types import MISSING_ACLS, PERMANENT, is_caused_by
from eddywatch.consumers.kafka.interface import NO_TOPIC_ID, ClusterLost, Topic
from eddywatch.consumers.settings.kafka import ClusterSettings
from eddywatch.stream.errors import EddywatchError

CONNECT_TIMEOUT_S = 5
CALL_TIMEOUT_S = 20
"""Short enough that a stop during an outage still fits in Kubernetes' 30 seconds."""

BATCH_BYTES = 128 * 1024
SAFE_REPLICAS = 3
"""With three, a topic outlives one broker's loss while another is being restarted."""

T = TypeVar("T")

_MAX_REASON_CHARS = 1000

# The client logs each retry as an error, and payloads when debugging. Failures reach us anyway.
logging.getLogger("kafka").setLevel(logging.CRITICAL)


class Denied(EddywatchError):
    """The error for a missing ACL."""


@contextmanager
def explained(settings: ClusterSettings, doing: str, advice: str = "") -> Iterator[None]:
    """Turns the client's exceptions into errors that say what failed and what to check."""
    where = f"Kafka at {settings.bootstrap_servers}"
    try:
        yield
    except (TimeoutError, errors.KafkaTimeoutError, errors.KafkaConnectionError) as error:
        raise ClusterLost(f"No answer from {where} while {doing}. {advice}".strip()) from error
    except errors.KafkaError as error:
        for refusal, acl in MISSING_ACLS.items():
            if is_caused_by(error, refusal):
                raise _denied(settings, doing, acl) from error
        kind = EddywatchError if is_caused_by(error, *PERMANENT) else ClusterLost
        reason = str(error)[:_MAX_REASON_CHARS].rstrip(".")
        raise kind(f"{where} failed while {doing}: {reason}.") from error


def _denied(settings: ClusterSettings, doing: str, acl: str) -> Denied:
    return Denied(
        f"Kafka at {settings.bootstrap_servers} denied access while {doing}: it needs {acl}."
        " `eddywatch check` lists the ACLs that `run` lacks."
    )


def within(timeout_s: float, call: Callable[[], T]) -> T:
    """The watchdog for calls that have no timeout. After a TimeoutError, drop the client."""
    return on_a_thread(call).result(timeout_s)


def on_a_thread(call: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, this thread cannot keep the process from ending if it hangs."""
    outcome: Future[T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    return outcome


def _connect(client: Any, settings: ClusterSettings, **options: Any) -> Any:
    """Every client of every command is opened here, and gets its manager as `connections`."""
    managers = []

    def network(**config: Any) -> KafkaNetClient:
        selector = NetworkSelector(**config)
        managers.append(manager := ConnectionManager(selector, settings, **config))
        made = KafkaNetClient(selector, manager)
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
    (connected.connections,) = managers
    return connected


def open_admin(settings: ClusterSettings) -> KafkaAdminClient:
    return _connect(KafkaAdminClient, settings)


class _Consumer(KafkaConsumer):  # type: ignore[misc]
    """A consumer that reports a missing ACL."""

    connections: ConnectionManager

    def poll(self, *arguments: Any, **options: Any) -> Any:
        if denied := self.connections.cluster.unauthorized_topics:  # it would wait for ever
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


class Producer(KafkaProducer):  # type: ignore[misc]
    """A producer that can be closed at once, and whose errors have the broker's as their cause."""

    connections: ConnectionManager

    def flush(self, timeout: float | None = None) -> None:
        if timeout != 0:  # `close(0)` would raise here, and leave the sender's thread running
            super().flush(timeout)

    def close_at_once(self) -> None:
        """Drops any unsent records. Whatever mattered has been waited for already."""
        self.close(timeout=0)

    @contextmanager
    def chaining_broker_error(self) -> Iterator[None]:
        """kafka-python turns an error code that it does not expect into a bare `KafkaError`."""
        try:
            yield
        except errors.KafkaError as error:
            if type(error) is errors.KafkaError and (cause := self.connections.broker_error):
                raise error from cause()
            raise


def open_producer(settings: ClusterSettings, **options: Any) -> Producer:
    usual = {
        "enable_idempotence": True,
        "max_block_ms": CALL_TIMEOUT_S * 1000,
        "batch_size": BATCH_BYTES,
        "linger_ms": 20,
        "metrics_enabled": False,
    }
    return _connect(Producer, settings, **usual | options)


class Admin:
    """An admin client, which looks topics up and creates them."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self.client = open_admin(settings)

    def close(self) -> None:
        self.client.close()

    def cluster_id(self) -> str:
        return self.ask("describing the cluster", self.client.describe_cluster)["cluster_id"]

    def brokers(self) -> dict[int, str]:
        """The addresses of those that are up."""
        found = self.ask("describing the cluster", self.client.describe_cluster)["brokers"]
        up = (each for each in found if not each.get("is_fenced"))
        return {each["broker_id"]: f"{each['host']}:{each['port']}" for each in up}

    def topic(self, name: str) -> Topic | None:
        if not (found := self._describe(name)):
            return None
        replicas = [len(each["replica_nodes"]) for each in found["partitions"]]
        topic_id = str(found.get("topic_id") or NO_TOPIC_ID)
        return Topic(topic_id, len(replicas), min(replicas, default=1))

    def configs(self, kind: str, name: str) -> dict[str, str]:
        """Of a `topic` or a `broker`. Empty without the DescribeConfigs ACL, or that request."""

        def describe() -> dict[str, Any]:
            with suppress(errors.IncompatibleBrokerVersion):
                wanted = [ConfigResource(kind, name)]
                return self.client.describe_configs(wanted, config_filter="all")[kind][name]
            return {}

        found = self.ask(f"reading the configuration of {kind} {name}", describe)
        return {key: each["value"] for key, each in found.items() if each["value"] is not None}

    def lacking(self, name: str, *operations: str) -> list[str]:
        """Those of `Read`, `Write` and so on that the cluster says we may not do on a topic."""
        allowed = (self._describe(name) or {}).get("authorized_operations") or ()
        if "DESCRIBE" not in allowed:  # which it just did, so this cluster does not say
            return []
        return [each for each in operations if each.upper() not in allowed]

    def may_read(self, name: str) -> bool:
        """True unless the cluster says otherwise."""
        try:
            return not self.lacking(name, "Read")
        except Denied:
            return False

    def topics_read_by(self, group: str) -> set[str]:
        """Those on which it has committed offsets."""
        doing = f"looking up group {group}"
        # On a new cluster, asking for offsets would fail, and create one of its internal topics.
        if all(each["group_id"] != group for each in self.ask(doing, self.client.list_groups)):
            return set()
        offsets = self.ask(doing, lambda: self.client.list_group_offsets(group))[group]
        return {partition.topic for partition in offsets}

    def require(self, name: str, *operations: str) -> None:
        """Finds a missing ACL now, and not hours later by the first alert or the first restart."""
        if lacking := self.lacking(name, *operations):
            acl = f"{' and '.join(lacking)} on that topic"
            raise _denied(self._settings, f"opening topic {name}", acl)

    def ensure(self, name: str, options: Mapping[str, Any] = {}) -> None:
        """Creates a topic to write to, unless it exists."""
        if self.topic(name) is None:
            self.create(name, options)
        self.require(name, "Write")

    def create(self, name: str, options: Mapping[str, Any], validate_only: bool = False) -> None:
        """With the cluster's defaults for whatever is not given, but never too few replicas."""
        safe = min(SAFE_REPLICAS, len(self.brokers()))

        def attempt(options: Mapping[str, Any], validate_only: bool) -> dict[str, Any]:
            # The client's own error would bury the broker's reason under the whole request.
            answers = self.client.create_topics({name: options}, None, validate_only, False)
            return answers["topics"][0]

        def create() -> None:
            usual = attempt(options, validate_only=True).get("replication_factor", -1)
            answer = attempt({**options, "replication_factor": max(usual, safe)}, validate_only)
            error = errors.for_code(answer["error_code"])
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(answer.get("error_message") or error.description)
            if not validate_only:
                self.client.wait_for_topics([name])

        self.ask(f"creating topic {name}", create)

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
