"""Wrong clocks and Debezium's changes, on the real broker."""

import time
from random import Random

import orjson

from tests.consumers.rig import START_S, payment, undisturbed

AFTER = {part: f"after.{part}" for part in ("id", "src", "dst", "ts")}


def change(op, second):
    row = orjson.loads(payment(second))
    return orjson.dumps({"before": row if op == "u" else None, "after": row, "op": op})


def now():
    return int(time.time()) - START_S


def test_a_burst_of_records_dated_today_makes_nothing_in_a_backlog_late(rig):
    rig.create()
    rig.send([*range(100), *range(now() - 60, now() - 20), *range(100, 300)])
    rig.run_until_scored(340)
    assert set(rig.alert_ids()) >= set(undisturbed(range(300)))


def test_a_partition_whose_clock_says_2000_is_left_behind_and_named(rig, caplog):
    rig.create(partitions=2)
    year_2000, settings = 946_684_800 - START_S, {"window": "1s", "grace": "0s"}
    with rig.running(**settings) as service, rig.producer() as producer:

        def has_scored_the_present():
            producer.send(rig.topic, payment(year_2000), partition=1)
            producer.send(rig.topic, payment(now()), partition=0)
            return service.value("windows_total") >= 5

        service.until(has_scored_the_present)
    assert (
        f"Going on without partition {rig.topic}:1, whose timestamps are only at 2000"
        in caplog.text
    )


def test_a_snapshot_in_the_order_of_its_keys_alerts_as_in_the_order_of_time(rig, short_look_ahead):
    rig.create(partitions=2)
    rows = [change("r", second) for second in Random(0).sample(range(200), 200)]
    rig.send([*rows, *(change("c", second) for second in range(200, 230))], partitions=(0, 1))
    rig.run_until_scored(230, **AFTER)
    assert rig.alert_ids() == undisturbed(range(230))


def test_a_file_with_the_default_names_primes_a_stream_of_changes(rig, tmp_path):
    for part in range(3):
        rows = map(payment, range(10 * part, 10 * part + 10))
        (tmp_path / f"part-{part}.jsonl").write_bytes(b"\n".join(rows))
    rig.create()
    rig.send(change("c", second) for second in range(30, 60))
    rig.run_until_scored(30, prime=tmp_path / "part-*.jsonl", **AFTER)
    assert rig.alert_ids() == undisturbed(range(30, 60), primed=range(30))
