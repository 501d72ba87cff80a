"""Statuses, attributes and entities, from a topic and from each kind of file."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import Fields, History, encode
from eddywatch.stream.reading.amounts import AmountParser
from eddywatch.stream.reading.texts import AttributeParser, Canonical, EntityParser, TextParser
from tests.stream.reading.forms import CLEAN, FILE_FORMS, NOON, decode, load, write

WHOLE = CLEAN | {"ccy": "KWD", "state": "Declined", "balance": 1.234, "device": "d-1", "ip": None}
MAPPING = {"currency": "ccy", "minor_units": True, "status": "state", "failed": "declined"}
MAPPING |= {"attributes": "balance", "entities": "device,ip"}


def values(outcome, group="attributes"):
    return [record.get(group, {}).get("x") for record in outcome.records]


@pytest.mark.parametrize(
    ("written", "texts"),
    [
        ([17, None, -3], ["17", None, "-3"]),
        ([17.0, 12.5, 1e-7, 1e16, -0.0], ["17", "12.5", "0.0000001", "10000000000000000", "0"]),
        ([True, False], ["true", "false"]),
        (["17.00", "12.50", "007", "1e5", "TRUE"], ["17", "12.5", "007", "1e5", "true"]),
        (["1.234,50", "1,234.50", "-9,5"], ["1234.5", "1234.5", "-9.5"]),
        (["(20.10)", "20.1-", "\N{MINUS SIGN}20.1", "-$20.10"], ["-20.1"] * 4),
        (["10.100.200.120", "1.2.0", "+49 170", "TOP 10", "01 234", "2026-03"], None),
        ([" web ", "Zoe\u0308", "NA"], ["web", "Zoë", "NA"]),
        (["", " ", "null", "N/A", float("nan"), 17], [None] * 5 + ["17"]),
    ],
)
def test_an_attribute_is_the_same_text_from_every_format(read, written, texts):
    assert values(read(*({"x": each} for each in written), attributes="x")) == (texts or written)


def test_an_entity_keeps_every_digit_or_is_missing(read):
    names = {"17.0": "17", "1.10": "1.10", "1,234": "1,234", "NA": None, "4.11111E+15": None}
    assert values(read(*({"x": x} for x in names), entities="x"), "entities") == [*names.values()]
    sim = 89_490_200_001_234_567_891
    assert values(read({"x": sim}, entities="x"), "entities") == [str(sim)]


def test_typed_parquet_values_are_the_text_that_csv_would_have(tmp_path):
    columns = {name: [value] for name, value in CLEAN.items()}
    columns |= {"x": pa.array([0.1], pa.float32()), "y": [Decimal("12.50")], "z": [b"abc"]}
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    [record] = load(path, attributes="x,y,z").records
    assert record["attributes"] == {"x": "0.1", "y": "12.5", "z": "abc"}


def test_an_attribute_follows_the_files_decimal_mark(tmp_path):
    (path := tmp_path / "a.csv").write_text(f"src;dst;ts;amount;x\nA;B;{NOON};9,50;1.234\n")
    assert values(load(path, attributes="x")) == ["1234"]
    path.write_text(f"src;dst;ts;amount;x\nA;B;{NOON};9;1,234\n")
    with pytest.raises(EddywatchError, match=r"'1,234' is ambiguous.*--decimal-mark"):
        load(path, attributes="x")


def test_no_value_rejects_its_record_and_long_ones_stay_distinct():
    odd = ["x" * 5000 + "a", "x" * 5000 + "b", "\ud800", {"b": 1, "a": [2]}, [], "1e+999"]
    decoded = decode(*(CLEAN | {"x": each} for each in odd), attributes="x")
    first, second, *others = decoded.transactions["attribute.x"]
    assert first != second
    assert len(first) == len(second) == 256
    assert others == ["\\ud800", '{"a":[2],"b":1}', None, "1E+999"]


@settings(deadline=None, max_examples=150)
@given(
    st.lists(st.text("0019.,-+eE 'aN\xa0$()", max_size=9) | st.text() | st.none())
    | st.lists(st.integers() | st.floats() | st.booleans() | st.none()),
    st.sampled_from(["auto", "point", "comma"]),
)
def test_a_column_is_read_as_its_values_are_one_by_one(column, mark):
    marks = AmountParser(Fields(decimal_mark=mark)).convention
    for parser in TextParser(), EntityParser(), AttributeParser(marks):
        texts = parser.read_all(column)
        assert texts == [*map(parser.read, column)]
        assert parser.read_all([text and Canonical(text) for text in texts]) == texts


def test_paths_numbers_names_and_joined_fields(tmp_path):
    record = CLEAN | {"client": {"os": "ios"}, "bank": "a/b", "card": 7}
    fields = {"attributes": "client.os", "entities": "card=bank+card"}
    read = decode(record, record | {"client": None, "card": None}, **fields).transactions
    assert read["attribute.client.os"].tolist() == ["ios", None]
    assert read["entity.card"].tolist() == ["a\\/b/7", None]
    (path := tmp_path / "a.csv").write_text(f"A,B,{NOON},web,no,JPY\n")
    numbers = {"src": 1, "dst": 2, "ts": 3, "attributes": "channel=4", "status": 5, "currency": 6}
    [record] = load(path, failed="no", **numbers).records
    assert record["attributes"] == {"channel": "web"}
    assert (record["failed"], record["currency"]) == (True, "JPY")


def test_a_debezium_row_has_them_too():
    change = {"op": "c", "before": None, "after": WHOLE | {"currency": "JPY"}}
    names = {part: f"after.{part}" for part in ("src", "dst", "ts", "amount")}
    [record] = decode(change, entities="device=after.device", **names).transactions.records()
    assert (record["currency"], record["entities"]) == ("JPY", {"device": "d-1"})


@pytest.mark.parametrize(
    ("failed", "statuses"),
    [
        ("declined, no funds", [" DECLINED", "No  Funds", "ok", None]),
        ("False", [False, False, True, None]),
        ([51, "05"], [51.0, 5.0, 0.0, None]),
        ("5,51", ["05", "51", "00", ""]),
    ],
)
def test_failed_values_match_loosely(read, failed, statuses):
    outcome = read(*({"status": each} for each in statuses), failed=failed)
    assert [record.get("failed", False) for record in outcome.records] == [True, True, False, False]


def test_a_mistyped_status_and_an_empty_field_are_pointed_out(tmp_path):
    fields = Fields(**MAPPING | {"failed": "declined,expried"})
    with History(write(tmp_path / "a.csv", [WHOLE, WHOLE | {"state": "expired"}]), fields) as read:
        assert read.contents.facts() == ["1 of 2 are attempts that failed: 'declined' (1)."]
        typo, empty = read.contents.doubts(None)
    assert (
        typo == "No status is 'expried' (--failed). Statuses found: 'Declined' (1), 'expired' (1)."
    )
    assert empty.startswith("'ip' (--entities) never has a value.")


@pytest.mark.parametrize("form", [*FILE_FORMS, "topic"])
@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        (
            {"entities": "ip,devise"},
            r"'devise' \(--entities\). The nearest to 'devise' is 'device'",
        ),
        ({"failed": "no"}, r"'status' \(--status\). The nearest to 'status' is 'state'"),
        ({"currency": "currency"}, r"'currency' \(--currency\)"),
    ],
)
def test_a_mapped_field_that_is_absent_is_an_error(tmp_path, form, mapping, message):
    def read():
        if form == "topic":
            decode(WHOLE, **mapping).profile.check(Fields(**mapping))
        else:
            load(write(tmp_path / f"a.{form}", [WHOLE]), **mapping)

    with pytest.raises(EddywatchError, match=message):
        read()


def test_one_record_that_has_the_field_is_enough():
    profile = decode(CLEAN, entities="device").profile + decode(WHOLE, entities="device").profile
    profile.check(Fields(entities="device"))
    assert profile.usable == 2


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"attributes": "ip", "entities": "IP"}, "both --attributes and --entities"),
        ({"attributes": "a=ip", "entities": "b=ip"}, "both --attributes and --entities"),
        ({"attributes": "Label"}, "also the field of --label"),
        ({"status": "fraud", "label": "fraud"}, "also the field of --label"),
        ({"attributes": [*"abcdefghijklmnopq"]}, "at most 16"),
        ({"entities": [*"abcdefghi"]}, "at most 8"),
        ({"attributes": "a=x,a=y"}, "each name once"),
        ({"attributes": "a="}, "NAME=FIELD"),
        ({"failed": "no", "status": "none"}, "--status FIELD"),
        ({"minor_units": True, "currency": "none"}, "a code such as EUR"),
    ],
)
def test_a_mapping_that_cannot_work_is_refused(mapping, message):
    with pytest.raises(ValidationError, match=message):
        Fields(**mapping)


@pytest.mark.parametrize("mapping", [{"attributes": 4}, {"attributes": 5, "entities": "ip"}])
def test_a_column_number_does_not_get_round_that(tmp_path, mapping):
    (path := tmp_path / "a.csv").write_text(f"src,dst,ts,label,ip\nA,B,{NOON},1,::1\n")
    with pytest.raises(EddywatchError, match=r"field of --label|both --attributes"):
        load(path, **mapping)


def test_the_order_and_form_of_a_list_do_not_matter():
    assert Fields(attributes=["b", "a"], failed=["X", 5]) == Fields(
        attributes="a, b", failed="05,x"
    )


def test_published_records_are_read_back_as_they_were():
    fields = Fields(**MAPPING, decimal_mark="comma")
    sent = decode(WHOLE, WHOLE | {"state": None}, **fields.model_dump()).transactions
    assert sent["amount"].tolist() == [0.95, 0.95]
    again = decode(*encode(sent, fields), **fields.model_dump())
    assert again.transactions == sent
    again.profile.check(fields)
    assert decode(*encode(sent, fields)).transactions.failed.tolist() == [True, False]
    with pytest.raises(EddywatchError, match="The nearest to 'devise' is 'device'"):
        decode(*encode(sent, fields), entities="devise").profile.check(Fields(entities="devise"))


def test_the_nearest_field_may_be_a_path():
    record = CLEAN | {"authorisation": {"terminal": {"ip": "::1"}}}
    with pytest.raises(EddywatchError, match=r"nearest to 'ip' is 'authorisation\.terminal\.ip'"):
        decode(record, entities="ip").profile.check(Fields(entities="ip"))


def test_a_file_to_prime_with_may_have_the_plain_names(tmp_path):
    live = {"amount": "after.cents", "currency": "after.ccy", "status": "after.state"}
    live |= {"attributes": "after.channel", "entities": "device=after.client.id"}
    plain = {"currency": "EUR", "status": "no", "channel": "web", "device": "d"}
    fields = Fields(minor_units=True, failed="no", **live)
    with History.for_priming(write(tmp_path / "a.csv", [CLEAN | plain]), fields) as history:
        [batch] = history.batches()
    assert batch.records()[0]["attributes"] == {"after.channel": "web"}
    assert batch.records()[0]["entities"] == {"device": "d"}
    assert (batch["amount"][0], batch["currency"][0], batch.failed[0]) == (950, "EUR", True)
