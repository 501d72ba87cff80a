"""A value means the same on a topic, in CSV, in JSON lines and in Parquet."""

import math
import time

import pytest

from eddywatch.stream.errors import EddywatchError
from tests.stream.reading.forms import CLEAN, FILE_FORMS, NOON

in_files = pytest.mark.parametrize("read", FILE_FORMS, indirect=True)
on_a_topic = pytest.mark.parametrize("read", ["topic"], indirect=True)


@pytest.mark.parametrize(
    "ts", [1772366400, 1772366400.0, 1772366400000, 1772366400000000, 1772366400000000999]
)
def test_the_size_of_a_number_tells_its_unit(read, ts):
    assert read({"ts": ts}).records == [CLEAN]


def test_a_fraction_of_a_second_is_kept(read):
    assert read({"ts": 1772366400.25}).column("ts") == ["2026-03-01T12:00:00.250000Z"]


def test_every_spelling_of_an_instant(read):
    spellings = [
        "1772366400",
        "1772366400,0",
        "1.7723664E9",
        "2026-03-01T13:00:00+01:00",
        "2026-03-01T07:00:00.000000000-0500",
        "2026-03-01 12:00:00",
        "2026-03-01 12:00:00 UTC",
        "2026-03-01 13:00:00 +0100 CET",
        "2026-03-01T13:00+01:00[Europe/Paris]",
        "2026/03/01 12:00",
        "2026/3/1 12:00 PM",
        "2026-03-01 01:00:00.000000 PM +01:00",
        "2026-03-01 13:00:00.000000 GMT+01:00",
        "20260301120000",
        "202603011200",
        "20260301T120000Z",
        "01-Mar-26 12:00",
        "March 1, 2026, 12:00 pm",
        "Sun, 01 Mar 2026 12:00:00 GMT",
    ]
    assert read(*({"ts": ts} for ts in spellings)).column("ts") == [NOON] * len(spellings)


def test_midnight(read):
    spellings = ["2026-03-01", "20260301", "1 March 2026", "2026/03/01 12:00 AM"]
    assert read(*({"ts": ts} for ts in spellings)).column("ts") == ["2026-03-01T00:00:00Z"] * 4


def test_the_machines_zone_does_not_matter(read):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        outcome = read({"ts": "2026-03-01 12:00:00"})
    time.tzset()
    assert outcome.records == [CLEAN]


def test_a_setting_names_the_zone_of_times_that_have_none(read):
    times = [NOON, "1772366400", "2026-03-01 13:00", "2026/07/01 14:00"]
    outcome = read(*({"ts": ts} for ts in times), timezone="Europe/Berlin")
    assert outcome.column("ts") == [NOON, NOON, NOON, "2026-07-01T12:00:00Z"]


def test_a_date_and_a_time_in_two_fields(read):
    assert read({"day": "2026-03-01", "hour": "12:00", "ts": ""}, ts="day+hour").records == [CLEAN]


@pytest.mark.parametrize(("order", "day"), [("day-first", "04-03"), ("month-first", "03-04")])
def test_a_setting_decides_between_day_and_month(read, order, day):
    assert read({"ts": "03/04/2026"}, date_order=order).column("ts") == [f"2026-{day}T00:00:00Z"]


@in_files
@pytest.mark.parametrize("others", [["05/06/2026"], ["14/04/2026", "04/15/2026"], [NOON]])
def test_a_file_that_does_not_prove_its_date_order_is_refused(read, others):
    with pytest.raises(EddywatchError, match=r"\d: ts: '03/04/2026' .* month first.*--date-order"):
        read({"ts": "03/04/2026"}, *({"ts": ts} for ts in others))


@in_files
def test_a_later_row_proves_a_files_date_order(read):
    outcome = read({"ts": "03/04/2026"}, {"ts": "14/04/2026"})
    assert outcome.column("ts") == ["2026-04-03T00:00:00Z", "2026-04-14T00:00:00Z"]
    assert not outcome.rejects


@in_files
@pytest.mark.parametrize(
    ("dates", "last"),
    [
        (["01/03/26", "02/03/26", "14/03/26"], "2026-03-14"),
        (["14.03.26"], "2026-03-14"),
        (["31/12/25", "01/01/26"], "2026-01-01"),
        (["10/01/20", "10/01/26", "10/14/26"], "2026-10-14"),
    ],
)
def test_a_file_with_two_digit_years_at_the_end_needs_no_setting(read, dates, last):
    outcome = read(*({"ts": ts} for ts in dates))
    assert (outcome.column("ts")[-1], outcome.rejects) == (f"{last}T00:00:00Z", [])


@in_files
@pytest.mark.parametrize("dates", [["26/03/01", "26/03/02", "26/03/14"], ["26-03-14"]])
def test_a_file_that_looks_year_first_needs_the_setting(read, dates):
    records = [{"ts": ts} for ts in dates]
    with pytest.raises(EddywatchError, match=r"is ambiguous.*--date-order.*year-first"):
        read(*records)
    assert read(*records, date_order="year-first").column("ts")[-1] == "2026-03-14T00:00:00Z"
    assert read(*records, date_order="day-first").column("ts")[-1] == "2014-03-26T00:00:00Z"


@on_a_topic
def test_a_record_that_could_be_year_first_needs_the_setting(read):
    assert [reject.code for reject in read({"ts": "26/03/01 12:00"}).rejects] == ["ambiguous_date"]
    assert read({"ts": "26/03/01 12:00"}, date_order="year-first").records == [CLEAN]


@on_a_topic
def test_a_record_never_learns_from_its_neighbours(read):
    outcome = read({"amount": "1,5"}, {"amount": "1,234"})
    assert [reject.code for reject in outcome.rejects] == ["ambiguous_amount"]


@on_a_topic
def test_a_topic_needs_its_date_order_from_the_first_record_on(read):
    dates = [{"ts": ts} for ts in ("14/03/2026", "03/03/2026", "01/04/2026")]
    assert ["--date-order" in reject.message for reject in read(*dates).rejects] == [True] * 3
    assert read(*dates, date_order="day-first").column("ts")[-1] == "2026-04-01T00:00:00Z"


def test_step_numbers_need_a_length(read):
    [reject] = read({"ts": 1772366400}, {"ts": 149}).rejects
    assert reject.code == "step_number"
    assert "--step" in reject.message
    outcome = read({"ts": 1}, {"ts": 149}, step="1h")
    assert outcome.column("ts") == ["1970-01-01T01:00:00Z", "1970-01-07T05:00:00Z"]


def test_a_number_and_its_text_are_one_account(read):
    assert read({"src": 42, "dst": "42"}).records == [CLEAN | {"src": "42", "dst": "42"}]


def test_a_whole_number_saved_as_a_float_is_the_same_account(read):
    assert read({"src": 42.0, "dst": "42.0"}).records == [CLEAN | {"src": "42", "dst": "42"}]


def test_leading_zeros_make_another_account(read):
    assert read({"src": "007"}, {"src": "7"}).column("src") == ["007", "7"]


@pytest.mark.parametrize("number", [12345678901234567891, 99999999999999999991, -(10**30) - 1])
def test_a_long_number_keeps_every_digit(read, number):
    outcome = read({"id": number, "src": number, "bank": 1}, dst="bank+src")
    assert outcome.records == [
        CLEAN | {"id": f"{number}", "src": f"{number}", "dst": f"1/{number}"}
    ]


def test_padding_and_the_form_of_accents_do_not_split_an_account(read):
    outcome = read({"src": "Zo\u00eb"}, {"src": " Zoe\u0308\0"})
    assert outcome.column("src") == ["Zo\u00eb"] * 2


def test_nor_does_a_no_break_space(read):
    assert read({"src": "Acme\xa0Inc"}).column("src") == ["Acme Inc"]


def test_each_side_can_have_a_namespace(read):
    record = {"src": 17, "dst": 17}
    assert read(record).records == [CLEAN | {"src": "17", "dst": "17"}]
    outcome = read(record, src_namespace="user", dst_namespace="merchant")
    assert outcome.records == [CLEAN | {"src": "user:17", "dst": "merchant:17"}]


def test_the_parts_of_an_account_never_run_together(read):
    parts = [("010", "8"), ("a/b", "c"), ("a", "b/c"), ("a", "")]
    outcome = read(*({"bank": bank, "src": src} for bank, src in parts), src="bank+src")
    assert outcome.column("src") == ["010/8", r"a\/b/c", r"a/b\/c"]
    assert [reject.code for reject in outcome.rejects] == ["missing_field"]


def test_an_account_stays_the_text_that_it_is(read):
    names = ["=cmd()", "<script>", "#1", "'; DROP TABLE t; --", 'a "b", c', "Null", "a\nb", "+4917"]
    assert read(*({"src": name} for name in names)).column("src") == names


@pytest.mark.parametrize("amount", [0, -8.0, 12.5, 10**30 + 7])
def test_any_finite_number_is_an_amount(read, amount):
    assert read({"amount": amount}).column("amount") == [float(amount)]


def test_money_as_people_write_it(read):
    amounts = {
        "12.50": 12.5,
        "$20,000.00": 20000,
        "3.958,00": 3958,
        "1\xa0234,5 €": 1234.5,
        "CHF 1'234.50": 1234.5,
        "₹12,34,567.00": 1234567,
        "1,234,567": 1234567,
        "0,125": 0.125,
        "1.25E+03": 1250,
        "($8.25)": -8.25,
        "-$8.25": -8.25,
        "8.25-": -8.25,
        "\N{MINUS SIGN}8.25": -8.25,
        "": None,
    }
    assert read(*({"amount": text} for text in amounts)).column("amount") == list(amounts.values())


@pytest.mark.parametrize(("mark", "amounts"), [("point", [1.234, 1234]), ("comma", [1234, 1.234])])
def test_a_setting_decides_the_decimal_mark(read, mark, amounts):
    outcome = read({"amount": "1.234"}, {"amount": "1,234"}, decimal_mark=mark)
    assert outcome.column("amount") == amounts


@in_files
def test_other_rows_prove_a_files_decimal_mark(read):
    assert read({"amount": "1,234"}, {"amount": "9.50"}).column("amount") == [1234, 9.5]
    assert read({"amount": "1.234"}, {"amount": "9,50"}).column("amount") == [1234, 9.5]
    assert read({"amount": "1.234"}, {"amount": "9"}).column("amount") == [1.234, 9]
    with pytest.raises(EddywatchError, match=r"'1,234' is ambiguous.*--decimal-mark"):
        read({"amount": "1,234"}, {"amount": "9"})


def test_amounts_can_be_absent_or_hidden(read):
    assert read({"amount": None}, {}).column("amount") == [None, 950]
    assert read({"amount": "abc"}, amount="none").column("amount") == [None]


def test_extra_fields_are_ignored(read):
    assert read({"memo": math.nan, "op": "d", "schema": "v2"}).records == [CLEAN]


@pytest.mark.parametrize(
    ("field", "value", "code", "shown"),
    [
        ("amount", math.nan, "bad_amount", "nan"),
        ("amount", math.inf, "bad_amount", "inf"),
        ("amount", 1e300, "bad_amount", "1e+300"),
        ("amount", "abc", "bad_amount", "abc"),
        ("amount", True, "bad_amount", "true"),
        ("amount", "1,23,4", "bad_amount", "1,23,4"),
        ("amount", "--5", "bad_amount", "--5"),
        ("amount", "5k", "bad_amount", "5k"),
        ("dst", None, "missing_field", "got"),
        ("dst", "", "missing_field", "''"),
        ("src", "1.23457E+19", "bad_account", "spreadsheet"),
        ("src", "x" * 257, "bad_account", "256 characters"),
        ("id", "x" * 257, "bad_id", "256 characters"),
        ("ts", "", "missing_field", "''"),
        ("ts", "1.77237E+09", "bad_time", "1.77237e+09"),
        ("ts", "yesterday", "bad_time", "yesterday"),
        ("ts", "2026-03-01 12.30", "bad_time", "12.30"),
        ("ts", "2026-03-01+01:00", "bad_time", "+01:00"),
        ("ts", "31/02/26", "bad_time", "31/02/26"),
        ("ts", "2026-02-30", "bad_time", "2026-02-30"),
        ("ts", "2026-03-01 12:00 EST", "bad_time", "est"),
        ("ts", "9999-12-31T23:59:59-10:00", "time_out_of_range", "9999"),
        ("ts", "0001-01-01T00:00:00+10:00", "time_out_of_range", "0001"),
        ("ts", -1772366400, "time_out_of_range", "-1772366400"),
    ],
    ids=lambda each: str(each)[:16],
)
def test_a_bad_value_is_rejected_by_field_and_value(read, field, value, code, shown):
    outcome = read({field: value}, {})
    [reject] = outcome.rejects
    assert outcome.records == [CLEAN]
    assert reject.code == code
    assert reject.message.startswith(f"{field}: expected")
    assert shown in reject.message.lower()
