"""The simulator's currencies, declines, attributes and entities."""

from collections import defaultdict
from io import BytesIO

import numpy as np
import pytest

from eddywatch.stream.rates import Rates
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.simulator.files import WRITERS, is_simulated
from eddywatch.stream.simulator.record import places
from eddywatch.stream.simulator.record.recorder import ATTRIBUTES, DECLINED, ENTITIES
from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.simulation import DEFAULT_START_US, simulate
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import Transactions

FIRST_DAY = DEFAULT_START_US // DAY_US
RATES = Rates.parse(places.rates_file(range(FIRST_DAY, FIRST_DAY + 40)))


def days(**settings):
    chosen = {"people": 600, "days": 40, "scheme_rate": 15, "whole_record": True} | settings
    return [*simulate(SimulationSettings(**chosen), seed=5)]


def joined(days):
    return Transactions.concat([day.transactions for day in days])


@pytest.fixture(scope="module")
def town():
    return days()


@pytest.fixture(scope="module")
def honest():
    return joined(days(scheme_rate=0))


@pytest.fixture(scope="module")
def schemes(town):
    """By kind, each scheme's rows."""
    found = defaultdict(lambda: defaultdict(list))
    for day in town:
        is_fraud = day.scheme != ""
        rows = day.transactions.take(is_fraud).table.to_pylist()
        for name, row in zip(day.scheme[is_fraud].tolist(), rows, strict=True):
            found[name.rpartition("-")[0]][name].append(row)
    return {kind: [*each.values()] for kind, each in found.items()}


def grouped(transactions, key, value):
    groups = defaultdict(set)
    for each, member in zip(transactions[key], transactions[value], strict=True):
        if each and member:
            groups[each].add(member)
    return groups


def sizes(*arguments):
    return np.array([*map(len, grouped(*arguments).values())])


def test_the_payments_that_go_through_are_those_of_a_plain_town(honest):
    plain = joined(days(scheme_rate=0, whole_record=False))
    paid = RATES.convert(honest.take(~honest.failed))
    assert paid["id"].tolist() == plain["id"].tolist()
    assert paid["amount"] == pytest.approx(plain["amount"], abs=0.01)
    assert (paid["attribute.balance"].astype(float) < plain["amount"]).sum() == 0


def test_honest_records_do_not_depend_on_the_scheme_rate(town, honest):
    columns = "src", "dst", "ts_us", "amount", "status", "entity.device", "attribute.country"
    clean, mixed = (
        {*zip(*(each[c] for c in columns), strict=True)} for each in (honest, joined(town))
    )
    assert clean < mixed


def test_honest_people_change_and_share_devices_and_addresses(honest):
    assert (sizes(honest, "src", "entity.device") > 1).mean() > 0.3
    assert (sizes(honest, "src", "entity.ip") > 2).mean() > 0.3
    assert (sizes(honest, "entity.device", "src") >= 3).sum() > 10
    assert sizes(honest, "entity.ip", "src").max() > 100
    for name in honest.fields:
        assert name == "failed" or 0.01 < honest.table[name].null_count / len(honest) < 0.7


def test_honest_people_travel_and_pay_in_other_currencies(honest):
    assert 0.05 < (sizes(honest, "src", "attribute.country") > 1).mean() < 0.5
    assert 0.01 < (honest["currency"] != "EUR").mean() < 0.1
    yen = honest["amount"][honest["currency"] == "JPY"]
    assert not (yen % 1).any()


def test_most_honest_declines_are_retried(honest):
    paid = defaultdict(list)
    for row in honest.take(~honest.failed).table.to_pylist():
        paid[row["src"], row["dst"], row["amount"]].append(row["ts_us"])
    is_retried = [
        any(
            0 < each - row["ts_us"] < HOUR_US
            for each in paid[row["src"], row["dst"], row["amount"]]
        )
        for row in honest.take(honest.failed).table.to_pylist()
    ]
    assert 0.02 < honest.failed.mean() < 0.06
    assert 0.5 < np.mean(is_retried) < 0.9


def test_a_thief_mostly_has_another_device_and_a_scams_victim_has_not(schemes, honest):
    own = grouped(honest, "src", "entity.device")

    def share_foreign(kind):
        firsts = [rows[0] for rows in schemes[kind] if rows[0]["entity.device"]]
        return np.mean([row["entity.device"] not in own[row["src"]] for row in firsts])

    assert share_foreign("scam") < 0.45 < 0.6 < share_foreign("takeover") < 1


def test_a_ring_shares_a_device_and_card_tests_fail(schemes):
    def accounts_for_each_device(rows):
        return len({row["src"] for row in rows}) / max(
            len({row["entity.device"] for row in rows}), 1
        )

    assert np.mean([*map(accounts_for_each_device, schemes["device-ring"])]) > 1.3
    assert 0.25 < np.mean([row["failed"] for rows in schemes["card-testing"] for row in rows]) < 0.7


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_a_file_is_recognised_and_reads_back(town, tmp_path, suffix):
    path = tmp_path / f"town{suffix}"
    with path.open("wb") as file:
        WRITERS[suffix](town[:2], file)
    with path.open("rb") as file:
        assert is_simulated(file)
    fields = Fields(
        status="status",
        failed=DECLINED,
        attributes=",".join(ATTRIBUTES),
        entities=",".join(ENTITIES),
    )
    with History(path, fields) as history:
        read = joined(history.windows(DAY_US)).table.sort_by("id")
    written = joined(town[:2]).table.sort_by("id")
    for name in {*written.schema.names} - {"attribute.balance"}:
        assert read[name] == written[name], name


def test_only_its_own_rates_are_recognised():
    text = RATES.text.encode()
    assert places.is_rates_file(BytesIO(text), FIRST_DAY)
    for other in (
        b"",
        b"currency,rate,date\n",
        text + b"SEK,0.09,2025-03-01\n",
        text.replace(b"EUR", b"ECU"),
    ):
        assert not places.is_rates_file(BytesIO(other), FIRST_DAY)
