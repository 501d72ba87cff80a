"""Times in digits, in pieces and in a stated format."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.reading import Fields, encode
from eddywatch.stream.reading.rejects import UnusableRecord
from eddywatch.stream.reading.timestamps import TimestampParser
from tests.stream.reading.forms import CLEAN, FILE_FORMS, NOON, decode, load, write

IN_DIGITS = [
    ("%y%m%d%H%M%S", 260301120000),
    ("%y%m%d%H%M%S", "260301120000"),
    ("%d%m%Y%H%M", "010320261200"),
    ("%m%d%Y%H%M%S", "03012026120000"),
    ("%y%m%d%H%M%S%f", 260301120000000),
    ("%Y%m%d%H%M%S%f", 20260301120000000),
    ("%y%m%d%H%M", 2603011200),
    ("%Y%m%d%H", 2026030112),
    ("%y%j%H", 2606012),
    ("%d%b%Y:%H:%M:%S", "01MAR2026:12:00:00"),
    ("%Y-%m-%d-%H.%M.%S", "2026-03-01-12.00.00"),
]


@pytest.mark.parametrize(("format", "ts"), IN_DIGITS)
def test_a_format_reads_a_time_that_is_refused_without_it(tmp_path, format, ts):
    records = [CLEAN | {"ts": ts}] * 3
    with pytest.raises(EddywatchError, match="--ts-format"):
        decode(*records).profile.check(Fields())
    assert decode(*records, ts_format=format).transactions.records() == [CLEAN] * 3
    for form in FILE_FORMS:
        path = write(tmp_path / f"a.{form}", records)
        with pytest.raises(EddywatchError, match="--ts-format"):
            load(path)
        assert load(path, ts_format=format).records == [CLEAN] * 3


def test_a_format_restores_the_zeros_that_a_number_has_lost(read):
    assert read({"ts": 1032026}, ts_format="%d%m%Y").column("ts") == ["2026-03-01T00:00:00Z"]
    outcome = read({"day": 20260301, "at": 11500}, ts="day+at", ts_format="%Y%m%d %H%M%S")
    assert outcome.column("ts") == ["2026-03-01T01:15:00Z"]


def test_a_format_keeps_to_the_zone_and_lets_iso_and_epochs_through(read):
    times = ["01.03.26 13h", NOON, "1772366400"]
    outcome = read(*({"ts": ts} for ts in times), ts_format="%d.%m.%y %Hh", timezone="CET")
    assert outcome.column("ts") == [NOON] * 3


def test_digits_that_do_not_fit_the_format_are_no_epoch(read):
    outcome = read({"ts": 2026030112}, {"ts": 2026133112}, ts_format="%Y%m%d%H")
    assert [reject.code for reject in outcome.rejects] == ["bad_time"]
    outcome = read({"ts": 260301120500}, {"ts": 2603011205}, ts_format="%y%m%d%H%M%S")
    assert [reject.code for reject in outcome.rejects] == ["bad_time"]


def test_a_published_time_is_not_read_by_the_format():
    format = {"ts_format": "%Y-%d-%mT%H:%M:%SZ"}
    published = encode(decode(CLEAN).transactions, Fields(**format))
    assert decode(*published, **format).transactions.records() == [CLEAN]


def test_an_old_epoch_time_is_read_with_its_unit(read):
    assert read({"ts": 946684800000}).column("ts") == ["2000-01-01T00:00:00Z"]
    assert read({"ts": 315532800000}, step="1ms").column("ts") == ["1980-01-01T00:00:00Z"]


@pytest.mark.parametrize(
    "pieces",
    [
        (2026, 3, 1, "12:00"),
        (2026.0, 3.0, 1.0, "12:00"),
        (2026, 3, 1, 12),
        (2026, 3, 1, 12, 0),
        (2026, "Mar", 1, 12, 0, 0),
    ],
)
def test_a_date_in_columns_of_numbers(read, pieces):
    record = dict(zip("ymdhis", pieces, strict=False))
    assert read(record, ts="+".join(record)).records == [CLEAN]


@pytest.mark.parametrize(
    ("ts", "expected"),
    [
        ([2026, 3, 2], "2026-03-01T23:00:00Z"),
        ([2026, 3, 1, 13, 0], NOON),
        ([2026, 3, 1, 13, 0, 7, 125_000_000], "2026-03-01T12:00:07.125000Z"),
    ],
)
def test_a_time_as_an_array(ts, expected):
    [record] = decode(CLEAN | {"ts": ts}, timezone="Europe/Berlin").transactions.records()
    assert record["ts"] == expected


def test_a_date_and_a_time_as_two_arrays():
    decoded = decode(CLEAN | {"day": [2026, 3, 1], "at": [12, 0]}, ts="day+at")
    assert decoded.transactions.records() == [CLEAN]


@pytest.mark.parametrize("ts", [[2026, 3], [2026, 13, 1], [2026, 3, "1"], [2026, 3, 10**30]])
def test_another_array_is_no_time(ts):
    assert [reject.code for reject in decode(CLEAN | {"ts": ts}).rejects] == ["bad_time"]


iso = st.from_regex(
    r"20[0-3]\d-[01]\d-[0-3]\d([T ][0-2]\d(:[0-6]\d(:[0-6]\d([.,]\d{1,10})?)?)?)?"
    r"(Z|[-+][0-2]\d(:?[0-6]\d)?)?",
    fullmatch=True,
    alphabet=st.characters(codec="ascii"),
)
epochs = st.builds(lambda n, unit: n * 10**unit, st.integers(0, 3 * 10**9), st.integers(0, 10))
USUAL = [NOON, "2026-03-01 12:00", 1772366400, 1772366400000, "1772366400000000"]


@settings(max_examples=500, deadline=None)
@given(st.sampled_from(USUAL), iso | epochs | epochs.map("{:013}".format) | st.none())
def test_a_time_does_not_depend_on_the_batch_that_it_comes_in(usual, other):
    instants, alone = TimestampParser(Fields()), None
    with suppress(UnusableRecord):
        alone = instants.read(other)
    assert instants.read_at_once([usual] * 200).to_pylist() == [instants.read(usual)] * 200
    together = instants.read_at_once([usual] * 200 + [other])
    assert together is None or together[-1].as_py() in (alone, None)
