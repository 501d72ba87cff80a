"""Timelines in seconds. Windows are 10 long, grace is 2, and a partition is idle after 3."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream import windowing
from eddywatch.stream.holding import VOTERS, Holding
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.transactions import Transactions
from eddywatch.stream.windowing import MAX_WINDOWS_PER_CUT, Windower

LONG_AFTER = 10**9
DAY = 86_400


class Windows(Windower):
    """With the one holding of a worker alone."""

    def __init__(self, max_waiting):
        super().__init__(10 * SECOND_US, 2 * SECOND_US, 3 * SECOND_US, max_waiting)
        self.holding = Holding(self.window_us)

    def add(self, partition, transactions, now_us):
        placed = self.holding.add(partition, transactions, self.closed, self.grace_us)
        super().add(partition, self.holding.clocks[partition], placed, now_us)
        return sum(each.late for each in placed)

    def cut(self, cut):
        return [self.holding.take(each) for each in super().cut(cut)]

    def state(self):
        return {"windower": super().state(), "holding": self.holding.state()}

    def restore(self, state):
        super().restore(state["windower"])
        self.holding = Holding(self.window_us, self.clocks)
        self.holding.restore([state["holding"]])


def new_windower(max_waiting=10**6):
    return Windows(max_waiting)


def at(times):
    names = [str(time) for time in times]
    return Transactions.of(names, names, names, np.array(times, np.int64) * SECOND_US)


def times_in(window):
    return sorted((window.transactions["ts_us"] // SECOND_US).tolist())


class Timeline:
    """A windower with a wall clock, which by default is long past all event times."""

    def __init__(self, partitions="a", now=LONG_AFTER, **options):
        self.windower, self.partitions, self.now = new_windower(**options), partitions, now
        self.closed, self.stragglers, self.late = {}, [], 0
        for partition in partitions:
            self.windower.watch(partition, now * SECOND_US)

    def read(self, partition, times, lagging=""):
        self.late += self.windower.add(partition, at(list(times)), self.now * SECOND_US)
        self.wait(0, lagging)

    def wait(self, seconds, lagging=""):
        self.now += seconds
        for partition in set(self.partitions) - set(lagging):
            self.windower.caught_up(partition, self.now * SECOND_US)
        while cut := self.windower.due():
            for window in self.windower.cut(cut):
                if window.stragglers:
                    self.stragglers.append((window.index, times_in(window)))
                else:
                    assert window.index > max(self.closed, default=-1)
                    self.closed[window.index] = times_in(window)


def by_own_window(times):
    return {
        index: sorted(t for t in times if t // 10 == index) for index in {t // 10 for t in times}
    }


def test_a_window_closes_once_the_median_has_passed_its_end_and_the_grace():
    line = Timeline()
    line.read("a", range(19))  # the median of 4 to 18 is 11
    assert line.closed == {}
    line.read("a", [19])
    assert line.closed == {0: list(range(10))}


def test_disorder_within_the_grace_is_not_late():
    line = Timeline()
    line.read("a", [*range(1, 19), 0, 19, 20])
    assert (line.closed, line.late) == ({0: list(range(10))}, 0)


def test_a_late_record_joins_the_open_window():
    line = Timeline()
    line.read("a", range(20))
    line.read("a", [3, *range(20, 30)])
    assert (line.closed[1], line.late) == ([3, *range(10, 20)], 1)


def test_an_empty_partition_holds_windows_back_only_until_it_is_idle():
    line = Timeline("ab")
    line.read("a", range(20))
    line.wait(2)
    line.read("a", [20])
    assert line.closed == {}
    line.wait(1)
    assert list(line.closed) == [0]


def test_a_lagging_partition_is_never_idle():
    line = Timeline("ab")
    line.read("a", range(0, 100, 2), lagging="b")
    line.wait(3600, lagging="b")
    assert line.closed == {}
    line.read("b", range(1, 100, 2))
    line.wait(3)
    assert (line.closed, line.late) == (by_own_window(range(100)), 0)


def test_a_first_batch_on_one_partition_after_a_lull_makes_nobody_late():
    line = Timeline("ab")
    line.wait(3600)
    line.read("a", range(0, 100, 2))
    line.wait(2)
    line.read("b", range(1, 100, 2))
    line.wait(3)
    assert (line.closed, line.late) == (by_own_window(range(100)), 0)


def test_a_partition_that_sends_only_late_records_holds_nothing_back():
    line = Timeline("ab")
    line.read("a", range(10))
    line.wait(3)
    for second in range(5):
        line.read("a", range(10 + 20 * second, 30 + 20 * second))
        line.read("b", [1])
        line.wait(1)
    assert list(line.closed)[:4] == [0, 1, 2, 3]


def test_the_last_window_closes_when_traffic_stops_and_the_wall_clock_has_passed_it():
    line = Timeline(now=1001)
    line.read("a", [1000, 1001])
    line.wait(10)  # idle for long, but at 1011 the grace still runs
    assert line.closed == {}
    line.wait(1)
    assert line.closed == {100: [1000, 1001]}


def test_a_lull_does_not_make_later_history_late():
    line = Timeline()
    line.read("a", range(20))
    line.wait(3600)
    line.read("a", range(20, 40))
    line.wait(3)
    assert (line.closed, line.late) == (by_own_window(range(40)), 0)


def test_a_live_stream_of_one_record_an_hour_moves_the_graph():
    line = Timeline(now=3600)
    for _ in range(3):
        line.read("a", [line.now])
        line.wait(15)
        line.wait(3585)
    assert line.closed == {360: [3600], 720: [7200], 1080: [10800]}


@pytest.mark.parametrize("ahead", [50, DAY, 20 * 365 * DAY])
@pytest.mark.parametrize("wrong", [1, VOTERS // 2])
def test_a_few_wrong_clocks_move_nothing(ahead, wrong):
    line = Timeline()
    line.read("a", [*range(15), *[ahead] * wrong, *range(15, 30)])
    line.wait(3)
    line.read("a", range(30, 60))
    line.wait(3)
    assert (line.closed, line.late) == (by_own_window(range(60)), 0)
    assert line.stragglers == [(2, [ahead] * wrong)]


def test_a_lone_wrong_clock_just_before_a_lull_moves_nothing():
    line = Timeline()
    line.read("a", [*range(30), DAY])
    line.wait(3)
    assert (list(line.closed), line.stragglers) == ([0, 1, 2], [(2, [DAY])])


def test_a_sparse_ending_in_time_order_is_believed():
    times = [*range(30), 90, 150, DAY, DAY + 1]
    line = Timeline()
    line.read("a", times)
    line.wait(3)
    assert (line.closed, line.stragglers) == (by_own_window(times), [])


def test_late_records_alone_never_age_the_graph():
    line = Timeline()
    line.read("a", range(20))
    line.wait(3)
    for late in (4, 5):
        line.read("a", [late])
        line.wait(3)
    assert (list(line.closed), line.stragglers) == ([0, 1], [(1, [4]), (1, [5])])


def test_a_late_record_after_a_lull_waits_a_moment_for_newer_ones():
    line = Timeline()
    line.read("a", range(20))
    line.wait(60)
    line.read("a", [4])
    line.wait(1)
    line.read("a", [21])
    line.wait(3)
    assert (line.closed[2], line.stragglers) == ([4, 21], [])


def test_a_gap_of_a_million_windows_yields_no_empty_ones():
    times = [*range(20), *range(10**7, 10**7 + 20)]
    line = Timeline()
    line.read("a", times)
    line.wait(3)
    assert list(line.closed) == [0, 1, 10**6, 10**6 + 1]


def test_a_partition_that_runs_ahead_is_paused_until_the_slowest_catches_up_or_idles(monkeypatch):
    monkeypatch.setattr(windowing, "PAUSE_ABOVE", 50)
    line = Timeline("abc")
    line.read("a", range(100), lagging="abc")
    line.read("b", range(20), lagging="abc")
    assert line.windower.running_ahead() == {"a", "b"}
    line.wait(3, lagging="ab")
    assert line.windower.running_ahead() == {"a"}
    line.read("b", range(20, 100), lagging="ab")
    assert line.windower.running_ahead() == set()


def test_an_idle_partition_pauses_the_others_only_while_it_has_lag(monkeypatch):
    monkeypatch.setattr(windowing, "PAUSE_ABOVE", 50)
    line = Timeline("ab")
    line.wait(3)
    line.read("a", range(100), lagging="a")
    assert line.windower.running_ahead() == set()
    line.wait(4, lagging="ab")
    line.read("a", range(100, 200), lagging="ab")
    assert (line.closed, line.windower.running_ahead()) == ({}, {"a"})
    line.wait(0, lagging="a")
    assert line.closed
    assert line.windower.running_ahead() == set()


def test_an_added_partition_holds_windows_back_until_it_has_been_read():
    line = Timeline()
    line.read("a", range(20))
    line.windower.watch("b", line.now * SECOND_US)
    line.read("a", range(20, 100))
    assert list(line.closed) == [0]


def test_too_many_waiting_records_force_the_oldest_window_out():
    line = Timeline("ab", max_waiting=25)
    line.read("a", range(40), lagging="b")
    assert (list(line.closed), line.windower.waiting) == ([0, 1], 20)


def test_a_long_backlog_is_cut_in_pieces():
    windower = new_windower()
    windower.add("a", at(list(range(0, 1000, 5))), 0)
    assert len(windower.cut(windower.due())) == MAX_WINDOWS_PER_CUT


def test_a_trickle_is_kept_in_few_pieces():
    windower = new_windower()
    for _ in range(300):
        windower.add("a", at([1]), 0)
    assert len(windower.holding._open[0]) < 10


def interleaved(line, queues, random):
    """Reads the queues in polls of any size and order."""
    while unread := [name for name in queues if queues[name]]:
        name, count = random.choice(unread), random.randint(1, 30)
        polled, queues[name] = queues[name][:count], queues[name][count:]
        line.read(name, polled, lagging=[each for each in queues if queues[each]])
    line.wait(3)


def dealt(times, partitions, random):
    homes = [random.choice(partitions) for _ in times]
    return {
        name: [time for time, home in zip(times, homes, strict=True) if home == name]
        for name in partitions
    }


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.integers(0, 100), min_size=1, max_size=120),
    st.sampled_from(["a", "ab", "abcde"]),
    st.randoms(use_true_random=False),
)
def test_records_in_time_order_get_their_own_windows(gaps, partitions, random):
    times = np.cumsum(gaps).tolist()
    line = Timeline(partitions)
    line.wait(60)
    interleaved(line, dealt(times, partitions, random), random)
    assert (line.closed, line.stragglers, line.late) == (by_own_window(times), [], 0)


@pytest.mark.parametrize("seed", range(10))
def test_with_any_disorder_the_windows_do_not_depend_on_the_polls(seed):
    random = Random(seed)
    queues = dealt([time + random.randint(0, 60) for time in range(300)], "abc", random)
    first, second = Timeline("abc"), Timeline("abc")
    interleaved(first, dict(queues), random)
    interleaved(second, dict(queues), random)
    assert first.late == second.late > 0
    assert (first.closed, first.stragglers) == (second.closed, second.stragglers)
    assert sum(map(len, first.closed.values())) + sum(len(s) for _, s in first.stragglers) == 300


def test_a_restored_windower_goes_on_as_the_saved_one_does():
    saved, restored = Timeline(), Timeline()
    saved.read("a", [*range(35), 2, DAY])
    restored.windower.restore(unpack(pack(saved.windower.state())))
    saved.closed, saved.late = {}, 0
    for line in (saved, restored):
        line.read("a", [5, *range(35, 60)])
        line.wait(3)
    assert list(saved.closed) == [2, 3, 4, 5]
    assert (restored.closed, restored.stragglers) == (saved.closed, saved.stragglers)
