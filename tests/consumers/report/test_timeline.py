from eddywatch.consumers.report.precision import Tally
from eddywatch.consumers.report.timeline import MOST_BINS, Timeline


def test_bins_widen_and_lose_nothing():
    timeline = Timeline(window_us=10)
    for index in range(503, 1503):
        timeline.add(index, 3, Tally(fraud=index == 700), withheld=2)
    assert (timeline.start_us, timeline.end_us, timeline.bin_us) == (5030, 15_030, 160)
    assert timeline.series("transactions") == [48] * 62 + [24]
    assert timeline.series("alerts").index(1) == (700 - 503) // 16


def test_a_long_silence_is_shown_and_costs_nothing():
    timeline = Timeline(window_us=1)
    for index in (-5, 10**12):
        timeline.add(index, 1, Tally(), withheld=0)
    first, *silence, last = timeline.series("transactions")
    assert (first, set(silence), last) == (1, {0}, 1)
    assert len(silence) < MOST_BINS
