"""Figures and lists in words."""

from eddywatch.models.explain.wording import listed, money, roughly, span
from eddywatch.stream.times import DAY_US, HOUR_US


def test_wording():
    spans = [span(each) for each in (0, 90_000_000, HOUR_US, 2 * HOUR_US + 1, 3 * DAY_US)]
    assert spans == ["1 second", "90 seconds", "1 hour", "3 hours", "3 days"]
    assert [roughly(each) for each in (0, 0.4, 2.5, 1234)] == [
        "none",
        "0 or 1",
        "2 or 3",
        "about 1,234",
    ]
    assert [listed("ABCDEFG"[:n]) for n in (1, 3, 7)] == [
        "A",
        "A, B and C",
        "A, B, C, D and 3 others",
    ]
    assert [money(each) for each in (1234.5, 0.00012, 1e31)] == ["1,234.50", "0.00012", "1e+31"]
