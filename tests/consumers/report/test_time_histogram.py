from eddywatch.consumers.report.precision import LabelCounts
from eddywatch.consumers.report.time_histogram import MOST_BINS, TimeHistogram


def test_bins_widen_and_lose_nothing():
    histogram = TimeHistogram(window_us=10)
    for index in range(503, 1503):
        histogram.add(index, 3, LabelCounts(fraud=index == 700), withheld=2)
    assert (histogram.start_us, histogram.end_us, histogram.bin_us) == (5030, 15_030, 160)
    assert histogram.series("transactions") == [48] * 62 + [24]
    assert histogram.series("alerts").index(1) == (700 - 503) // 16


def test_a_long_silence_is_shown_and_costs_nothing():
    histogram = TimeHistogram(window_us=1)
    for index in (-5, 10**12):
        histogram.add(index, 1, LabelCounts(), withheld=0)
    first, *silence, last = histogram.series("transactions")
    assert (first, set(silence), last) == (1, {0}, 1)
    assert len(silence) < MOST_BINS
