from pathlib import Path

import pytest

from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError


def state_dir(given):
    return Settings.gather({"state_dir": given}, {}).state_dir


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("s3://bucket", "s3://bucket"),
        ("s3://my.bucket/a/b/", "s3://my.bucket/a/b"),
        ("state", Path("state")),
        ("./gs:/a@b", Path("gs:/a@b")),
        (Path("/var/lib/eddywatch"), Path("/var/lib/eddywatch")),
    ],
)
def test_a_folder_or_a_url(given, expected):
    assert state_dir(given) == expected


@pytest.mark.parametrize(
    "given",
    ["gs://b1/a", "file:///a", "s3:/b1", "s3://", "s3://b1//a", "s3://b1/../a", " s3://b1"],
)
def test_any_other_url_is_refused(given):
    with pytest.raises(EddywatchError, match="--state-dir: expected a folder or s3://"):
        state_dir(given)


@pytest.mark.parametrize(
    "given", ["s3://key:hush@b1/a", "s3://key:hu/sh@b1", "s3://b1?secret=hush", "gs://key:hush@b1"]
)
def test_credentials_are_refused_and_not_repeated(given):
    with pytest.raises(EddywatchError, match="no credentials") as raised:
        state_dir(given)
    assert "hu" not in str(raised.value)
