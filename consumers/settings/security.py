"""Settings for a secured cluster: TLS, and who to sign in as."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, SecretStr, field_validator, model_validator

from eddywatch.consumers.settings.loader import is_secret
from eddywatch.stream.field_types import refuse_pem_text
from eddywatch.stream.fields import flag

_TLS = ("tls_ca", "tls_cert", "tls_key", "tls_key_password", "tls_check_hostname")
_PASSWORD = ("sasl_user", "sasl_password")
_CLIENT_CREDENTIALS = ("oauth_client_id", "oauth_client_secret", "oauth_scope", "oauth_ca")
_OAUTH = ("oauth_token_file", "oauth_token_url", *_CLIENT_CREDENTIALS, "oauth_extensions")
_NEEDS = {
    "tls_key": ("tls_cert",),
    "tls_key_password": ("tls_cert",),
    "oauth_token_url": ("oauth_client_id", "oauth_client_secret"),
    **dict.fromkeys(_CLIENT_CREDENTIALS, ("oauth_token_url",)),
}


class SecuritySettings(BaseModel, frozen=True, validate_default=True, hide_input_in_errors=True):
    """Settings for TLS and SASL. Those that contradict each other are refused."""

    security_protocol: Literal["auto", "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        default="auto",
        description="auto is SASL_SSL with a --sasl-mechanism, SSL with a --tls-* setting, "
        "else PLAINTEXT.",
    )
    tls_ca: Path | None = Field(
        default=None,
        description="A PEM file of the authorities that sign the brokers' certificates. "
        "Default: the system's.",
    )
    tls_cert: Path | None = Field(
        default=None, description="A PEM file with this client's certificate, for mutual TLS."
    )
    tls_key: Path | None = Field(
        default=None,
        description="A PEM file with its key, unless --tls-cert holds that too. "
        "An encrypted key's password goes in EDDYWATCH_TLS_KEY_PASSWORD.",
    )
    tls_key_password: SecretStr | None = Field(default=None, description="The key's password.")
    tls_check_hostname: bool = Field(
        default=True, description="Whether a broker's certificate must name it. By default, yes."
    )
    sasl_mechanism: Literal["none", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = (
        Field(default="none", description="How to sign in.")
    )
    sasl_user: str | None = Field(
        default=None,
        min_length=1,
        description="The user for PLAIN or SCRAM. The password goes in EDDYWATCH_SASL_PASSWORD, "
        "or in a file named by EDDYWATCH_SASL_PASSWORD_FILE.",
    )
    sasl_password: SecretStr | None = Field(default=None, description="The user's password.")
    oauth_token_file: Path | None = Field(
        default=None, description="A file with a bearer token, read again at every sign-in."
    )
    oauth_token_url: str | None = Field(
        default=None, description="The token endpoint for OAuth's client-credentials flow."
    )
    oauth_client_id: str | None = Field(
        default=None,
        description="The client's id there. Its secret goes in EDDYWATCH_OAUTH_CLIENT_SECRET.",
    )
    oauth_client_secret: SecretStr | None = Field(default=None, description="The client's secret.")
    oauth_scope: str | None = Field(default=None, description="The scope to ask for.")
    oauth_ca: Path | None = Field(
        default=None, description="A PEM file of the authorities for the token endpoint."
    )
    oauth_extensions: str | None = Field(
        default=None, description="SASL extensions to send with a token, as key=value,key=value."
    )

    @property
    def protocol(self) -> str:
        """Never SASL_PLAINTEXT unless it was chosen by name."""
        if self.security_protocol != "auto":
            return self.security_protocol
        if self.sasl_mechanism != "none":
            return "SASL_SSL"
        return "SSL" if self._given(_TLS) else "PLAINTEXT"

    @property
    def uses_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    @field_validator("tls_ca", "tls_cert", "tls_key", "oauth_ca", mode="before")
    @classmethod
    def _check_path(cls, path: object) -> object:
        return refuse_pem_text(path)

    @field_validator("oauth_token_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https://[^@\s/]+(/\S*)?", url):
            raise ValueError("expected an https:// URL with no password in it")
        return url

    @field_validator("oauth_extensions")
    @classmethod
    def _check_extensions(cls, pairs: str | None) -> str | None:
        for pair in pairs.split(",") if pairs else ():
            if not re.fullmatch(r"(?!auth=)[A-Za-z]+=[ -~]+", pair.strip()):  # RFC 7628
                raise ValueError("expected key=value,key=value, with keys made of letters")
        return pairs

    @model_validator(mode="after")
    def _check_security_agrees(self) -> Self:
        protocol = f"--security-protocol is {self.protocol}"
        if not self.uses_tls:
            self._refuse(_TLS, f"{protocol}, which has no TLS; use SSL or SASL_SSL")
        if not self.uses_sasl:
            self._refuse(["sasl_mechanism"], f"{protocol}, which signs nobody in; use SASL_SSL")
        elif self.sasl_mechanism == "none":
            raise ValueError(f"{protocol}, which needs a --sasl-mechanism")
        self._check_credentials()
        for name in self._given(tuple(_NEEDS)):
            self._require(_NEEDS[name], _spelled(name))
        return self

    def _check_credentials(self) -> None:
        mechanism = f"--sasl-mechanism is {self.sasl_mechanism}"
        if self.sasl_mechanism in ("none", "OAUTHBEARER"):
            self._refuse(_PASSWORD, f"{mechanism}; use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
        else:
            self._require(_PASSWORD, f"--sasl-mechanism {self.sasl_mechanism}")
        if self.sasl_mechanism != "OAUTHBEARER":
            self._refuse(_OAUTH, f"{mechanism}; use OAUTHBEARER")
        elif bool(self.oauth_token_file) == bool(self.oauth_token_url):
            raise ValueError("OAUTHBEARER needs one of --oauth-token-file and --oauth-token-url")

    def _given(self, names: Sequence[str]) -> list[str]:
        fields = SecuritySettings.model_fields
        return [name for name in names if getattr(self, name) != fields[name].default]

    def _refuse(self, names: Sequence[str], because: str) -> None:
        if given := self._given(names):
            raise ValueError(f"{_spelled(given[0])} is set, but {because}")

    def _require(self, names: Sequence[str], needed_by: str) -> None:
        if missing := [_spelled(name) for name in names if not getattr(self, name)]:
            raise ValueError(f"{needed_by} needs {' and '.join(missing)}")


def _spelled(name: str) -> str:
    """As the user sets it. A secret has no flag."""
    if is_secret(SecuritySettings.model_fields[name]):
        return f"EDDYWATCH_{name.upper()}"
    return flag(name)
