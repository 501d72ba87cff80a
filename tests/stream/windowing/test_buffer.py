"""Timelines in seconds. Windows are 10 long, grace is 2, and a partition is idle after 3."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.transactions import Transactions
from eddywatch.stream.windowing import buffer as windowing
from eddywatch.stream.windowing.buffer import MAX_WINDOWS_PER_TRIGGER, RecordTimes, WindowBuffer

LONG_AFTER = 10**9
DAY = 86_400


class Buffer(WindowBuffer):
    """A buffer that both holds and observes every batch, as the service does."""

    def __init__(self, max_waiting=10**6, idle=3):
        super().__init__(10 * SECOND_US, 2 * SECOND_US, idle * SECOND_US, max_waiting)

    def add(self, partition, transactions, now_us, op="c"):
        self.hold(transactions)
        kinds = (np.full(len(transactions), op == each) for each in "ur")
        return self.observe(partition, RecordTimes(transactions["ts_us"], *kinds), now_us)


def at(times):
    names = [str(time) for time in times]
    return Transactions.of(names, names, names, np.array(times, np.int64) * SECOND_US)


def times_in(window):
    return sorted((window.transactions["ts_us"] // SECOND_US).tolist())


class Timeline:
    """A window buffer with a wall clock, which by default is long past all event times."""

    def __init__(self, partitions="a", now=LONG_AFTER, **options):
        self.buffer, self.partitions, self.now = Buffer(**options), partitions, now
        self.options = options
        self.closed, self.stragglers, self.late, self.left_behind = {}, [], 0, []
        for partition in partitions:
            self.buffer.watch(partition, now * SECOND_US)

    def read(self, partition, times, lagging="", op="c"):
        self.late += self.buffer.add(partition, at(list(times)), self.now * SECOND_US, op)
        self.wait(0, lagging)

    def read_backlog(self, times, poll=100):
        """On one partition, all of it there from the start."""
        for start in range(0, len(times), poll):
            self.read("a", times[start : start + poll], lagging="a")
        self.wait(0)
        self.wait(3)

    def live(self, seconds, partitions="a"):
        """A record each second on each partition, read at once."""
        for _ in range(seconds):
            self.wait(1)
            for partition in partitions:
                self.read(partition, [self.now])

    def restarted(self):
        line = Timeline("", self.now, **self.options)
        line.buffer.restore(unpack(pack(self.buffer.state())))
        line.partitions = self.partitions
        for partition in self.partitions:
            line.buffer.watch(partition, self.now * SECOND_US)
        return line

    def wait(self, seconds, lagging=""):
        self.now += seconds
        for partition in set(self.partitions) - set(lagging):
            self.buffer.caught_up(partition, self.now * SECOND_US)
        self.left_behind += self.buffer.tick(self.now * SECOND_US)
        while trigger := self.buffer.due():
            for window in self.buffer.close(trigger):
                if window.stragglers:
                    self.stragglers.append((window.index, times_in(window)))
                else:
                    assert window.index > max(self.closed, default=-1)
                    self.closed[window.index] = times_in(window)


def by_own_window(times):
    return {
        index: sorted(t for t in times if t // 10 == index) for index in {t // 10 for t in times}
    }


@pytest.mark.usefixtures("short_look_ahead")
def test_in_a_backlog_a_window_closes_once_enough_records_are_past_its_end_and_the_grace():
    line = Timeline()
    line.read("a", range(19))  # seven are
    assert line.closed == {}
    line.read("a", [19])
    assert line.closed == {0: list(range(10))}


@pytest.mark.usefixtures("short_look_ahead")
def test_disorder_within_the_grace_is_not_late():
    line = Timeline()
    line.read("a", [*range(1, 19), 0, 19, 20])
    assert (line.closed, line.late) == ({0: list(range(10))}, 0)


@pytest.mark.usefixtures("short_look_ahead")
def test_a_late_record_joins_the_open_window():
    line = Timeline()
    line.read("a", range(20))
    line.read("a", [3, *range(20, 30)])
    assert (line.closed[1], line.late) == ([3, *range(10, 20)], 1)


@pytest.mark.usefixtures("short_look_ahead")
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


@pytest.mark.usefixtures("short_look_ahead")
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
@pytest.mark.parametrize("wrong", [1, 8, 14])
def test_a_few_wrong_clocks_move_nothing(ahead, wrong):
    line = Timeline()
    line.read("a", [*range(15), *[ahead] * wrong, *range(15, 30)])
    line.wait(3)
    line.read("a", range(30, 60))
    line.wait(3)
    assert (line.closed, line.late) == (by_own_window(range(60)), 0)
    assert line.stragglers == [(2, [ahead] * wrong)]


@pytest.mark.parametrize("ahead", [DAY, LONG_AFTER - 100, LONG_AFTER + 240])
@pytest.mark.parametrize("burst", [8, 100, 3000])
@pytest.mark.parametrize("place", [0, 2500, 6000])
def test_a_burst_of_wrong_clocks_anywhere_in_a_backlog_makes_nothing_late(ahead, burst, place):
    times = [n // 10 for n in range(6000)]
    line = Timeline()
    line.read_backlog([*times[:place], *[ahead] * burst, *times[place:]])
    line.wait(300)
    line.read_backlog(list(range(600, 700)))
    assert (line.closed, line.late) == (by_own_window([*times, *range(600, 700)]), 0)
    assert line.stragglers == [(59, [ahead] * burst)]


@pytest.mark.parametrize("share", [0.01, 0.1, 0.3])
def test_wrong_clocks_spread_through_a_long_backlog_make_nothing_late(share, monkeypatch):
    monkeypatch.setattr(windowing, "LOOK_AHEAD", 500)
    random, right = Random(1), [n // 10 for n in range(6000)]
    times = [t if random.random() > share else random.randint(DAY, 365 * DAY) for t in right]
    line = Timeline()
    line.read_backlog(times)
    assert (line.closed, line.late) == (by_own_window([t for t in times if t < DAY]), 0)


def test_a_backlog_is_scored_while_it_is_read(monkeypatch):
    monkeypatch.setattr(windowing, "LOOK_AHEAD", 500)
    line = Timeline()
    for start in range(0, 600, 10):
        line.read("a", sorted([*range(start, start + 10)] * 10), lagging="a")
        assert line.buffer.waiting < 750


@pytest.mark.parametrize("again", [range(100), range(200, 400), range(600)])
def test_a_stretch_sent_again_at_the_end_of_a_backlog_leaves_the_rest_its_windows(again):
    line = Timeline()
    line.read_backlog([*range(600), *again])
    assert (line.closed, line.stragglers) == (by_own_window([*range(600), *again]), [])


@pytest.mark.parametrize("burst", [8, 500])
@pytest.mark.parametrize("restarts", [False, True])
def test_live_records_from_a_fast_clock_wait_for_their_window_and_stop_nothing(burst, restarts):
    line = Timeline(now=1000)
    line.live(30)
    line.read("a", [line.now + 240] * burst)
    line = line.restarted() if restarts else line
    line.live(30)
    assert (max(line.closed), line.late) == (104, 0)
    line.live(240)
    assert (line.closed[127].count(1270), line.stragglers, line.late) == (burst + 1, [], 0)


def test_a_stream_that_runs_an_hour_behind_is_not_moved_by_a_burst_of_right_clocks():
    line = Timeline(now=3600)
    for second in range(60):
        line.read("a", [second, *[line.now] * (50 if second == 25 else 0)])
        line.wait(1)
    assert (list(line.closed), line.late) == ([0, 1, 2, 3, 4], 0)


@pytest.mark.parametrize("ticking", [0, 1])
def test_windows_go_on_without_a_partition_whose_clock_is_decades_slow(ticking):
    line = Timeline("ab")
    for second in range(60):
        line.read("b", [ticking * second])
        line.live(1)
    assert line.left_behind == ["b"]
    assert max(line.closed) >= line.now // 10 - 3


def test_a_partition_that_is_being_filled_with_history_is_waited_for():
    line = Timeline("ab", now=6000)
    for second in range(61):
        line.read("b", range(100 * second, min(100 * second + 100, line.now)))
        line.live(1)
    assert (line.left_behind, line.late) == ([], 0)


def test_a_snapshot_in_the_order_of_its_keys_gets_the_windows_of_its_times(monkeypatch):
    monkeypatch.setattr(windowing, "LOOK_AHEAD", 8)
    times, line = [*range(300), 5000], Timeline()
    for rows in np.split(np.random.default_rng(0).permutation(times), 7):
        line.read("a", rows.tolist(), op="r")
        line.wait(1)
    line.wait(3)
    assert (line.closed, line.stragglers, line.late) == (by_own_window(times), [], 0)


def test_a_snapshot_that_is_too_large_to_sort_stops_with_the_way_out():
    with pytest.raises(EddywatchError, match=r"snapshot.*--max-waiting.*--prime"):
        Timeline(max_waiting=50).read("a", range(100, 0, -1), op="r")


def test_updates_to_old_rows_neither_hold_windows_back_nor_count_as_late():
    line = Timeline(now=1000)
    for _ in range(60):
        line.live(1)
        line.read("a", [1001] * 20, op="u")
    assert (max(line.closed), line.late) == (104, 0)


def test_a_long_idle_timeout_delays_neither_a_backlog_nor_a_live_stream():
    line = Timeline(now=1000, idle=3600)
    line.read("a", range(960, 1000))
    line.wait(5)
    assert list(line.closed) == [96, 97, 98]
    line = line.restarted()
    line.live(25)
    assert list(line.closed) == [99, 100, 101]


def test_a_lone_wrong_clock_just_before_a_lull_moves_nothing():
    line = Timeline()
    line.read("a", [*range(30), DAY])
    line.wait(3)
    assert (list(line.closed), line.stragglers) == ([0, 1, 2], [(2, [DAY])])


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_burst_of_wrong_clocks_before_a_lull_makes_no_partition_late_after_it(order):
    line = Timeline("ab")
    line.read("a", [*range(100), *[DAY] * 20], lagging="ab")
    line.read("b", range(100))
    line.wait(3)
    line.wait(3)
    for partition in order:
        line.read(partition, range(100, 200), lagging="ab")
    assert line.late == 0


def test_a_burst_of_slow_clocks_at_the_end_of_a_backlog_leaves_the_rest_its_windows():
    line, times = Timeline(), range(DAY, DAY + 600, 10)
    line.read_backlog([*times, *[5] * 8])
    assert line.closed == by_own_window([*[5] * 8, *times])


def test_a_sparse_ending_in_time_order_is_believed():
    times = [*range(30), 90, 150, DAY, DAY + 10, DAY + 20]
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
    times = [*range(20), *range(10**7, 10**7 + 30)]
    line = Timeline()
    line.read("a", times)
    line.wait(3)
    assert list(line.closed) == [0, 1, 10**6, 10**6 + 1, 10**6 + 2]


@pytest.mark.usefixtures("short_look_ahead")
def test_a_partition_that_runs_ahead_is_paused_until_the_slowest_catches_up_or_idles(monkeypatch):
    monkeypatch.setattr(windowing, "PAUSE_ABOVE", 50)
    line = Timeline("abc")
    line.read("a", range(100), lagging="abc")
    line.read("b", range(20), lagging="abc")
    assert line.buffer.running_ahead() == {"a", "b"}
    line.wait(3, lagging="ab")
    assert line.buffer.running_ahead() == {"a"}
    line.read("b", range(20, 100), lagging="ab")
    assert line.buffer.running_ahead() == set()


@pytest.mark.usefixtures("short_look_ahead")
def test_an_idle_partition_pauses_the_others_only_while_it_has_lag(monkeypatch):
    monkeypatch.setattr(windowing, "PAUSE_ABOVE", 50)
    line = Timeline("ab")
    line.wait(3)
    line.read("a", range(100), lagging="a")
    assert line.buffer.running_ahead() == set()
    line.wait(4, lagging="ab")
    line.read("a", range(100, 200), lagging="ab")
    assert (line.closed, line.buffer.running_ahead()) == ({}, {"a"})
    line.wait(0, lagging="a")
    assert line.closed
    assert line.buffer.running_ahead() == set()


@pytest.mark.usefixtures("short_look_ahead")
def test_an_added_partition_holds_windows_back_until_it_has_been_read():
    line = Timeline()
    line.read("a", range(20))
    line.buffer.watch("b", line.now * SECOND_US)
    line.read("a", range(20, 100))
    assert list(line.closed) == [0]


def test_too_many_waiting_records_force_the_oldest_window_out():
    line = Timeline("ab", max_waiting=25)
    line.read("a", range(40), lagging="b")
    assert (list(line.closed), line.buffer.waiting) == ([0, 1], 20)


@pytest.mark.usefixtures("short_look_ahead")
def test_a_long_backlog_closes_in_pieces():
    buffer = Buffer()
    buffer.add("a", at(list(range(0, 1000, 5))), LONG_AFTER * SECOND_US)
    assert len(buffer.close(buffer.due())) == MAX_WINDOWS_PER_TRIGGER


def test_a_trickle_is_kept_in_few_pieces():
    buffer = Buffer()
    for _ in range(300):
        buffer.add("a", at([1]), 0)
        buffer.tick(0)
    assert len(buffer.held._by_window[0]) < 10


def test_released_records_are_given_once_and_counted_until_their_window_closes():
    line = Timeline()
    line.read("a", range(15))
    assert len(line.buffer.release(None)) == line.buffer.waiting == 15
    line.read("a", [16])
    line = line.restarted()
    assert (len(line.buffer.held), line.buffer.waiting) == (1, 16)
    line.wait(0)
    line.wait(3)
    assert (line.closed, line.buffer.waiting) == ({0: [], 1: [16]}, 0)


@pytest.mark.usefixtures("short_look_ahead")
def test_the_oldest_window_is_released_as_far_as_the_slowest_partition_has_come():
    line = Timeline("ab")
    line.read("a", range(30), lagging="b")
    assert line.buffer.releasable_until() is None
    line.read("b", range(15), lagging="b")  # eight are past 7, and the grace is 2
    released = line.buffer.release(line.buffer.releasable_until())
    assert sorted(released["ts_us"] // SECOND_US) == sorted([*range(5)] * 2)
    assert line.buffer.releasable_until() is None
    line.read("b", range(15, 30))
    assert line.closed[0] == sorted([*range(5, 10)] * 2)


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
def test_disorder_in_a_backlog_makes_nothing_late(seed):
    random, line = Random(seed), Timeline("abc")
    times = [time + random.randint(0, 60) for time in range(300)] + [360]
    interleaved(line, dealt(times, "abc", random), random)
    assert (line.closed, line.stragglers, line.late) == (by_own_window(times), [], 0)


@pytest.mark.usefixtures("short_look_ahead")
def test_a_restored_buffer_goes_on_as_the_saved_one_does():
    saved, restored = Timeline(), Timeline()
    saved.read("a", [*range(35), 2, DAY])
    restored.buffer.restore(unpack(pack(saved.buffer.state())))
    saved.closed, saved.late = {}, 0
    for line in (saved, restored):
        line.read("a", [5, *range(35, 60)])
        line.wait(3)
    assert list(saved.closed) == [2, 3, 4, 5]
    assert (restored.closed, restored.stragglers) == (saved.closed, saved.stragglers)
