import orjson
import pytest
from click.testing import CliRunner

from eddywatch.consumers.cli import eddywatch
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.kafka.topic_history import TopicHistory
from eddywatch.models.model import Model
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import SECOND_US, now_us
from eddywatch.stream.transactions import Transactions
from tests.consumers.rig import START_S, payment


def read(rig, **changes):
    with TopicHistory(rig.settings(**changes)) as history:
        return history, Transactions.concat(list(history.batches()))


def label(second, fraud, known_s=None):
    message = {"id": f"t{second}", "src": "A", "dst": "B", "label": fraud}
    return orjson.dumps(message | {"label_ts": known_s and START_S + known_s})


def test_partitions_merge_in_time_order_beside_a_service_that_is_not_fenced(rig):
    rig.create(partitions=3)
    rig.send([*range(20, 0, -1), b"{", None, 10**9], partitions=(0, 1, 2))
    with rig.running() as service:
        service.until_scored(20)
        history, paid = read(rig)
        rig.send(range(100, 105))
        service.until_scored(25)
    assert paid["id"].tolist() == [f"t{second}" for second in range(1, 21)]
    assert history.summary_of_rejects() == "Rejected 2 of 23 records: 1 future_time, 1 not_json."


def test_the_last_word_counts_and_verdicts_are_found_through_their_alerts(rig):
    for suffix in "in", "labels", "alerts":
        rig.create(suffix=suffix)
    rig.send(range(6))
    alert = {"alert_id": "a", "transaction": {"id": "t4", "src": "A", "dst": "B"}}
    rig.send([b"[]", None, orjson.dumps(alert)], suffix="alerts")
    verdicts = [orjson.dumps({"alert_id": name, "label": 1}) for name in ("a", "unknown")]
    labels = [label(0, 0, 60), label(1, 0, 90), label(1, 1, 70), label(2, 0, 60), label(3, 1, 80)]
    sent_us = now_us() - SECOND_US
    rig.send([*labels, *verdicts, b"{"], suffix="labels")
    _, paid = read(rig)
    assert paid["label"].tolist() == [0, 0, 0, 1, 1, -1]
    assert (paid["label_ts_us"][:4] // SECOND_US - START_S).tolist() == [60, 90, 60, 80]
    assert sent_us < paid["label_ts_us"][4] < now_us()
    assert set(read(rig, ignore_labels=True)[1]["label"]) == {-1}


def test_among_chargebacks_the_rest_is_clean_once_they_have_had_time_to_come(rig):
    today = now_us() // SECOND_US - START_S
    rig.create()
    rig.create(suffix="labels")
    rig.send([0, 1, today - 2, today - 1, today])
    rig.send([label(1, 1), label(today - 2, 1), label(today - 1, 0)], suffix="labels")
    assert read(rig)[1]["label"].tolist() == [0, 1, 1, -1, -1]


def test_a_label_may_name_only_an_id_or_only_an_account(rig, caplog):
    rig.create()
    rig.create(suffix="labels")
    rig.send([0, 1, 2, payment(2, src="C"), payment(3, src="M"), payment(4, src="W")])
    words = [{"id": id, "label": 1} for id in ("t0", "t1", "t2", "t9")]
    words += [{"account": name, "label": int(word)} for name, word in ("M1", "W1", "W0")]
    rig.send([*map(orjson.dumps, words), label(1, 0)], suffix="labels")
    rig.send([orjson.dumps({"id": "t2", "src": "C", "label": 1})], suffix="labels")
    history, paid = read(rig)
    assert paid["label"].tolist() == [1, 0, 0, 1, -1, 0]
    assert len(history.account_labels) == 3
    assert f"1 labels whose id no transaction has; first {rig.name}.labels:0:3" in caplog.text
    assert "1 labels whose id several transactions have" in caplog.text


def test_nothing_to_train_on_is_explained(rig):
    with pytest.raises(EddywatchError, match="no topic"):
        read(rig)
    rig.create()
    rig.send([b'{"payer": "A"}'])
    with pytest.raises(EddywatchError, match=r"1 missing_field.*eddywatch check"):
        read(rig)
    with pytest.raises(EddywatchError, match="Check --start-from"):
        read(rig, start_from="latest")


def test_train_learns_from_the_topics_and_their_labels(rig, village, tmp_path):
    paid = Transactions.concat([each.transactions for each in village[0][:20]])
    with Publisher(rig.settings()) as publisher:
        publisher.send(paid)
    rig.create(suffix="labels")
    fraud = paid.take(paid["label"] == 1).records()
    rig.send([orjson.dumps({"id": each["id"], "label": 1}) for each in fraud], suffix="labels")
    names = "bootstrap_servers", "transactions_topic", "labels_topic", "alerts_topic"
    flags = [f"--{name.replace('_', '-')}={rig.options[name]}" for name in names]
    flags += [f"--out={tmp_path}", "--window=1d", "--detectors=patterns,trees", "--device=cpu"]
    CliRunner().invoke(eddywatch, ["train", *flags], catch_exceptions=False)
    assert Model.load(tmp_path).supervised
    assert all(group["group_id"] != rig.name for group in rig.admin.list_groups())


def test_a_mistyped_amount_is_not_trained_on(rig):
    rig.create()
    rig.send(range(3))
    with pytest.raises(EddywatchError, match=r"no record has 'amnt' \(--amount\)"):
        read(rig, amount="amnt")
