"""Which step comes next. This is where the wall clock decides, and the journal records its choice.

A live stream is scored as it is read. Windows are closed for the window pass to score in the
background, and are decided when it is done.

A backlog is scored in time order across its partitions, as `replay` scores a file. Its records are
held until the watermark passes them, and each window is decided before the next one's can alert.
Reading goes on meanwhile, and so does scoring the next window, if that is complete. If the backlog
is old, it also waits for each refit at the window where `replay` does.

A cold start scores nothing, but its rules screen each record as soon as the topic has been read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from eddywatch.consumers.engine import warm_up
from eddywatch.consumers.kafka.consumer import MAX_POLL_RECORDS
from eddywatch.consumers.service.context import Context
from eddywatch.consumers.service.inputs import InputTopics
from eddywatch.consumers.service.journal import Step
from eddywatch.consumers.service.mapping_check import GATHER_US
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.stream.times import DAY_US, MINUTE_US, NEVER, SECOND_US
from eddywatch.stream.windowing.buffer import MAX_WINDOWS_PER_TRIGGER, Trigger
from eddywatch.stream.windowing.watermark import SETTLE_US

BACKLOG_RECORDS = MAX_POLL_RECORDS
"""With this many unscored, one poll no longer brings every partition up to the same time."""

HISTORY_RECORDS, HISTORY_SPREAD_US = 500, MINUTE_US
"""So many records at once, half of which spread over so long and ended so long ago, are a history
being published. In a live stream some may lag, but many are of this moment."""

MOST_UNDECIDED = 4
"""Windows in the window pass. Each holds memory, and a checkpoint waits for them all."""

MOST_PENDING = 32
"""With more windows complete than this, the stream is history that is being published at speed, or
the window pass has no hope of catching up beside arrivals. Either is a backlog."""

OLD_US = DAY_US
"""A backlog this far behind the clock is history, whose alerts nobody is waiting for. A catch-up
after a shorter outage waits for no refit."""

TICK_EVERY_US = SECOND_US // 20
"""Watermarks move this often on a live stream, and not with each poll of a few records."""

ERASING_SHARE = 0.2
"""Of the time, at most, however many accounts are waiting to be erased."""


class Scheduler:
    """The chooser of a pipeline's steps. Each connection begins with a backlog, however short."""

    def __init__(self, context: Context, inputs: InputTopics, pipeline: Pipeline) -> None:
        self._context, self._settings, self._inputs = context, context.settings, inputs
        self._pipeline, self._buffer, self._engine = pipeline, pipeline.buffer, pipeline.engine
        self.is_live = False
        self._backlog_us = inputs.looked_us  # the backlog is what the topic held at this time
        self._read_us: int | None = None  # when the last of that had been read
        self._ticked_us = NEVER
        self._screening_us: int | None = None  # when a cold start first had records to screen
        # The latest time of some requests to erase, and when all of those had been read.
        self._asked_until_us = self._asked_seen_us = NEVER
        self._erased_us, self._rest_us = NEVER, 0  # when the last erasure ended, and its pause

    @property
    def awaits_refit(self) -> bool:
        """If so, there are no more `windows` until the refit has ended and is in force."""
        return self._is_old_backlog and self._context.refits.is_due(self._engine)

    @property
    def is_far_behind(self) -> bool:
        return self._inputs.readable >= BACKLOG_RECORDS

    def arrivals(self) -> Iterator[Step]:
        """After each poll: the step that scores it, unless its records must wait."""
        inputs, held = self._inputs, len(self._buffer.held)
        is_behind = inputs.readable + (held if self.is_live else 0) >= BACKLOG_RECORDS
        is_behind = is_behind and not (self.is_live and held and self._holds_the_present())
        is_behind |= self.is_live and held >= HISTORY_RECORDS and self._holds_history()
        if is_behind or inputs.snapshot_read_us > self._backlog_us or not self._engine.model:
            self._begin_backlog()
        if self.is_live and held and self._can_check_the_mapping():
            yield Step("release", inputs.positions)

    def tick(self) -> bool:
        """Whether it is time for `windows`. If so, it has moved the watermarks."""
        if self.is_live and abs(self._context.now_us() - self._ticked_us) < TICK_EVERY_US:
            return False
        self._ticked_us = self._context.now_us()
        self._inputs.tick(in_order=not self.is_live)
        metrics, pending = (
            self._context.metrics,
            len(self._buffer.complete) + self._engine.undecided,
        )
        if self.is_live and pending > MOST_PENDING:
            self._begin_backlog()
        metrics.backlog.set(not self.is_live)
        metrics.pending_windows.set(pending)
        return True

    def decisions(self, wait: bool = False) -> Iterator[Step]:
        """The steps for the windows that have been scored, or with `wait` for all closed ones."""
        while self._engine.undecided and (wait or self._engine.can_decide or self._must_decide):
            yield Step("decide", self._inputs.positions)

    def erasure(self) -> Step | None:
        """The one that is due, if any. Take it, once no window is undecided, `while_erasing`.

        A request waits until all that was published before it has been read, or its account would
        come back. In a backlog that reaches past its time, it waits only for the watermark.
        """
        if not (asked_us := [each.asked_us for each in self._pipeline.erasures.pending]):
            self._asked_until_us = NEVER
            return None
        now_us = self._context.now_us()
        if min(asked_us) > self._asked_until_us or now_us < self._asked_seen_us:
            self._asked_until_us, self._asked_seen_us = max(asked_us), now_us
        is_read = self._inputs.caught_up_us >= self._asked_seen_us
        until_us = max(self._buffer.watermark_us, self._asked_until_us if is_read else NEVER)
        if min(asked_us) > until_us or abs(now_us - self._erased_us) < self._rest_us:
            return None
        has_labels = self._inputs.has_labels_for(self._buffer.closed + 1, pause_others=False)
        return Step("erase", self._inputs.positions, until_us=until_us) if has_labels else None

    @contextmanager
    def while_erasing(self) -> Iterator[None]:
        started_us = self._context.now_us()
        yield
        self._erased_us = self._context.now_us()
        self._rest_us = int((self._erased_us - started_us) * (1 / ERASING_SHARE - 1))

    def windows(self, draining: bool) -> Iterator[Step]:
        """The steps that are due by the watermark. Take each before asking for the next.

        Args:
            draining: Something is waiting for all windows to be decided, so none may join them.
        """
        if self.is_live and not self._buffer.held:
            room = 0 if draining and self._engine.undecided else MOST_UNDECIDED
            room -= self._engine.undecided
            if room > 0 and (trigger := self._buffer.due(room)) and self._has_labels(trigger):
                yield Step("close", self._inputs.positions, trigger)
            return
        if draining and self._engine.undecided:
            yield from self.decisions(wait=True)
            return
        while not self.awaits_refit and (trigger := self._buffer.due(self._most_pushed)):
            if not self._has_labels(trigger):
                return
            yield Step("advance" if self._engine.model else "push", self._inputs.positions, trigger)
        if not self._engine.model:
            yield from self._training()
            yield from self._screening()
        elif not (self.is_live or self.awaits_refit or self._engine.undecided):
            yield from self._releases()

    def _training(self) -> Iterator[Step]:
        """No window is due, but the oldest may have begun with enough to end the cold start."""
        if (until_us := self._buffer.releasable_until()) is None:
            return
        held = self._buffer.held.all()
        is_enough = self._engine.warm_up.is_enough_with(held.take(held["ts_us"] < until_us))
        if is_enough and self._can_begin_the_oldest():
            yield Step("train", self._inputs.positions, until_us=until_us)

    def _screening(self) -> Iterator[Step]:
        """Enough to end the cold start first get time for that, so as to alert as in `replay`."""
        if self._inputs.readable or not (unscreened := self._pipeline.unscreened):
            return
        now_us = self._context.now_us()
        self._screening_us = min(self._screening_us or now_us, now_us)
        has_waited = now_us - self._screening_us > self._settings.idle_timeout + SETTLE_US
        if (has_waited or unscreened < warm_up.ENOUGH_TRANSACTIONS) and self._reads_values_well():
            yield Step("screen", self._inputs.positions)

    def _releases(self) -> Iterator[Step]:
        """No window is due. Either the backlog ends, or its oldest window may begin."""
        inputs, buffer = self._inputs, self._buffer
        if self._backlog_is_over():
            self.is_live = inputs.has_labels_for(max(buffer.open, default=NEVER), pause_others=True)
            if self.is_live and buffer.held and self._can_check_the_mapping():
                yield Step("release", inputs.positions)
        elif (until_us := buffer.releasable_until()) is not None and self._can_begin_the_oldest():
            yield Step("release", inputs.positions, until_us=until_us)

    def _can_begin_the_oldest(self) -> bool:
        return self._can_check_the_mapping() and self._inputs.has_labels_for(
            self._buffer.open[0], pause_others=True
        )

    @property
    def _is_old_backlog(self) -> bool:
        buffer = self._buffer
        next_us = max(buffer.closed + 1, min(buffer.open, default=NEVER)) * buffer.window_us
        return not self.is_live and self._context.now_us() - next_us > OLD_US

    @property
    def _most_pushed(self) -> int:
        """The windows in one step, which must not run past a refit that it would wait for."""
        if not self._is_old_backlog:
            return MAX_WINDOWS_PER_TRIGGER
        sizes = self._buffer.sizes[:MAX_WINDOWS_PER_TRIGGER]
        return self._context.refits.windows_until_due(self._engine, sizes)

    def _begin_backlog(self) -> None:
        self.is_live, self._backlog_us, self._read_us = False, self._context.now_us(), None

    def _backlog_is_over(self) -> bool:
        """Once it has been read, its last windows get the time that they need to close."""
        now_us, caught_up_us = self._context.now_us(), self._inputs.caught_up_us
        self._backlog_us = min(self._backlog_us, now_us)  # the clock may have been set back
        if caught_up_us < self._backlog_us:
            return False
        self._read_us = min(self._read_us or now_us, now_us)
        if caught_up_us - self._read_us > self._settings.idle_timeout + SETTLE_US:
            return True
        running = (now_us - self._buffer.grace_us) // self._buffer.window_us
        if (oldest := self._buffer.held.oldest_window) is None or oldest >= running:
            return True
        return all(index >= running for index in self._buffer.open[:-1])

    def _holds_the_present(self) -> bool:
        """A fast stream brings many records in a short stall. If they are less than the grace old,
        they are no further out of order than it allows."""
        median_us = np.median(self._buffer.held.all()["ts_us"])
        return bool(abs(self._context.now_us() - median_us) < self._buffer.grace_us)

    def _holds_history(self) -> bool:
        ts_us, buffer = self._buffer.held.all()["ts_us"], self._buffer
        ts_us = ts_us[ts_us // buffer.window_us > buffer.closed]  # late ones tell nothing
        if len(ts_us) < HISTORY_RECORDS:
            return False
        gaps_us = np.diff([*np.quantile(ts_us, [0.25, 0.75]), self._context.now_us()])
        return bool((gaps_us > HISTORY_SPREAD_US + buffer.grace_us).all())

    @property
    def _must_decide(self) -> bool:
        """Twice the limit, since a window that was closed for reaching it still counts."""
        most = 2 * self._settings.max_waiting
        return self.awaits_refit or self._pipeline.waiting["windows"] >= most

    def _has_labels(self, trigger: Trigger) -> bool:
        return self._inputs.has_labels_for(trigger.through, pause_others=not self.is_live)

    def _reads_values_well(self) -> bool:
        """Rules need not wait for a field that no record has had so far, such as a device."""
        if not (check := self._pipeline.mapping_check):
            return True
        lenient = replace(check, profile=replace(check.profile, unseen=None))
        return lenient.leaves_no_doubt(self._settings)

    def _can_check_the_mapping(self) -> bool:
        """The loop makes the check before the first step that scores."""
        if not (check := self._pipeline.mapping_check) or check.has_enough:
            return True
        now_us = self._context.now_us()
        has_gathered = abs(now_us - (self._buffer.waiting_since_us or now_us)) >= GATHER_US
        return has_gathered and check.leaves_no_doubt(self._settings)
