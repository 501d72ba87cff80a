"""A topic is refused where a setting is mistyped or missing, and not for a few bad records."""

import pickle

import pytest

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import Fields, InputProfile
from tests.stream.reading.forms import CLEAN, decode


def having(part, *values):
    return [CLEAN | {part: value} for value in values]


def profiles(records, settings):
    """Of one batch, and of one batch for each record."""
    each = (pickle.loads(pickle.dumps(decode(one, **settings).profile)) for one in records)
    return decode(*records, **settings).profile, sum(each, InputProfile())


@pytest.mark.parametrize(
    ("records", "settings", "said"),
    [
        ([CLEAN, b"?"], {"amount": "amnt"}, r"'amnt' \(--amount\).*'amount'"),
        ([None, CLEAN], {"id": "after.id"}, r"'after.id' \(--id\)"),
        ([CLEAN], {"id": "id+leg"}, "--id"),
        ([CLEAN], {"amount": "amount+fe"}, "--amount"),
        (having("amount", -5, -6), {}, "--negative debit"),
        (having("amount", -5, -6, 7), {}, "--negative statement"),
        (having("ts", "14/03/2026"), {}, "--date-order"),
        (having("ts", 1, 2, 3), {}, "--step"),
        (having("amount", *["5"] * 20, *["1,250"] * 3), {}, "--decimal-mark"),
        (having("amount", "9,50", "1.250"), {}, "--decimal-mark"),
        (having("amount", "AeJA", "Aw1A", "B9A=", 5), {}, "decimal.handling.mode"),
    ],
)
def test_the_setting_is_named(records, settings, said):
    for profile in profiles(records, settings):
        with pytest.raises(EddywatchError, match=said):
            profile.check(Fields(**settings))


@pytest.mark.parametrize(
    ("records", "settings", "count"),
    [
        ([b"?", None, {"payer": "A"}], {"amount": "total"}, 0),
        ([CLEAN, CLEAN | {"total": None}], {"amount": "total"}, 2),
        ([{"src": "A", "dst": "B"}], {"kafka_time": True, "ts": "when", "label": "fraud"}, 1),
        (having("amount", -5), {}, 1),
        (having("amount", -5, -6), {"negative": "refund"}, 2),
        (having("ts", "14/03/2026", "15/03/2026", CLEAN["ts"]), {}, 3),
        (having("ts", *["never"] * 5, CLEAN["ts"]), {}, 6),
        (having("amount", "9,50", "1.250,00"), {}, 2),
    ],
)
def test_nothing_stops_for_these(records, settings, count):
    for profile in profiles(records, settings):
        profile.check(Fields(**settings))
        assert profile.records == count


def test_a_survey_stays_small():
    records = [CLEAN | {"src": f"a{n}", "dst": f"b{n}", "ts": n % 2 or 10**9} for n in range(500)]
    assert all(len(pickle.dumps(each)) < 2000 for each in profiles(records, {"id": "nothing"}))


@pytest.mark.parametrize(
    ("part", "values"),
    [
        ("ts", ["DE89370400440532013000"]),
        ("ts", [70001]),
        ("ts", ["17/03/2026"]),
        ("amount", ["7,250"]),
        ("amount", ["7.250", "9,50"]),
        ("amount", ["AeJA"]),
    ],
)
def test_a_topics_refusal_quotes_no_value_since_the_service_logs_it(part, values):
    with pytest.raises(EddywatchError, match=r"--|decimal.handling.mode") as refusal:
        decode(*having(part, *values)).profile.check(Fields())
    assert str(values[0]) not in str(refusal.value)
