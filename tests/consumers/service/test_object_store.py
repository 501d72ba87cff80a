"""The real service and engine on the real broker, with their checkpoints in an object store."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from eddywatch.consumers.check.checklist import check
from eddywatch.consumers.service.recovery.state_folder import open_storage
from eddywatch.consumers.service.serving import serve
from eddywatch.stream.errors import EddywatchError
from tests.consumers.rig import until


def findings(settings):
    return {each.subject: f"{each.verdict}: {each.text}" for each in check(settings)}


def test_it_resumes_from_the_store_and_a_refusal_costs_no_checkpoint(rig, s3, caplog):
    def serve_until_read(count):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            serving = pool.submit(serve, settings, stop)
            try:
                until(lambda: serving.done() or "Reading test-" in caplog.text)
                until(lambda: serving.done() or rig.group_offset(0) == count)
            finally:
                stop.set()
            serving.result()

    caplog.set_level(logging.INFO, "eddywatch")
    settings = rig.settings(state_dir=s3.url, metrics_port=0, device="cpu", allow_reset=True)
    rig.create()
    rig.send(range(40))
    serve_until_read(40)
    storage = open_storage(settings)
    names = storage.names()
    assert findings(settings)["start"].startswith("ok: It would resume from the checkpoint")

    rig.send(range(40, 80))
    s3.fault = lambda request: request.startswith("GET") and ".checkpoint?" in request and 403
    with pytest.raises(EddywatchError, match=r"Cannot read .*ACCESS_DENIED"):
        serve_until_read(80)
    assert findings(settings)["start"].startswith("fail: Cannot read")
    assert storage.names() == names

    s3.fault = None
    serve_until_read(80)
    assert "Resuming from a checkpoint, with 0 commits to replay" in caplog.text
    assert "Passing over" not in caplog.text
    assert storage.names()[0] > names[0]


def test_check_tells_whether_the_store_can_be_written_to(rig, s3):
    settings = rig.settings(state_dir=s3.url, metrics_port=0)
    assert findings(settings)["state folder"].startswith(f"ok: {s3.url}/{rig.name}-")
    s3.fault = lambda request: request.startswith("PUT") and 403
    assert findings(settings)["state folder"].startswith("fail: Cannot write checkpoints to s3://")
