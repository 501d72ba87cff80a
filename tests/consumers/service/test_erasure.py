"""`eddywatch erase` and the real service, on the real broker."""

import orjson
import pytest
from click.testing import CliRunner

from eddywatch.consumers.cli import eddywatch
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.kafka.topic_history import TopicHistory
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import SECOND_US, now_us
from eddywatch.stream.transactions import Transactions, keys_of
from tests.consumers.rig import OPEN, payment
from tests.consumers.service.served import SCORING


def erase(rig, *arguments):
    names = "bootstrap_servers", "name", "labels_topic"
    flags = [f"--{name.replace('_', '-')}={rig.options[name]}" for name in names]
    return CliRunner().invoke(eddywatch, ["erase", *flags, *arguments], catch_exceptions=False)


def is_stored(rig, account):
    """A checkpoint may be pruned while it is being read, and is then asked about again."""
    try:
        files = [
            each.read_bytes() for each in rig.options["state_dir"].rglob("*.*") if each.is_file()
        ]
    except FileNotFoundError:
        return True
    return any(account.encode() in each or keys_of([account]).tobytes() in each for each in files)


@pytest.fixture
def options(plain_model, tmp_path):
    plain_model.only(SCORING["detectors"].split(",")).save(tmp_path / "model")
    return {"window": None, "model": tmp_path / "model", "checkpoint_interval": "200ms"}


def test_it_confirms_and_the_checkpoints_of_a_quiet_stream_rotate(rig, serving, village, options):
    account = village[0][2].transactions["src"][0]
    with serving(**options) as served:
        served.score(days=3)
        served.until(lambda: is_stored(rig, account))
        said = erase(rig, account, "nobody").output
        served.until(lambda: not is_stored(rig, account))
        assert served.value("erasures_total") == 2
    assert f"Erased {account}." in said
    assert "The service had no account nobody." in said
    assert not is_stored(rig, account)


def test_a_request_waits_for_a_stopped_service_and_for_its_backlog(rig, serving, village, options):
    paid = Transactions.concat([each.transactions for each in village[0][:4]])
    account = paid["src"][-1]
    with serving(**options):
        pass
    with Publisher(rig.settings()) as publisher:
        publisher.send(paid)
    assert f"Not erased yet: {account}." in erase(rig, account, "--wait=0").output
    with serving(**options | OPEN) as served:
        served.until(lambda: served.value("erasures_total"))
        outcomes, waiting = served.outcomes(), served.waiting()
        served.until(lambda: not is_stored(rig, account))
    assert outcomes["erased"] > 0
    assert sum(outcomes.values()) + waiting == len(paid)


def test_it_refuses_a_name_that_no_service_has_and_an_account_that_cannot_be(rig):
    with pytest.raises(EddywatchError, match="no service named"):
        erase(rig, "A")
    with pytest.raises(EddywatchError, match="starts with payee: or payer:"):
        erase(rig, "A", "--src-namespace=payer", "--dst-namespace=payee")


def test_training_on_the_topics_leaves_it_out(rig):
    rig.create()
    rig.create(suffix="labels")
    rig.send([payment(0, src="gone"), payment(1), payment(2, dst="gone")])
    labels = [{"account": "gone", "label": 1, "label_ts": "2024-01-01"}, {"erase": "gone"}]
    rig.send([*map(orjson.dumps, labels)], suffix="labels")
    with TopicHistory(rig.settings()) as history:
        assert [id for each in history.batches() for id in each["id"]] == ["t1"]
        assert not history.account_labels


def test_a_payment_after_the_request_is_scored_and_a_muddled_request_is_rejected(rig, serving):
    rig.create(suffix="labels")
    rig.send([b'{"erase": "A"}', b'{"account": "B", "erase": 1}'], suffix="labels")
    rig.send([payment(0), payment(1, ts=now_us() + SECOND_US)])
    with serving(window="1h", **OPEN) as served:
        served.until(lambda: served.value("erasures_total"))
        assert (served.outcomes()["erased"], served.waiting()) == (1, 1)
    assert [each["code"] for each in rig.rejects()] == ["bad_account"]
