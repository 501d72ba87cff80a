"""Clusters that differ from the usual one: older, stricter or larger."""

import shutil
from contextlib import closing

import pytest
from kafka.protocol.broker_version_data import BrokerVersionData

from eddywatch.consumers.check.checklist import check
from eddywatch.consumers.kafka import topics
from eddywatch.consumers.kafka.connecting import Admin
from eddywatch.consumers.kafka.interface import NO_TOPIC_ID
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.transactions import Transactions
from tests.consumers.check.test_check import problems
from tests.consumers.kafka.pair import pair_of_brokers
from tests.consumers.rig import Rig, undisturbed


def speak_as_to_kafka_2_7(monkeypatch):
    """Its newest Metadata is version 9, the last without topic ids."""
    agree = BrokerVersionData.api_version

    def api_version(versions, operation, *limits, **named):
        version = agree(versions, operation, *limits, **named)
        return min(version, 9) if "Metadata" in operation.name else version

    monkeypatch.setattr(BrokerVersionData, "api_version", api_version)


def test_it_runs_and_resumes_without_topic_ids_and_after_an_upgrade(rig, monkeypatch):
    rig.create()
    with monkeypatch.context() as old:
        speak_as_to_kafka_2_7(old)
        with closing(Admin(rig.settings())) as admin:
            assert admin.topic(rig.topic).id == NO_TOPIC_ID
        for start in 0, 40:
            rig.send(range(start, start + 40))
            rig.run_until_scored(40)
        shutil.rmtree(rig.options["state_dir"])
        assert "fail" not in str(problems(check(rig.settings(metrics_port=0))))
    rig.send(range(80, 120))
    rig.run_until_scored(40)
    assert rig.alert_ids() == undisturbed(range(120))


def test_the_journal_leaves_its_segments_to_the_cluster(rig):
    """Managed clusters refuse a topic that asks for another size."""
    rig.fence()
    with closing(Admin(rig.settings())) as admin:
        journal = admin.configs("topic", f"{rig.name}.journal")
        assert journal["segment.bytes"] == admin.configs("broker", "1")["log.segment.bytes"]
    assert (journal["retention.ms"], journal["cleanup.policy"]) == ("-1", "delete")


def test_a_journal_that_is_refused_ends_run_and_fails_check_with_the_reason(rig, monkeypatch):
    monkeypatch.setitem(topics._JOURNAL["configs"], "segment.bytes", "7")
    reason = "Invalid value 7 for configuration segment.bytes"
    rig.create()
    found = problems(check(rig.settings(metrics_port=0)))[f"topic {rig.name}.journal"]
    assert found.startswith("fail")
    assert reason in found
    with pytest.raises(EddywatchError, match=f"creating topic {rig.name}.journal.*{reason}"):
        rig.run_until_scored(1)


def test_publishing_keeps_every_record_in_order_when_batches_are_split(rig):
    rig.create(configs={"max.message.bytes": "2000"})
    ids = [f"t{number}" for number in range(12_000)]
    with Publisher(rig.settings()) as publisher:
        publisher.send(Transactions.of(ids, ids, ids[::-1], 1_700_000_000_000_000))
    assert [record.key.decode() for record in rig.read("in")] == ids


@pytest.mark.parametrize("policy", ["compact", "compact,delete"])
@pytest.mark.parametrize("suffix", ["alerts", "journal"])
def test_a_compacted_output_fails_check_and_is_refused(rig, suffix, policy):
    rig.create()
    rig.create(suffix=suffix, configs={"cleanup.policy": policy})
    found = problems(check(rig.settings(metrics_port=0)))[f"topic {rig.name}.{suffix}"]
    assert found.startswith(f"fail: The topic {rig.name}.{suffix} is compacted")
    with pytest.raises(EddywatchError, match=r"is compacted.*cleanup.policy"):
        rig.run_until_scored(1)


def test_on_a_larger_cluster_one_replica_fails_check_and_run_makes_more(broker, tmp_path, caplog):
    with pair_of_brokers() as address, closing(Rig(address, tmp_path)) as rig:
        rig.create()
        rig.create(suffix="journal")
        found = problems(check(rig.settings(metrics_port=0)))
        assert found[f"topic {rig.name}.journal"].startswith("fail")
        assert "one replica on a cluster of 2" in found[f"topic {rig.name}.journal"]
        rig.fence()
        assert f"{rig.name}.journal has one replica" in caplog.text
        with closing(Admin(rig.settings())) as admin:
            assert admin.topic(f"{rig.name}.alerts").replicas == 2
