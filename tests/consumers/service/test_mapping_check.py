"""Settings that misread a topic, on the real broker."""

import time

import orjson
import pytest

from eddywatch.stream.errors import EddywatchError
from tests.consumers.rig import OPEN, START_S, WithModel, payment, undisturbed


def paid(second, **changes):
    return orjson.dumps(orjson.loads(payment(second)) | {"value": 5} | changes)


def day_first(second):
    return time.strftime("%d/%m/%Y %H:%M:%S", time.gmtime(START_S + second))


@pytest.mark.parametrize(
    ("record", "wrong", "right", "cause"),
    [
        (paid, {"amount": "valeu"}, {"amount": "value"}, r"'valeu' \(--amount\)"),
        (paid, {"id": "Id_"}, {}, r"'Id_' \(--id\)"),
        (lambda n: paid(n, amount=-5), {}, {"negative": "debit"}, "--negative"),
        (lambda n: paid(n, ts=day_first(n)), {}, {"date_order": "day-first"}, "--date-order"),
    ],
)
def test_it_stops_before_scoring_and_the_right_settings_lose_nothing(
    rig, record, wrong, right, cause
):
    rig.create(partitions=2)
    rig.send(map(record, range(50)), partitions=(0, 1))
    with pytest.raises(EddywatchError, match=f"{cause}.*reads the same records again"):
        rig.run_until_scored(1, **wrong)
    assert (rig.alerts(), rig.group_offset(0)) == ([], 0)
    rig.run_until_scored(50, **right)
    assert rig.alert_ids() == undisturbed(range(50))


def test_a_restart_does_not_forget_the_records_so_far(rig):
    rig.create()
    rig.send(map(paid, range(5)))
    with rig.running(amount="valeu", idle_timeout="1h") as service:
        service.until(lambda: service.value("read_records_total") == 5)
    with pytest.raises(EddywatchError, match="--amount"):
        rig.run_until_scored(1, amount="valeu")


def test_records_that_lack_a_field_later_on_stop_nothing(rig):
    rig.create()
    rig.send(map(paid, range(30)))
    rig.run_until_scored(30, amount="value")
    rig.send(range(30, 60))
    rig.run_until_scored(30, amount="value")
    assert rig.alert_ids() == undisturbed(range(60))


def test_the_first_live_records_wait_only_while_they_leave_doubt(rig):
    rig.create()
    with rig.running(models=WithModel(), scores_topic=f"{rig.name}.scores", **OPEN) as service:
        service.until_ready()
        rig.send([paid(0, amount=-5)])  # a refund, or the first of many debits
        service.until(lambda: service.value("longest_wait_seconds") > 1)
        assert not rig.read("scores")
        rig.send([paid(1, amount=5)])
        service.until(lambda: len(rig.read("scores")) == 2)
