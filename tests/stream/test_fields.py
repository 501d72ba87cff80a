import subprocess
import sys

import pytest
from pydantic import ValidationError

from eddywatch.stream.fields import Fields


def test_a_mapping_has_no_source_one_or_several():
    fields = Fields(src="bank + account", dst=2, amount="none")
    assert fields.sources("src") == ["bank", "account"]
    assert fields.sources("dst") == ["2"]
    assert fields.sources("amount") == []


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("src", ""),
        ("dst", "bank+"),
        ("amount", "debit+"),
        ("label", "a+b"),
        ("ts_format", "yyMMdd"),
        ("ts_format", "%Y-%M-%d"),
        ("ts_format", "%Y-%m-%d %I:%M"),
        ("ts_format", "%Y-%m-%d %H:%m"),
        ("ts_format", "%Y-%m-%d %Z"),
        ("src_namespace", "a:b"),
        ("timezone", "Europe/Atlantis"),
        ("timezone", "Europe"),
        ("timezone", "../UTC"),
        ("step", "0s"),
        ("separator", ";;"),
        ("encoding", "gzip"),
        ("encoding", "base64"),
        ("schema_registry", "registry:8081"),
    ],
)
def test_a_bad_setting_says_what_was_expected(setting, value):
    with pytest.raises(ValidationError, match=f"(?s){setting}.*expected"):
        Fields(**{setting: value})


def test_the_registrys_password_is_never_shown():
    assert "hunter2" not in repr(Fields(schema_registry_password="hunter2"))
    with pytest.raises(ValidationError, match="EDDYWATCH_SCHEMA_REGISTRY_PASSWORD") as error:
        Fields(schema_registry="http://me:hunter2@127.0.0.1:8081")
    assert "hunter2" not in str(error.value)


def test_every_setting_has_help():
    assert all(field.description for field in Fields.model_fields.values())


def test_nothing_heavy_is_imported():
    program = "import sys, eddywatch.stream.fields; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "pyarrow", "duckdb", "torch"}.intersection(modules)
