from eddywatch.consumers.report.time_histogram import MOST_BINS, TimeHistogram
from eddywatch.stream.times import DAY_US, HOUR_US


def test_bins_are_whole_windows_and_lose_nothing():
    histogram = TimeHistogram.over(5030, 15_030, window_us=10)
    assert (histogram.start_us, histogram.bin_us) == (5030, 160)
    assert histogram.counts(range(5030, 15_030, 10), [3] * 1000) == [48] * 62 + [24]
    assert histogram.counts([7000]).index(1) == (700 - 503) // 16


def test_without_windows_bins_are_round_and_start_on_the_clock():
    assert TimeHistogram.over(HOUR_US, 30 * DAY_US, None) == TimeHistogram(0, DAY_US, 30)
    assert TimeHistogram.over(5, DAY_US, None) == TimeHistogram(0, HOUR_US, 24)


def test_a_long_silence_is_shown_and_costs_nothing():
    first, *silence, last = TimeHistogram.over(-5, 10**12, 1).counts([-99, 10**12 - 1])
    assert (first, set(silence), last) == (1, {0}, 1)
    assert len(silence) < MOST_BINS
