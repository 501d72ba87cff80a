"""Bearer tokens for OAUTHBEARER. A client asks for one at each sign-in, and again before expiry."""

import re
import threading
from functools import lru_cache
from time import monotonic

from kafka.net.sasl.oauth import AbstractTokenProvider

from eddywatch.consumers.kafka.interface import ClusterLost
from eddywatch.consumers.settings.loader import read_secret
from eddywatch.consumers.settings.security import SecuritySettings
from eddywatch.stream.errors import EddywatchError

TIMEOUT_S = 5
ASSUMED_LIFETIME_S = 60
RENEW_AT = 0.5
"""The share of a token's life after which it is renewed. Clients sign in again from 0.85 on."""

_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")  # RFC 6750
_OAUTH_ERROR = re.compile(r"(invalid|unauthorized|unsupported|access)_[a-z_]{1,20}")


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """A cache of one bearer token, renewed from the token file or the token endpoint."""

    def __init__(self, settings: SecuritySettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._token = ""
        self._renew_s = self._expiry_s = 0.0

    def token(self) -> str:
        """While the one in hand lasts, a failure to get the next is no error."""
        with self._lock:
            if (now_s := monotonic()) >= self._renew_s:
                try:
                    self._renew(now_s)
                except EddywatchError:
                    if now_s >= self._expiry_s:
                        raise
            return self._token

    def extensions(self) -> dict[str, str]:
        pairs = (self._settings.oauth_extensions or "").split(",")
        return dict(pair.strip().split("=", 1) for pair in pairs if pair)

    def _renew(self, now_s: float) -> None:
        if path := self._settings.oauth_token_file:
            token = read_secret(path, "--oauth-token-file")
            self._token = _checked(token.strip(), "--oauth-token-file")
            self._expiry_s = now_s + ASSUMED_LIFETIME_S
        else:
            token, lifetime_s = _fetch(self._settings)
            self._token = _checked(token, "--oauth-token-url")
            self._renew_s, self._expiry_s = now_s + RENEW_AT * lifetime_s, now_s + lifetime_s


@lru_cache(maxsize=1)
def token_provider_for(settings: SecuritySettings) -> TokenProvider:
    """All clients share a token, since providers limit how many they hand out."""
    return TokenProvider(settings)


def _fetch(settings: SecuritySettings) -> tuple[str, float]:
    """The client-credentials flow. No error quotes the answer, which may hold secrets."""
    from authlib.integrations.requests_client import OAuth2Session, OAuthError
    from requests import RequestException
    from requests.exceptions import JSONDecodeError, SSLError

    where, secret = f"The token endpoint {settings.oauth_token_url}", settings.oauth_client_secret
    client = settings.oauth_client_id, secret and secret.get_secret_value()
    try:
        with OAuth2Session(*client, scope=settings.oauth_scope) as session:
            answer = session.fetch_token(
                settings.oauth_token_url,
                grant_type="client_credentials",
                verify=str(settings.oauth_ca or "") or True,
                timeout=TIMEOUT_S,
                allow_redirects=False,
            )
        return str(answer["access_token"]), float(answer.get("expires_in") or ASSUMED_LIFETIME_S)
    except OAuthError as error:
        if not _OAUTH_ERROR.fullmatch(str(error.error)):
            raise ClusterLost(f"{where} answered with an error.") from None
        raise EddywatchError(
            f"{where} answered {error.error}."
            " Check --oauth-client-id, EDDYWATCH_OAUTH_CLIENT_SECRET and --oauth-scope."
        ) from None
    except SSLError:
        raise ClusterLost(f"{where} failed TLS. Check its host name and --oauth-ca.") from None
    except (JSONDecodeError, KeyError, TypeError, ValueError):
        raise ClusterLost(f"{where} answered with no token. Check --oauth-token-url.") from None
    except RequestException as error:
        how = "did not answer" if error.response is None else f"gave {error.response.status_code}"
        raise ClusterLost(f"{where} {how}. Check --oauth-token-url.") from None
    except OSError:
        raise EddywatchError(f"--oauth-ca: cannot read {settings.oauth_ca}.") from None


def _checked(token: str, source: str) -> str:
    if not _TOKEN.fullmatch(token):
        raise EddywatchError(f"{source}: expected a bearer token alone, as one word")
    return token
