"""A broker with an authorizer, and a listener for each way of signing in."""

import base64
import secrets
import socket
import time
from contextlib import ExitStack, closing, contextmanager

import orjson
import trustme
from cryptography.hazmat.primitives import serialization
from kafka import admin

from eddywatch.consumers.kafka.broker import HOST, local_broker
from eddywatch.consumers.kafka.connecting import open_admin
from eddywatch.consumers.settings.kafka import ClusterSettings
from tests.consumers.rig import Rig, until

USER = "CN=eddywatch,OU=risk"  # SCRAM has to escape both of these signs
PASSWORD = "correct horse-battery"
PLAIN_USER = "plain"
LISTENERS = {"TLS": "SASL_SSL", "MUTUAL": "SSL", "CLEAR": "SASL_PLAINTEXT"}

_LOGIN = "org.apache.kafka.common.security.{}LoginModule required {};"
_SCRAM = _LOGIN.format("scram.Scram", "")
_OAUTH = _LOGIN.format("oauthbearer.OAuthBearer", 'unsecuredLoginStringClaim_sub="broker"')


def token(lifetime_s=600):
    """An unsigned JSON web token, which a broker takes unless it is given a validator."""
    claims = {"sub": USER, "exp": time.time() + lifetime_s, "jti": secrets.token_hex(8)}
    parts = (base64.urlsafe_b64encode(orjson.dumps(each)) for each in ({"alg": "none"}, claims))
    return b".".join([*parts, b""]).replace(b"=", b"").decode()


def write_identity(certificate, path, password=None):
    """A key in PKCS#8, which is the form that Java reads, and its certificate."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    lock = password and serialization.BestAvailableEncryption(password.encode())
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    pem = key.private_bytes(*form, lock or serialization.NoEncryption())
    path.write_bytes(pem + certificate.cert_chain_pems[0].bytes())
    return path


class Secured:
    def __init__(self, folder):
        self.authority, self.ca = trustme.CA(), folder / "ca.pem"
        self.authority.cert_pem.write_to_path(self.ca)
        self.identity = write_identity(self.authority.issue_cert(HOST), folder / "broker.pem")
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server((HOST, 0))) for _ in LISTENERS]
            ports = [each.getsockname()[1] for each in sockets]
        self.addresses = {n: f"{HOST}:{port}" for n, port in zip(LISTENERS, ports, strict=True)}

    @contextmanager
    def running(self):
        with local_broker(more=self._properties()) as address:
            self.addresses["PLAINTEXT"] = address  # whoever comes this way may do anything
            with closing(open_admin(ClusterSettings(bootstrap_servers=address))) as self.admin:
                for mechanism in (
                    admin.ScramMechanism.SCRAM_SHA_256,
                    admin.ScramMechanism.SCRAM_SHA_512,
                ):
                    change = admin.UserScramCredentialUpsertion(USER, mechanism, PASSWORD)
                    self.admin.alter_user_scram_credentials([change])
                yield self

    def scram(self, **changes):
        return {
            "bootstrap_servers": self.addresses["TLS"],
            "tls_ca": self.ca,
            "sasl_mechanism": "SCRAM-SHA-512",
            "sasl_user": USER,
            "sasl_password": PASSWORD,
        } | changes

    def oauth(self, **changes):
        signed_in = {"sasl_mechanism": "OAUTHBEARER", "sasl_user": None, "sasl_password": None}
        return self.scram(**signed_in | changes)

    def rig(self, folder):
        return closing(Rig(self.addresses["PLAINTEXT"], folder))

    def allow(self, acls):
        """Each is an operation, a kind of resource and its name."""
        wanted = {
            admin.ACL(
                f"User:{USER}",
                "*",
                admin.ACLOperation[operation],
                admin.ACLPermissionType.ALLOW,
                admin.ResourcePattern(admin.ResourceType[kind], name),
            )
            for operation, kind, name in acls
        }
        assert not self.admin.create_acls(list(wanted))["failed"]
        anything = admin.ResourcePatternFilter(
            admin.ResourceType.ANY, None, admin.ACLResourcePatternType.ANY
        )
        every = admin.ACLFilter(
            None, None, admin.ACLOperation.ANY, admin.ACLPermissionType.ANY, anything
        )
        until(lambda: wanted <= set(self.admin.describe_acls(every)[0]))

    def _properties(self):
        protocols = LISTENERS | {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
        return {
            "listeners": ",".join(f"{name}://{at}" for name, at in self.addresses.items()),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.identity,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "connections.max.reauth.ms": 3_600_000,
            "listener.name.tls.scram-sha-256.sasl.jaas.config": _SCRAM,
            "listener.name.tls.scram-sha-512.sasl.jaas.config": _SCRAM,
            "listener.name.tls.oauthbearer.sasl.jaas.config": _OAUTH,
            "listener.name.tls.plain.sasl.jaas.config": _LOGIN.format(
                "plain.Plain", f'user_{PLAIN_USER}="{PASSWORD}"'
            ),
            "listener.name.clear.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.clear.scram-sha-512.sasl.jaas.config": _SCRAM,
        }


def least_acls(settings):
    """The table in docs/security.md, for topics that exist."""
    return [
        ("READ", "TOPIC", settings.transactions_topic),
        ("READ", "TOPIC", settings.labels_topic),
        ("WRITE", "TOPIC", settings.alerts_topic),
        ("WRITE", "TOPIC", settings.rejected_topic),
        ("READ", "TOPIC", settings.journal_topic),
        ("WRITE", "TOPIC", settings.journal_topic),
        ("READ", "GROUP", settings.name),
        ("WRITE", "TRANSACTIONAL_ID", settings.name),
    ]
