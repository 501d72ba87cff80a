"""What a negative amount means."""

import pytest
from pydantic import ValidationError

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import Fields, encode
from tests.stream.reading.forms import CLEAN, FILE_FORMS, decode

in_files = pytest.mark.parametrize("read", FILE_FORMS, indirect=True)


def amounts(*values):
    return [{"amount": value} for value in values]


def flows(outcome):
    return [(each["src"], each["dst"], each["amount"]) for each in outcome.records]


@in_files
@pytest.mark.parametrize("written", [(-30.0, -4.5, 0.0), ("(30.00)", "4.50-", "0")])
def test_a_file_of_debits_gives_what_a_file_of_payments_gives(read, written):
    assert read(*amounts(*written)).records == read(*amounts(30.0, 4.5, 0.0)).records


@in_files
def test_a_few_negative_amounts_are_refunds(read):
    assert read(*amounts(30, 20, -20)).column("amount") == [30, 20, -20]


@in_files
@pytest.mark.parametrize(
    "records",
    [amounts(-30, -20, 900), [{"amount": -30}, {"dst": "C", "amount": 900}]],
    ids=["most", "half of one account's"],
)
def test_a_file_with_many_of_each_sign_needs_the_setting(read, records):
    with pytest.raises(EddywatchError, match=r"are negative.*--negative statement"):
        read(*records)


@pytest.mark.parametrize(
    ("negative", "expected"),
    [
        ("refund", [("A", "B", -30), ("A", "B", -20), ("A", "B", 900), ("A", "B", None)]),
        ("debit", [("A", "B", 30), ("A", "B", 20), ("A", "B", -900), ("A", "B", None)]),
        ("statement", [("A", "B", 30), ("A", "B", 20), ("B", "A", 900), ("A", "B", None)]),
    ],
)
def test_the_setting_decides(read, negative, expected):
    assert flows(read(*amounts(-30, -20, 900, None), negative=negative)) == expected


@pytest.mark.parametrize("negative", ["refund", "debit", "statement"])
def test_a_published_record_is_not_turned_round_again(negative):
    first = decode(*(CLEAN | each for each in amounts(-3, -2, 9)), negative=negative).transactions
    for settings in ({}, {"negative": negative}):
        again = decode(*encode(first, Fields(negative=negative)), **settings)
        again.profile.check(Fields(**settings))
        assert again.transactions.records() == first.records()


def test_amounts_in_two_columns_are_added(read):
    cells = [("0", "2.5"), ("70.25", ""), ("0.1", "0.2"), ("-", "3"), ("", "")]
    outcome = read(*({"in": a, "out": b} for a, b in cells), amount="in+out")
    assert outcome.column("amount") == [2.5, 70.25, 0.3, 3, None]


@pytest.mark.parametrize("debit", ["40", "-40"])
def test_a_statement_in_two_columns(read, debit):
    records = {"credit": "", "debit": debit}, {"credit": "900", "debit": ""}
    outcome = read(*records, amount="credit+-debit", negative="statement")
    assert flows(outcome) == [("A", "B", 40), ("B", "A", 900)]


@in_files
def test_a_statement_without_any_sign_is_refused(read):
    with pytest.raises(EddywatchError, match=r"credit\+-debit"):
        read({"in": "", "out": "40"}, amount="in+out", negative="statement")


def test_a_statement_has_no_sides_to_put_in_namespaces():
    with pytest.raises(ValidationError, match="--src-namespace"):
        Fields(negative="statement", dst_namespace="shop")
