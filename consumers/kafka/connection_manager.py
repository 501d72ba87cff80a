"""Says why a connection failed. kafka-python alone hides that, and retries until it times out."""

import ssl
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from kafka import errors
from kafka.net.manager import KafkaConnectionManager

from eddywatch.consumers.kafka.interface import ClusterLost
from eddywatch.consumers.settings.kafka import ClusterSettings
from eddywatch.stream.errors import EddywatchError

MAX_HANG_UPS = 3
"""A broker that is restarting hangs up too, so once proves nothing."""

# OpenSSL's X509_V_ERR_* codes, for which the ssl module has no names.
_OUT_OF_DATE = (9, 10)  # CERT_NOT_YET_VALID, CERT_HAS_EXPIRED
_WRONG_NAME = (62, 64)  # HOSTNAME_MISMATCH, IP_ADDRESS_MISMATCH

_WHY_IT_HANGS_UP = {
    "PLAINTEXT": "If that port expects TLS or SASL, set --security-protocol or --sasl-mechanism.",
    "SASL_PLAINTEXT": "If that port expects TLS, set --security-protocol SASL_SSL.",
    "SSL": "If that port expects SASL, set --sasl-mechanism. If it expects mutual TLS,"
    " give a --tls-cert that it trusts.",
    "SASL_SSL": "If that port expects mutual TLS, give a --tls-cert that it trusts.",
}


class ConnectionManager(KafkaConnectionManager):  # type: ignore[misc]
    """kafka-python's connection manager, made to keep the reason for a failure.

    It stops bootstrapping once every address has refused.
    """

    def __init__(self, net: Any, settings: ClusterSettings, **config: Any) -> None:
        super().__init__(net, **config)
        self.cluster.config["allow_auto_create_topics"] = False  # the clients drop this option
        # And this one. A client waits so long to learn of a topic, which a start does five times.
        self.cluster.config["retry_backoff_ms"] = 20
        self.broker_error: type[Exception] | None = None
        """The last error that a broker gave to a whole request, if no retry could cure it."""

        self._refusal: EddywatchError | None = None
        self._settings = settings
        self._starting = False
        self._hang_ups: Counter[str] = Counter()
        self._watched: WeakSet[Any] = WeakSet()

    def bootstrap(self, *arguments: Any, **options: Any) -> None:
        self._starting = True
        try:
            super().bootstrap(*arguments, **options)
        except errors.KafkaTimeoutError as timeout:  # one address's refusal says more than this
            raise (self._refusal or timeout) from None
        finally:
            self._starting = False

    def get_connection(self, node_id: Any, timeout_ms: float | None = None, **options: Any) -> Any:
        if self._starting and self._refusal and self._all_refused():
            raise self._refusal
        connection = super().get_connection(node_id, timeout_ms, **options)
        if connection not in self._watched and not self.closed:
            self._watched.add(connection)
            node = self.cluster.broker_metadata(node_id)
            connection.close_future.add_errback(partial(self._note_failure, node, connection))
            if timeout_ms is None:
                timeout_ms = self.socket_connection_setup_timeout_ms(node_id)
            connection.net.call_later(timeout_ms / 1000, lambda: _end_handshake(connection))
        return connection

    def send(self, *arguments: Any, **options: Any) -> Any:
        response = super().send(*arguments, **options)
        response.add_callback(self._note_error_code)
        return response

    async def _build_transport(self, node: Any, **options: Any) -> Any:
        """A broker refuses a sign-in and hangs up at once, and the transport drops the bytes that
        it reads together with a hang-up. No option or public method reaches the transport, so this
        overrides two private ones. test_library.py fails when they change or are not needed."""
        transport = await super()._build_transport(node, **options)
        transport._sock_recv = partial(_data_before_error, transport._sock_recv)
        return transport

    def _note_error_code(self, response: Any) -> None:
        if code := getattr(response, "error_code", 0):
            error = errors.for_code(code)
            self.broker_error = None if error.retriable else error

    def _all_refused(self) -> bool:
        brokers = self.cluster.bootstrap_brokers()
        return all(self._hang_ups[each.node_id] >= MAX_HANG_UPS for each in brokers)

    def _note_failure(self, node: Any, connection: Any, error: Exception) -> None:
        where = f"Kafka at {node.host}:{node.port}"
        if reason := _permanent_reason(self._settings, error):
            self._refusal = EddywatchError(f"{where} {reason}")
            self._hang_ups[node.node_id] = MAX_HANG_UPS
        elif reason := self._likely_reason(connection, error):
            if self._refusal is None or isinstance(self._refusal, ClusterLost):
                self._refusal = ClusterLost(f"{where} {reason}")
            self._hang_ups[node.node_id] += 1

    def _likely_reason(self, connection: Any, error: Exception) -> str | None:
        if not isinstance(error, errors.KafkaConnectionError | errors.KafkaProtocolError):
            return None
        if connection.parser is not None:  # which it gets once TCP and TLS are up
            return f"hung up. {_WHY_IT_HANGS_UP[self._settings.protocol]}"
        if self._settings.uses_tls and isinstance(error.__context__, OSError):  # in the handshake
            plain = "SASL_PLAINTEXT" if self._settings.uses_sasl else "PLAINTEXT"
            return (
                f"broke off the TLS handshake. If that port has no TLS, use the one that has, or"
                f" --security-protocol {plain}. If it expects mutual TLS, check --tls-cert."
            )
        return None


def _end_handshake(connection: Any) -> None:
    """kafka-python's TLS handshake has no timeout of its own."""
    if connection.initializing:
        connection.close(errors.KafkaTimeoutError())


def _data_before_error(receive: Callable[[], tuple[bytes, Any]]) -> tuple[bytes, Any]:
    data, error = receive()
    return data, None if data else error  # the next read meets the hang-up again


def _permanent_reason(settings: ClusterSettings, error: Exception) -> str | None:
    """In our words only: a broker's may quote what it was sent."""
    mechanism = f"--sasl-mechanism {settings.sasl_mechanism}"
    match error:
        case errors.KafkaConnectionError(__context__=ssl.SSLCertVerificationError() as cause):
            way_out = "Name the authority that signed it with --tls-ca."
            if cause.verify_code in _WRONG_NAME:
                way_out = "Use a name that it has in --bootstrap-servers."
            elif cause.verify_code in _OUT_OF_DATE:
                way_out = "Renew it, or check this machine's clock."
            return f"has an untrusted certificate: {cause.verify_message.rstrip('.')}. {way_out}"
        case errors.SaslAuthenticationFailedError() if settings.sasl_user:
            return (
                f"refused the user {settings.sasl_user!r} or its password."
                f" Check --sasl-user, EDDYWATCH_SASL_PASSWORD and {mechanism}."
            )
        case errors.SaslAuthenticationFailedError():
            return (
                "refused the token. Check its expiry, audience and scope, and --oauth-extensions."
            )
        case errors.UnsupportedSaslMechanismError():
            return f"does not offer {mechanism}. Choose one that this port does."
        case errors.IllegalSaslStateError():
            return f"does not use SASL on this port. Use its SASL port, or leave out {mechanism}."
    return None
