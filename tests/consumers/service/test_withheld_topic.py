"""The withheld topic on the real broker. test_simulation.py shows that it is written once."""

from contextlib import closing

import orjson
import pytest

from eddywatch.consumers.kafka.client import KafkaClient
from eddywatch.consumers.settings import Settings
from tests.consumers.rig import ALERT


def test_each_alerts_topic_has_its_own_unless_one_is_named():
    assert Settings().withheld_destination == "alerts.withheld"
    assert Settings(alerts_topic="cards").withheld_destination == "cards.withheld"
    assert Settings(withheld_topic="held").withheld_destination == "held"
    assert Settings(withheld_topic="none", labels_topic="none").withheld_destination is None
    with pytest.raises(ValueError, match="a topic of its own"):
        Settings(withheld_topic="alerts")


def test_it_is_created_and_written_and_known_again_despite_a_stray_message(rig):
    rig.create()
    rig.send(range(40))
    service = rig.run_until_scored(40, withheld_topic=None)
    records = [orjson.loads(each.value) for each in rig.read("alerts.withheld")]
    assert len(records) == service.value("withheld_records_total", cause="budget") == 4
    assert service.value("withheld_topic_broken") == 0
    rig.send([b"stray"], suffix="alerts.withheld")
    with closing(KafkaClient(rig.settings(withheld_topic=None))) as client:
        assert client.withheld_topic == f"{rig.name}.alerts.withheld"


def test_someone_elses_topic_of_the_default_name_is_left_alone(rig, caplog):
    rig.create()
    rig.create(suffix="alerts.withheld")
    rig.send([orjson.dumps(ALERT)], suffix="alerts.withheld")
    rig.send(range(40))
    assert rig.run_until_scored(40, withheld_topic=None).value("withheld_topic_broken") == 1
    assert "holds other messages" in caplog.text
    assert len(rig.read("alerts.withheld")) == 1


def test_so_is_another_of_its_own_topics(rig, caplog):
    rig.create()
    rig.send([b"not json", *range(40)])
    rig.run_until_scored(40, withheld_topic=None, rejected_topic=f"{rig.name}.alerts.withheld")
    assert "for something else" in caplog.text
    assert [orjson.loads(each.value)["code"] for each in rig.read("alerts.withheld")] == [
        "not_json"
    ]
