"""The security settings, and where secrets may come from."""

import traceback
from base64 import b64encode

import pytest
from click.testing import CliRunner

from eddywatch.consumers.cli import eddywatch
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.settings.loader import is_secret
from eddywatch.stream.errors import EddywatchError

SECRET = "correct horse "
SECRETS = [name for name, field in Settings.model_fields.items() if is_secret(field)]
PLAIN = {"sasl_mechanism": "PLAIN", "sasl_user": "u", "sasl_password": SECRET}
PEM = "-----BEGIN PRIVATE KEY-----\nhorse\n-----END PRIVATE KEY-----"
OAUTH = {"sasl_mechanism": "OAUTHBEARER"}
FLOW = OAUTH | {"oauth_token_url": "https://127.0.0.1/token", "oauth_client_id": "u"}
GOES_WITH = {
    "sasl_password": {"sasl_mechanism": "PLAIN", "sasl_user": "u"},
    "tls_key_password": {"tls_cert": "client.pem"},
    "oauth_client_secret": FLOW,
}


def gather(config=None, **values):
    return Settings.gather(
        {}, {f"EDDYWATCH_{k.upper()}": str(v) for k, v in values.items()}, config
    )


def refusal(**values):
    with pytest.raises(EddywatchError) as failure:
        gather(**values)
    assert "horse" not in "".join(traceback.format_exception(failure.value))
    return str(failure.value)


@pytest.mark.parametrize(
    ("values", "protocol"),
    [
        ({}, "PLAINTEXT"),
        ({"tls_ca": "ca.pem"}, "SSL"),
        (PLAIN, "SASL_SSL"),
        (PLAIN | {"security_protocol": "SASL_PLAINTEXT"}, "SASL_PLAINTEXT"),
    ],
)
def test_a_password_travels_under_tls_unless_the_user_says_otherwise(values, protocol):
    assert gather(**values).protocol == protocol


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (PLAIN | {"security_protocol": "PLAINTEXT"}, "signs nobody in"),
        (PLAIN | {"security_protocol": "SASL_PLAINTEXT", "tls_ca": "ca"}, "--tls-ca is set, but"),
        ({"security_protocol": "SASL_SSL"}, "needs a --sasl-mechanism"),
        ({"sasl_password": SECRET}, "EDDYWATCH_SASL_PASSWORD is set, but"),
        (GOES_WITH["sasl_password"], "PLAIN needs EDDYWATCH_SASL_PASSWORD"),
        (PLAIN | {"oauth_token_file": "token"}, "use OAUTHBEARER"),
        ({"tls_key": "key.pem"}, "--tls-key needs --tls-cert"),
        (OAUTH, "one of --oauth-token-file and"),
        (FLOW | {"oauth_token_file": "token"}, "one of --oauth-token-file and"),
        (FLOW, "needs EDDYWATCH_OAUTH_CLIENT_SECRET"),
        (FLOW | {"oauth_token_url": "http://127.0.0.1/token"}, "expected an https://"),
        (FLOW | {"oauth_token_url": "https://u:horse@127.0.0.1/"}, "no password in it"),
        (FLOW | {"oauth_extensions": "pool"}, "key=value"),
        (PLAIN | {"sasl_password_file": "password"}, "both set"),
        ({"sasl_password_file": SECRET}, "SASL_PASSWORD_FILE: cannot read"),
        ({"sasl_pasword": SECRET}, "The nearest is EDDYWATCH_SASL_PASSWORD"),
    ],
)
def test_settings_that_contradict_each_other_are_refused_with_the_cause(values, expected):
    assert expected in refusal(**values)


@pytest.mark.parametrize("text", [PEM, PEM.replace("\n", " "), b64encode(PEM.encode()).decode()])
@pytest.mark.parametrize(
    "name", ["tls_ca", "tls_cert", "tls_key", "oauth_ca", "schema_registry_ca"]
)
def test_pem_text_in_place_of_a_path_is_refused_and_not_quoted(name, text):
    cause = "expected the path of a PEM file, got what looks like its content"
    assert refusal(**{name: text}) == f"EDDYWATCH_{name.upper()}: {cause}"


@pytest.mark.parametrize("command", ["run", "check", "alerts"])
def test_no_command_shows_pem_text(command):
    result = CliRunner().invoke(eddywatch, [command, "--tls-cert", PEM, "--tls-key", PEM])
    assert "expected the path" in str(result.exception)
    assert "horse" not in f"{result.output}{result.exception}"


@pytest.mark.parametrize("name", SECRETS)
def test_every_secret_can_come_from_a_file_and_none_from_a_flag(name, tmp_path):
    (path := tmp_path / "secret").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    (config := tmp_path / "eddywatch.toml").write_text(f"{name}_file = '{path}'")
    others = GOES_WITH.get(name, {})
    for settings in gather(**others, **{f"{name}_file": path}), gather(config, **others):
        assert getattr(settings, name).get_secret_value() == SECRET
        assert "horse" not in repr(settings) + settings.model_dump_json()
    assert getattr(gather(config, **others, **{name: "first"}), name).get_secret_value() == "first"
    assert name not in [each.name for cmd in eddywatch.commands.values() for each in cmd.params]


@pytest.mark.parametrize("content", [b"\n", b"horse\xff", b"horse" * 20_000])
def test_a_file_that_holds_no_secret_is_refused(content, tmp_path):
    (path := tmp_path / "secret").write_bytes(content)
    assert "expected" in refusal(schema_registry_password_file=path)
