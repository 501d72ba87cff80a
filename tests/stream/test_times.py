import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddywatch.stream.times import DAY_US, format_duration, format_instant, parse_duration

LONGEST_US = 36_500 * DAY_US


@pytest.mark.parametrize(
    ("text", "duration_us"),
    [
        ("0s", 0),
        ("250ms", 250_000),
        ("30s", 30_000_000),
        (" 5 m ", 300_000_000),
        ("1.5h", 5_400_000_000),
        ("1d", 86_400_000_000),
        ("36500d", LONGEST_US),
    ],
)
def test_durations_are_read(text, duration_us):
    assert parse_duration(text) == duration_us


@pytest.mark.parametrize("text", ["", "30", 30, None, "-1s", "1w", "1h30m", "nans", "36501d"])
def test_a_bad_duration_is_shown_in_its_error(text):
    with pytest.raises(ValueError, match=f"expected a duration .* got {text!r}"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("duration_us", "text"),
    [(0, "0s"), (1, "0.000001s"), (1_500_000, "1500ms"), (90_000_000, "90s"), (DAY_US, "1d")],
)
def test_durations_are_written_in_their_largest_whole_unit(duration_us, text):
    assert format_duration(duration_us) == text


@given(st.integers(0, 100 * DAY_US) | st.integers(0, 36_500).map(DAY_US.__mul__))
def test_a_written_duration_reads_back(duration_us):
    assert parse_duration(format_duration(duration_us)) == duration_us


def test_an_instant_has_a_fraction_only_where_there_is_one():
    assert format_instant(1_772_366_400_000_000) == "2026-03-01T12:00:00Z"
    assert format_instant(1_772_366_400_000_001) == "2026-03-01T12:00:00.000001Z"
