"""Rate files as people save them, and amounts converted by them."""

import numpy as np
import pytest

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.money import units_in
from eddywatch.stream.rates import MOST_BYTES, Rates
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions

MARCH_US = 20_513 * DAY_US  # 2026-03-01
PLAIN = "currency,rate,date\nEUR,1,2026-03-01\nUSD,0.9,2026-03-01\nUSD,0.8,2026-03-03\n"


def paid(*payments):
    """Each is an amount, a currency and a time."""
    amounts, currencies, times_us = zip(*payments, strict=True)
    ids = [*map(str, range(len(payments)))]
    return Transactions.of(ids, ids, ids, np.add(times_us, MARCH_US), amounts, currency=currencies)


AROUND = paid(*((100, "USD", ts_us) for ts_us in (-DAY_US, 0, 2 * DAY_US - 1, 2 * DAY_US, 10**14)))


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.replace(",", "\t").encode("utf-16"),
        b"sep=;\nDate;RATE;Currency;\n03.03.2026;0,8;usd;\n;;;\n01.03.2026;0,9; Usd ;\n",
        b'# Ours\nCurrency, Name, Rate, Date\n840, "Dollar, US", "0,9"\nUS$,,8e-1,2026/03/03',
        b"currency|rate|date\nUSD|.9|2026-03-01T00:00:00Z\nUSD|.8|2026-03-03 01:00+01:00\n",
        "currency,rate,date,note\nUSD,0.9\nUSD,0.9\nUSD,0.8,2026-03-03,März".encode("cp1252"),
    ],
)
def test_an_amount_takes_the_latest_rate_at_its_time_or_else_the_earliest(tmp_path, data):
    (path := tmp_path / "rates.csv").write_bytes(data)
    rates = Rates.read(path)
    assert rates.convert(AROUND)["amount"].tolist() == [90, 90, 90, 80, 80]
    assert Rates.parse(rates.text).convert(AROUND) == rates.convert(AROUND)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a header"),
        ("USD,0.9\n", "expected a header"),
        ("currency,rate\n", "no rate"),
        ("currency,rate,Rate\nUSD,1,2", "a column twice"),
        ("currency,rate\nEUR,1\nUSD,0,9", "line 3 has more cells"),
        ("currency,rate\n\nUSD,0", "line 3: expected a rate above 0"),
        *((f"currency,rate\nUSD,{rate}", "line 2: expected a rate") for rate in ("-1", "nan", "")),
        ("currency,rate\nUSD,1e999", "line 2: expected a rate"),
        ("currency,rate\n,0.9", "line 2: expected a currency"),
        ("currency,rate\nUSD,0.9\nusd,0.8", "line 3: USD has another rate"),
        ('currency,rate\nGBP,"1,170"', "line 2: '1,170' is ambiguous"),
        ("currency;rate\nUSD;0,9\nBTC;61.000", "line 3: '61.000' is ambiguous"),
        ("currency,rate,date\nUSD,0.9,03/04/2026", "line 2: expected a date such as 2026-03-01"),
        pytest.param("currency,rate\n" + "x" * MOST_BYTES, "over 4 MB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "rates.csv").write_text(text)
    with pytest.raises(EddywatchError, match=f"rates.csv: .*{cause}"):
        Rates.read(path)


def test_no_currency_is_the_base_and_one_without_a_rate_stays_as_it_is():
    given = paid((10, "USD", 0), (10, None, 0), (10, "EUR", 0), (10, "JPY", 0), (np.nan, "USD", 0))
    converted = Rates.parse(PLAIN).convert(given)
    np.testing.assert_array_equal(converted["amount"], [9, 10, 10, 10, np.nan])
    units, places = units_in(converted)
    assert [units[each] for each in places] == ["EUR", "EUR", "EUR", "JPY", "EUR"]
    assert converted.records() == given.records()


def test_a_base_that_the_file_does_not_list_is_never_guessed():
    rates = Rates.parse("currency,rate\nUSD,0.9")
    converted = rates.convert(paid((10, "USD", 0), (10, None, 0), (10, "JPY", 0)))
    assert units_in(converted)[1].tolist() == [0, 0, 1]
    assert rates.base is None


def test_converting_again_starts_from_the_original():
    first, second = Rates.parse(PLAIN), Rates.parse("currency,rate\nUSD,2")
    assert first.convert(first.convert(AROUND)) == first.convert(AROUND)
    assert second.convert(first.convert(AROUND)) == second.convert(AROUND)
    assert Rates().convert(AROUND) is AROUND
    assert len(first.convert(Transactions.concat([]))) == 0


def test_a_currency_that_is_pegged_at_par_is_not_the_base():
    assert Rates.parse("currency,rate\nBMD,1\nEUR,1.1\nPAB,1\nUSD,1").base == "USD"
