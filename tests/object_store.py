"""moto's S3 server on loopback, behind a front that fails when a test tells it to."""

import logging
import os
import secrets
import socket
import threading

import pytest

from eddywatch.consumers.storage import bucket


class ObjectStore:
    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._app = create_backend_app("s3")
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self.server.port}"
        self.fault = None
        """Given a request as `GET /bucket/key?query`, returns a status to fail with, if any."""

    def _answer(self, environ, respond):
        request = "{REQUEST_METHOD} {PATH_INFO}?{QUERY_STRING}".format(**environ)
        if not (status := self.fault and self.fault(request)):
            return self._app(environ, respond)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        respond(f"{status} Fault", [("Content-Length", "0")])
        return []

    def new_bucket(self):
        from pyarrow.fs import S3FileSystem, SubTreeFileSystem

        store = S3FileSystem(
            endpoint_override=self.endpoint,
            region="us-east-1",
            allow_bucket_creation=True,
            allow_bucket_deletion=True,
        )
        store.create_dir(name := f"test-{secrets.token_hex(4)}")
        self.url, self.files = f"s3://{name}/state", SubTreeFileSystem(f"{name}/state", store)


@pytest.fixture(scope="session")
def _object_store():
    store = ObjectStore()
    threading.Thread(target=store.server.serve_forever, args=(0.05,), daemon=True).start()
    yield store
    store.server.shutdown()
    store.server.server_close()


@pytest.fixture
def s3(_object_store, monkeypatch):
    """An empty bucket, and an environment that leads to nothing else."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": _object_store.endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(bucket, "ATTEMPTS", 1)
    _object_store.fault = None
    _object_store.new_bucket()
    return _object_store


@pytest.fixture
def closed_endpoint():
    """A port of our own that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
