"""An object store that fails is not a damaged checkpoint, and never gets half of one."""

import os
import tempfile

import numpy as np
import pytest

from eddywatch.consumers.storage import bucket
from eddywatch.consumers.storage.checkpoint_file import Damaged
from eddywatch.consumers.storage.checkpoints import Checkpoints
from eddywatch.models.model import Model
from eddywatch.stream.errors import EddywatchError

MODEL = Model(b"weights")
SHARDS = range(8)


@pytest.fixture
def store(s3):
    store = Checkpoints(s3.url)
    store.save("1", {}, MODEL)
    return store


def fails(call, *arguments):
    with pytest.raises(EddywatchError, match=r"Cannot .* s3://test-") as raised:
        call(*arguments)
    assert not isinstance(raised.value, Damaged)
    assert "dummy" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("status", [403, 404, 503])
def test_a_store_that_refuses_everything_is_an_error(s3, store, status):
    s3.fault = lambda request: status
    fails(Checkpoints, s3.url)
    fails(store.names)
    fails(store.load, "1")
    fails(store.load_model, MODEL.id)
    fails(store.load_part, "1", "a", SHARDS)
    fails(store.has_part, "1", "a", SHARDS)
    fails(store.save, "2", {}, None)
    fails(store.prune)


@pytest.mark.parametrize("status", [403, 404, 503])
def test_no_single_failed_request_passes_for_damage(s3, store, status):
    requests = []
    s3.fault = requests.append
    assert store.load("1") == ({}, MODEL)
    for failing in range(len(requests)):
        faults = iter([None] * failing + [status])
        s3.fault = lambda request, faults=faults: next(faults, None)
        try:
            outcome = store.load("1")
        except EddywatchError:
            continue
        assert outcome == ({}, MODEL), requests[failing]


def test_the_cause_is_named(s3, monkeypatch, closed_endpoint):
    assert "NO_SUCH_BUCKET" in fails(Checkpoints, "s3://test-absent/state")
    s3.fault = lambda request: request.startswith("DELETE") and 403
    assert "ACCESS_DENIED" in fails(Checkpoints, s3.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", closed_endpoint)
    assert "NETWORK_CONNECTION" in fails(Checkpoints, s3.url)


def test_a_deleted_bucket_is_not_an_empty_one(s3, store):
    s3.files.delete_dir_contents("", accept_root_dir=True)
    assert store.names() == []
    s3.files.base_fs.delete_dir(s3.url.split("/")[2])
    assert "NO_SUCH_BUCKET" in fails(store.names)


def test_a_passing_failure_is_tried_again(s3, store, monkeypatch):
    monkeypatch.setattr(bucket, "ATTEMPTS", 2)
    patient, faults = Checkpoints(s3.url), iter([503])
    s3.fault = lambda request: next(faults, None)
    assert patient.load("1") == ({}, MODEL)


def test_a_large_checkpoint_is_whole_or_absent(s3, store, monkeypatch):
    monkeypatch.setattr(bucket, "CHUNK_BYTES", 10 * 2**20)
    rows = np.arange(3_000_000)
    for part in (2, 3):
        s3.fault = lambda request, part=part: f"partNumber={part}" in request and 403
        fails(store.save, "1", {"rows": rows}, None)
        assert store.load("1") == ({}, MODEL)
    s3.fault = None
    store.save("1", {"rows": rows}, None)
    assert np.array_equal(store.load("1")[0]["rows"], rows)


def test_nothing_stays_in_the_temporary_folder_even_after_a_crash(store, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in (f"eddywatch-staging-{os.getuid()}-crashed", "other"):
        (tmp_path / name).mkdir()
        os.utime(tmp_path / name, (0, 0))
    store.save_part("1", "a", SHARDS, {})
    store.load("1")
    assert [path.name for path in tmp_path.iterdir()] == ["other"]
