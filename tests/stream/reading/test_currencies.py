"""Currencies and minor units, from a topic and from each kind of file."""

import pytest

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.rates import Rates
from eddywatch.stream.reading import Fields, History, files
from tests.stream.reading.forms import CLEAN, NOON, decode, load, write

WRITTEN = {
    "EUR 12.50": ("EUR", 12.5),
    "12,50 €": ("EUR", 12.5),
    "-£3.20": ("GBP", -3.2),
    "1 200 Ft": ("HUF", 1200),
    "R$ 5": ("BRL", 5),
    "US$5": ("USD", 5),
    "$5 CAD": ("CAD", 5),
    "300円": ("JPY", 300),
    "0.5 BTC": ("BTC", 0.5),
    "7 USDT": ("USDT", 7),
    "($8.25)": ("$", -8.25),
    "¥300": ("¥", 300),
    "\N{FULLWIDTH YEN SIGN}300": ("¥", 300),
    "45 kr.": ("kr", 45),
    "12.5": (None, 12.5),
}


def money(outcome):
    return [(record.get("currency"), record["amount"]) for record in outcome.records]


def test_a_code_or_sign_in_the_amount_is_its_currency_and_a_shared_sign_is_not_guessed(read):
    assert money(read(*({"amount": text} for text in WRITTEN))) == [*WRITTEN.values()]


def test_a_record_means_the_same_alone_as_in_a_batch():
    alone = [decode(CLEAN | {"amount": text}).transactions.records()[0] for text in WRITTEN]
    assert decode(*(CLEAN | {"amount": text} for text in WRITTEN)).transactions.records() == alone


def test_a_field_named_currency_is_normalised(read):
    names = {" eur ": "EUR", "978": "EUR", "036": "AUD", "€": "EUR", "btc": "BTC", "N/A": None}
    assert money(read(*({"currency": name} for name in names))) == [
        (code, 950) for code in names.values()
    ]
    assert money(read({"currency": 36}, {"currency": None})) == [("AUD", 950), (None, 950)]


def test_the_field_wins_over_a_sign_unless_it_is_empty(read):
    outcome = read({"amount": "$5", "ccy": "CAD"}, {"amount": "€5", "ccy": None}, currency="ccy")
    assert money(outcome) == [("CAD", 5), ("EUR", 5)]


def test_a_code_as_the_setting_is_for_amounts_that_name_no_other(read):
    outcome = read(*({"amount": text} for text in ("5", "$5", "€5", "¥5")), currency="CAD")
    assert [currency for currency, _ in money(outcome)] == ["CAD", "CAD", "EUR", "¥"]


def test_none_ignores_currencies(read):
    assert money(read({"amount": "€5", "currency": "EUR"}, currency="none")) == [(None, 5)]


def test_two_currencies_in_one_amount_are_rejected(read):
    both, one = {"in": "€5", "out": "$2"}, {"in": "€5", "out": "$0"}
    outcome = read(both, one, {"in": "USD 5 EUR", "out": ""}, amount="in+out")
    assert money(outcome) == [("EUR", 5)]
    assert [reject.code for reject in outcome.rejects] == ["bad_currency"] * 2


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_the_currency_is_found_beside_a_nested_amount(tmp_path, form):
    sums = [{"value": 5, "currency": "SEK"}, {"value": 6, "currency": None}]
    records = [CLEAN | {"amount": each, "currency": "NOK"} for each in sums]
    outcome = load(write(tmp_path / f"a.{form}", records), amount="amount.value")
    assert money(outcome) == [("SEK", 5), ("NOK", 6)]


def test_minor_units_have_isos_exponents(read):
    exponents = {"JPY": 0, "EUR": 2, "KWD": 3, "HUF": 2, "IDR": 2, "IQD": 3, "ISK": 0, "BGN": 2}
    outcome = read(*({"amount": 1999, "currency": code} for code in exponents), minor_units=True)
    assert money(outcome) == [(code, float(f"1999e-{n}")) for code, n in exponents.items()]


def test_minor_units_of_an_unknown_currency_are_rejected(read):
    known = [{"amount": 100, "currency": "EUR"}] * 4 + [{"amount": None, "currency": None}]
    unknown = [{"amount": 100, "currency": each} for each in ("BTC", "XAU", "$", None)]
    outcome = read(*known, *unknown, minor_units=True)
    assert money(outcome) == [("EUR", 1)] * 4 + [(None, None)]
    assert [reject.code for reject in outcome.rejects] == ["bad_currency"] * 4


@pytest.mark.parametrize(
    ("record", "advice"),
    [
        ({"amount": 1250}, "give --currency its field, or a code such as EUR"),
        ({"amount": 12.5, "currency": "EUR"}, "Leave out --minor-units"),
    ],
)
def test_minor_units_that_fit_no_record_are_refused(tmp_path, record, advice):
    records = [CLEAN | record] * 5
    with pytest.raises(EddywatchError, match=advice):
        load(write(tmp_path / "a.csv", records), minor_units=True)
    with pytest.raises(EddywatchError, match=advice):
        decode(*records, minor_units=True).profile.check(Fields(minor_units=True))


def test_a_stream_without_currencies_gains_no_column(tmp_path):
    assert "currency" not in decode(CLEAN | {"currency": ""}).transactions.table.schema.names
    with History(write(tmp_path / "a.csv", [CLEAN]), Fields()) as history:
        assert "currency" not in next(history.batches()).table.schema.names


@pytest.mark.parametrize("times", [(1, 2, 3, 4, 5), (5, 4, 3, 2, 1)])
def test_a_currency_that_only_a_later_batch_has_is_kept(tmp_path, monkeypatch, times):
    monkeypatch.setattr(files, "BATCH_ROWS", 2)
    amounts = "1", "2", "€3", "4", "5"
    records = [
        CLEAN | {"amount": amount, "ts": f"2026-03-0{day}", "channel": f"c{day}"}
        for amount, day in zip(amounts, times, strict=True)
    ]
    with History(write(tmp_path / "a.csv", records), Fields(attributes="channel")) as history:
        [window] = history.windows(10**15)
    assert window.transactions["currency"].tolist() == [None, None, "EUR", None, None]
    assert window.transactions["attribute.channel"].tolist() == ["c1", "c2", "c3", "c4", "c5"]


def test_a_history_converts_by_its_rates_and_names_the_currencies_without_one(tmp_path):
    path = write(tmp_path / "a.csv", [CLEAN | {"amount": text} for text in ("800円", "€2", "$3")])
    rates = Rates.parse("currency,rate\nEUR,1\nJPY,0.00625")
    with History(path, Fields(), rates=rates) as history:
        assert next(history.batches())["amount"].tolist() == [5, 2, 3]
    assert history.contents.facts() == ["Currencies: JPY (1), EUR (1), '$' (1)."]
    without_rate, shared_sign = history.contents.doubts(rates)
    assert without_rate.startswith("No rate for '$', so")
    assert "--currency" in shared_sign


def test_a_currency_under_another_name_is_pointed_out(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(f"src,dst,ts,amount,Payment Currency\nA,B,{NOON},5,Yen\n")
    with History(path, Fields()) as history:
        [doubt] = history.contents.doubts(Rates())
    assert doubt.startswith("'Payment Currency' is not read")
