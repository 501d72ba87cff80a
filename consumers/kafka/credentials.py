"""From the security settings to the options of a kafka-python client."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eddywatch.consumers.kafka.tokens import token_provider_for
from eddywatch.consumers.settings.security import SecuritySettings
from eddywatch.stream.errors import EddywatchError


def security_options(settings: SecuritySettings) -> dict[str, Any]:
    """Files are read at each call, so a new client has the certificates of the moment."""
    options: dict[str, Any] = {"security_protocol": settings.protocol}
    if settings.uses_tls:
        options["ssl_context"] = _tls_context(settings)
    if settings.uses_sasl:
        options["sasl_mechanism"] = settings.sasl_mechanism
    if settings.sasl_user and settings.sasl_password:
        user = settings.sasl_user
        if settings.sasl_mechanism != "PLAIN":  # RFC 5802 asks for this, and the client omits it
            user = user.replace("=", "=3D").replace(",", "=2C")
        options["sasl_plain_username"] = user
        options["sasl_plain_password"] = settings.sasl_password.get_secret_value()
    if settings.sasl_mechanism == "OAUTHBEARER":
        options["sasl_oauth_token_provider"] = tokens = token_provider_for(settings)
        tokens.token()  # a failure here is told as it is; inside the client it would be retried
    return options


def _tls_context(settings: SecuritySettings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # verifies, and is TLS 1.2 or later
    context.check_hostname = settings.tls_check_hostname
    if settings.tls_ca:
        with _loading(f"--tls-ca {settings.tls_ca}", "certificates in PEM"):
            context.load_verify_locations(settings.tls_ca)
    else:
        context.load_default_certs()
    if settings.tls_cert:
        secret = settings.tls_key_password
        password = secret.get_secret_value() if secret else ""  # with None, OpenSSL would prompt
        files = f"--tls-cert {settings.tls_cert} with --tls-key {settings.tls_key or 'unset'}"
        expected = "a certificate and its own key in PEM, and any EDDYWATCH_TLS_KEY_PASSWORD to fit"
        with _loading(files, expected):
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password)
    return context


@contextmanager
def _loading(what: str, expected: str) -> Iterator[None]:
    try:
        yield
    except (ssl.SSLError, ValueError):
        raise EddywatchError(f"Cannot use {what}: expected {expected}.") from None
    except OSError as error:
        raise EddywatchError(f"Cannot read {what}: {error.strerror}.") from None
