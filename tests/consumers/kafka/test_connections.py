"""Every way of signing in, and every way of getting it wrong, against a real broker."""

import socket
import ssl
import threading
import time
import traceback
from base64 import b64encode
from contextlib import closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import orjson
import pytest
import trustme

from eddywatch.consumers.kafka import connecting as clients
from eddywatch.consumers.kafka.connecting import Admin
from eddywatch.consumers.kafka.interface import ClusterLost
from eddywatch.consumers.kafka.tokens import TokenProvider
from eddywatch.consumers.settings.kafka import ClusterSettings
from eddywatch.stream.errors import EddywatchError
from tests.consumers.secured import PASSWORD, PLAIN_USER, token, write_identity

NO_SASL = {"sasl_mechanism": "none", "sasl_user": None, "sasl_password": None}
NO_TLS = {"tls_ca": None, "security_protocol": "SASL_PLAINTEXT"}


def connect(options):
    with closing(Admin(ClusterSettings(**options))) as admin:
        return admin.cluster_id()


def refusal(options):
    with pytest.raises(EddywatchError) as failure:
        connect(options)
    assert "horse" not in "".join(traceback.format_exception(failure.value))
    return failure.value


@pytest.mark.parametrize(
    ("listener", "changes"),
    [
        ("TLS", {"sasl_mechanism": "SCRAM-SHA-256"}),
        ("TLS", {"sasl_mechanism": "SCRAM-SHA-512"}),
        ("TLS", {"sasl_mechanism": "PLAIN", "sasl_user": PLAIN_USER}),
        ("CLEAR", NO_TLS),
    ],
)
def test_signing_in_with_a_password(secured, listener, changes):
    assert connect(secured.scram(bootstrap_servers=secured.addresses[listener], **changes))


@pytest.mark.parametrize(
    ("listener", "changes", "expected", "is_lasting"),
    [
        ("TLS", {"sasl_password": "wrong horse"}, "refused the user", True),
        ("TLS", {"sasl_mechanism": "PLAIN"}, "refused the user", True),
        ("TLS", {"tls_ca": None}, "untrusted certificate", True),
        ("TLS", {"tls_ca": None, "tls_check_hostname": False}, "untrusted certificate", True),
        ("TLS", NO_TLS, "expects TLS", False),
        ("TLS", NO_SASL | {"tls_ca": None}, "expects TLS", False),
        ("TLS", NO_SASL, "expects SASL", False),
        ("MUTUAL", NO_SASL, "mutual TLS", False),
        ("PLAINTEXT", {}, "has no TLS", False),
        ("PLAINTEXT", NO_TLS, "does not use SASL", True),
        ("CLEAR", NO_TLS | {"sasl_mechanism": "PLAIN"}, "does not offer", True),
    ],
)
def test_a_mistake_is_named_without_waiting_for_a_timeout(
    secured, monkeypatch, listener, changes, expected, is_lasting
):
    monkeypatch.setattr(clients, "CONNECT_TIMEOUT_S", 3600)
    error = refusal(secured.scram(bootstrap_servers=secured.addresses[listener], **changes))
    assert expected in str(error)
    assert isinstance(error, ClusterLost) != is_lasting


def test_an_address_that_is_down_does_not_hide_a_refusal_and_one_that_refuses_stops_nothing(
    secured, monkeypatch
):
    tls, plain = secured.addresses["TLS"], secured.addresses["PLAINTEXT"]
    assert connect(secured.scram(bootstrap_servers=f"{plain},{tls}"))
    monkeypatch.setattr(clients, "CONNECT_TIMEOUT_S", 1.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        both = f"127.0.0.1:{reserved.getsockname()[1]},{tls}"
        assert "untrusted" in str(refusal(secured.scram(bootstrap_servers=both, tls_ca=None)))


def test_host_names_are_verified_unless_that_is_turned_off(secured):
    by_another_name = secured.addresses["TLS"].replace("127.0.0.1", "localhost")
    options = secured.scram(bootstrap_servers=by_another_name)
    assert "Use a name that it has" in str(refusal(options))
    assert connect(options | {"tls_check_hostname": False})


def test_an_expired_certificate_is_told_from_an_unknown_one(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    expired = authority.issue_cert("127.0.0.1", not_after=datetime(2020, 1, 1, tzinfo=UTC))
    expired.configure_cert(context)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        error = refusal({"bootstrap_servers": f"127.0.0.1:{server.server_port}", "tls_ca": ca})
    assert "Renew it" in str(error)


def test_a_handshake_that_is_never_answered_times_out(monkeypatch):
    monkeypatch.setattr(clients, "CONNECT_TIMEOUT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        error = refusal({"bootstrap_servers": address, "security_protocol": "SSL"})
    assert "No answer" in str(error)


def test_mutual_tls(secured, tmp_path):
    ours = write_identity(secured.authority.issue_cert("client"), tmp_path / "ours.pem", PASSWORD)
    options = {"bootstrap_servers": secured.addresses["MUTUAL"], "tls_ca": secured.ca}
    assert connect(options | {"tls_cert": ours, "tls_key": ours, "tls_key_password": PASSWORD})
    assert "TLS_KEY_PASSWORD" in str(refusal(options | {"tls_cert": ours}))
    assert "No such file" in str(refusal(options | {"tls_cert": tmp_path / "absent.pem"}))
    foreign = write_identity(trustme.CA().issue_cert("client"), tmp_path / "foreign.pem")
    assert "--tls-cert" in str(refusal(options | {"tls_cert": foreign}))


def test_a_connection_outlives_its_first_token_when_the_file_rotates(secured, tmp_path):
    (path := tmp_path / "token").write_text(token(-60))
    options = secured.oauth(oauth_token_file=path, oauth_extensions="logicalCluster=a, pool=b")
    assert "refused the token" in str(refusal(options))
    path.write_text(token(2) + "\n")
    with closing(Admin(ClusterSettings(**options))) as admin:
        first = admin.cluster_id()
        path.write_text(token())
        time.sleep(2.1)
        assert admin.cluster_id() == first


def test_a_token_file_may_be_empty_for_a_moment_but_not_from_the_start(tmp_path):
    (path := tmp_path / "token").write_text("first")
    settings = ClusterSettings(sasl_mechanism="OAUTHBEARER", oauth_token_file=path)
    tokens = TokenProvider(settings)
    assert tokens.token() == "first"
    path.write_text("")
    assert tokens.token() == "first"
    with pytest.raises(EddywatchError, match="--oauth-token-file: expected a file of 1 to"):
        TokenProvider(settings).token()


@pytest.fixture
def provider(secured):
    """A token endpoint. It gives its `answer`, and notes what it was asked."""
    state = SimpleNamespace(asked=[], answer=(200, {"access_token": token(), "expires_in": 600}))

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            state.asked.append((self.headers["Authorization"], body))
            self.send_response(state.answer[0])
            self.send_header("Content-Length", len(answer := orjson.dumps(state.answer[1])))
            self.end_headers()
            self.wfile.write(answer)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(secured.identity)
    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        state.options = secured.oauth(
            oauth_token_url=f"https://127.0.0.1:{server.server_port}/token",
            oauth_client_id="risk",
            oauth_client_secret="horse",
            oauth_scope="kafka",
            oauth_ca=secured.ca,
        )
        yield state
        server.shutdown()


def test_clients_share_one_token_from_the_client_credentials_flow(provider):
    assert connect(provider.options) == connect(provider.options)
    basic = f"Basic {b64encode(b'risk:horse').decode()}"
    assert provider.asked == [(basic, "grant_type=client_credentials&scope=kafka")]


def test_a_token_is_renewed_half_way_and_kept_while_the_provider_is_down(provider, monkeypatch):
    tokens = TokenProvider(ClusterSettings(**provider.options))

    def at(now_s, status, name):
        monkeypatch.setattr("eddywatch.consumers.kafka.tokens.monotonic", lambda: now_s)
        provider.answer = status, {"access_token": name, "expires_in": 100}
        return tokens.token()

    assert [at(0, 200, "a"), at(49, 200, "b"), at(51, 503, "c"), at(52, 200, "d")] == list("aaad")
    with pytest.raises(ClusterLost):
        at(153, 503, "e")


@pytest.mark.parametrize(
    ("answer", "changes", "expected"),
    [
        ((401, {"error": "invalid_client", "error_description": "horse"}), {}, "invalid_client"),
        ((400, {"error": "no such horse"}), {}, "answered with an error"),
        ((404, ["horse"]), {}, "gave 404"),
        ((200, {"horse": 1}), {}, "no token"),
        ((200, {"access_token": "a horse"}), {}, "as one word"),
        ((200, {}), {"oauth_ca": None}, "failed TLS"),
    ],
)
def test_a_provider_that_fails_is_named_and_not_quoted(provider, answer, changes, expected):
    provider.answer = answer
    assert expected in str(refusal(provider.options | changes))
