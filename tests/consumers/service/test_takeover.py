"""A second start beside a healthy instance, on the real broker."""

import socket
import threading
from contextlib import closing

import orjson
import pytest

from eddywatch.consumers.kafka.client import KafkaClient
from eddywatch.consumers.kafka.interface import Fenced
from eddywatch.consumers.kafka.read_only_client import ReadOnlyKafkaClient
from eddywatch.consumers.service.serving import serve
from eddywatch.stream.errors import EddywatchError
from tests.consumers.rig import undisturbed
from tests.consumers.service.served import SCORING
from tests.trained import remembering


def test_no_bad_setting_takes_the_healthy_instance_down(
    rig, serving, plain_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    plain_model.save(model := tmp_path / "model")
    remembering(plain_model, 20, 10).save(misfit := tmp_path / "misfit")
    (file := tmp_path / "file").write_text("[[allow]]\naccount = 'A'")
    rig.create(suffix="compacted", configs={"cleanup.policy": "compact"})
    absent, good = tmp_path / "absent", {"window": None, "model": model}
    with socket.create_server(("127.0.0.1", 0)) as taken, serving(**good) as healthy:
        healthy.score(days=2)
        for changes, cause in [
            ({"horizon": "3d"}, "--horizon"),
            ({"window": "1h"}, "--window was 1d"),
            ({"seed": 5}, "--seed was 0"),
            ({"src": "payer"}, "--src was src"),
            ({"src": "payer", "allow_reset": True}, "would reject .* as missing_field"),
            ({"amount": "amonut", "allow_reset": True}, "no record has 'amonut'.*goes on"),
            ({"model": absent}, "Cannot read a model.*goes on"),
            ({"shadow_model": absent}, "Cannot read a model.*goes on"),
            ({"model": misfit}, "needs --account-memory 20.*goes on"),
            ({"shadow_model": misfit}, "needs --account-memory 20.*goes on"),
            ({"allow_list": file}, "allow"),
            ({"prime": absent, "seed": 5, "allow_reset": True}, "Check --prime"),
            ({"state_dir": file}, "Cannot write checkpoints"),
            ({"metrics_port": taken.getsockname()[1]}, "Cannot serve metrics"),
            ({"device": "cuda"}, "--device is cuda"),
            ({"transactions_topic": f"{rig.name}.absent"}, "Check --transactions-topic"),
            ({"alerts_topic": f"{rig.name}.compacted"}, "is compacted"),
        ]:
            settings = rig.settings(**SCORING | good | {"metrics_port": 0} | changes)
            with pytest.raises(EddywatchError, match=cause):
                serve(settings, threading.Event())
            with closing(ReadOnlyKafkaClient(settings)) as client:
                assert client.sees_commits(within_s=30), changes
        healthy.score(days=2)
        assert healthy.value("reconnects_total") == 0


def test_a_flood_of_bad_records_does_not_prevent_a_takeover(rig, serving, plain_model, tmp_path):
    def take_over():
        with serving(**good) as first:
            first.score(days=1)
            rig.send([orjson.dumps({"src": "A"})] * 600)
            first.until(lambda: first.outcomes()["rejected"] == 600)
            with serving(**good) as second:
                second.until(first.outcome.done)
                second.score(days=1)

    plain_model.save(tmp_path / "model")
    good = {"window": None, "model": tmp_path / "model"}
    with pytest.raises(Fenced):
        take_over()


def test_what_the_first_commits_while_the_second_recovers_is_not_repeated(rig):
    def take_over():
        class Late(KafkaClient):
            def take_over(self):
                rig.send(range(40, 80))
                first.until_scored(80)
                super().take_over()

        with rig.running() as first:
            first.until_scored(40)
            with rig.running(client=Late) as second:
                second.until_ready()
                rig.send(range(80, 120))
                second.until_scored(40)
                assert second.value("read_records_total") == 40

    rig.create()
    rig.send(range(40))
    with pytest.raises(Fenced):
        take_over()
    assert rig.alert_ids() == undisturbed(range(120))
