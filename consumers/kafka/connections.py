"""Why a connection failed. Left alone, the client hides that, and retries until it times out."""

import ssl
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from kafka import errors
from kafka.net.manager import KafkaConnectionManager

from eddywatch.consumers.kafka.interface import ClusterLost
from eddywatch.consumers.settings.kafka import ClusterSettings
from eddywatch.stream.errors import EddywatchError

MAX_HANG_UPS = 3
"""A broker that is restarting hangs up too, so once proves nothing."""

_WHY_IT_HANGS_UP = {
    "PLAINTEXT": "If that port expects TLS or SASL, set --security-protocol or --sasl-mechanism.",
    "SASL_PLAINTEXT": "If that port expects TLS, set --security-protocol SASL_SSL.",
    "SSL": "If that port expects SASL, set --sasl-mechanism. If it expects mutual TLS,"
    " give a --tls-cert that it trusts.",
    "SASL_SSL": "If that port expects mutual TLS, give a --tls-cert that it trusts.",
}


class Connections(KafkaConnectionManager):  # type: ignore[misc]
    """Stops bootstrapping once every address has refused, and keeps the reason."""

    def __init__(self, net: Any, settings: ClusterSettings, **config: Any) -> None:
        super().__init__(net, **config)
        self.cluster.config["allow_auto_create_topics"] = False  # the clients drop this option
        self._refusal: EddywatchError | None = None
        self._settings = settings
        self._starting = False
        self._strikes: Counter[str] = Counter()
        self._reached: set[str] = set()

    def bootstrap(self, *arguments: Any, **options: Any) -> None:
        self._starting = True
        try:
            super().bootstrap(*arguments, **options)
        except errors.KafkaTimeoutError as timeout:  # one address's refusal says more than this
            raise (self._refusal or timeout) from None
        finally:
            self._starting = False

    def get_connection(self, *arguments: Any, **options: Any) -> Any:
        if self._starting and self._refusal and self._all_refused():
            raise self._refusal
        return super().get_connection(*arguments, **options)

    async def _connect(self, node: Any, conn: Any, timeout_at: float, **options: Any) -> None:
        conn.close_future.add_errback(partial(self._note, node))
        # The client's TLS handshake has no timeout of its own.
        timer = self._net.call_at(timeout_at, lambda: conn.close(errors.KafkaTimeoutError()))
        try:
            await super()._connect(node, conn, timeout_at=timeout_at, **options)
        finally:
            self._net.cancel(timer)

    async def _build_transport(self, node: Any, **options: Any) -> Any:
        self._reached.discard(node.node_id)
        transport = await super()._build_transport(node, **options)
        self._reached.add(node.node_id)
        transport._sock_recv = partial(_last_words_first, transport._sock_recv)
        return transport

    def _all_refused(self) -> bool:
        brokers = self.cluster.bootstrap_brokers()
        return all(self._strikes[each.node_id] >= MAX_HANG_UPS for each in brokers)

    def _note(self, node: Any, error: Exception) -> None:
        where = f"Kafka at {node.host}:{node.port}"
        if reason := _lasting_reason(self._settings, error):
            self._refusal = EddywatchError(f"{where} {reason}")
            self._strikes[node.node_id] = MAX_HANG_UPS
        elif reason := self._likely_reason(node, error):
            if self._refusal is None or isinstance(self._refusal, ClusterLost):
                self._refusal = ClusterLost(f"{where} {reason}")
            self._strikes[node.node_id] += 1

    def _likely_reason(self, node: Any, error: Exception) -> str | None:
        if not isinstance(error, errors.KafkaConnectionError | errors.KafkaProtocolError):
            return None
        if node.node_id in self._reached:
            return f"hung up. {_WHY_IT_HANGS_UP[self._settings.protocol]}"
        if "Handshake failed" in str(error):
            plain = "SASL_PLAINTEXT" if self._settings.uses_sasl else "PLAINTEXT"
            return (
                f"broke off the TLS handshake. If that port has no TLS, use the one that has, or"
                f" --security-protocol {plain}. If it expects mutual TLS, check --tls-cert."
            )
        return None


def _last_words_first(receive: Callable[[], tuple[bytes, Any]]) -> tuple[bytes, Any]:
    """A broker refuses and hangs up at once, and the client drops what comes with a hang-up."""
    data, error = receive()
    return data, None if data else error  # the next read meets the hang-up again


def _lasting_reason(settings: ClusterSettings, error: Exception) -> str | None:
    """In our words only: a broker's may quote what it was sent."""
    mechanism = f"--sasl-mechanism {settings.sasl_mechanism}"
    match error:
        case errors.KafkaConnectionError(__context__=ssl.SSLCertVerificationError() as cause):
            way_out = "Name the authority that signed it with --tls-ca."
            if "mismatch" in cause.verify_message:
                way_out = "Use a name that it has in --bootstrap-servers."
            elif "expired" in cause.verify_message or "not yet" in cause.verify_message:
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
