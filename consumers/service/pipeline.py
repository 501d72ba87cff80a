"""Records in, one commit's worth of output out. No clock and no I/O, so that it can be replayed."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.issued import issued
from eddywatch.consumers.alerts.policy import Alerted
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.engine import waiting_in
from eddywatch.consumers.engine.result import Arrivals, Result
from eddywatch.consumers.engine.rollout import DesiredModels, Find
from eddywatch.consumers.engine.warm_up import WarmUp
from eddywatch.consumers.kafka.interface import Offsets, topic_of
from eddywatch.consumers.kafka.outcomes import RecordOutcomes
from eddywatch.consumers.metrics.files import FileCounts
from eddywatch.consumers.service.commit import Commit
from eddywatch.consumers.service.configuration import Configuration
from eddywatch.consumers.service.erasures import ErasureQueue
from eddywatch.consumers.service.journal import CannotResume, JournalEntry, Origin, Step
from eddywatch.consumers.service.mapping_check import MappingCheck
from eddywatch.consumers.service.processor import BatchSummary
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import Model
from eddywatch.models.rules.rule_set import BadRules
from eddywatch.stream.erasure import ErasureFilter, ErasureRequest, requests_in
from eddywatch.stream.labels import DIRECT
from eddywatch.stream.state import State
from eddywatch.stream.store.order import in_arrival_order
from eddywatch.stream.transactions import Transactions, Window, keys_of
from eddywatch.stream.windowing.buffer import WindowBuffer, held_in


@dataclass
class Uncommitted:
    """All that has been read and done since the last commit."""

    outcomes: RecordOutcomes = field(default_factory=RecordOutcomes)
    steps: list[Step] = field(default_factory=list)
    offsets: Offsets = field(default_factory=dict)
    """Those that the steps have moved."""

    files: Configuration | None = None
    desired: DesiredModels | None = None
    """These two are what a `configure` step puts in force."""

    edits: dict[str, Any] = field(default_factory=dict)
    """The journal's record of those files that changed."""

    erased: dict[str, bool] = field(default_factory=dict)
    """As in the journal."""

    erased_records: int = 0
    counts: FileCounts = field(default_factory=FileCounts)
    results: list[Result] = field(default_factory=list)
    alerts: list[dict[str, Any]] = field(default_factory=list)
    scores: list[Arrivals] = field(default_factory=list)


class Pipeline:
    """The window buffer and the engine: all the state that a checkpoint saves.

    `begin` or `restore` it first. Then `add` records and `take` steps in any order, and `seal` them
    into a commit. A replay can `repeat` that from its journal entry.
    """

    origin: Origin
    entry: JournalEntry
    """The last commit's. Whenever nothing is uncommitted, it describes the state."""

    def __init__(self, settings: Settings, window_us: int, engine: Engine) -> None:
        self.engine, self._keeps_scores = engine, bool(settings.scores_topic)
        self._labels_topic = settings.labels_topic
        self.buffer = WindowBuffer(
            window_us, settings.grace, settings.idle_timeout, settings.max_waiting
        )
        self._settings, self.uncommitted = settings, Uncommitted()
        self.erasures = ErasureQueue()
        self._screened_records = 0  # of the `unscored`, during a cold start
        self.mapping_check: MappingCheck | None = None
        self._committed_model: str | None = None
        # A reset, or a replay that has lost its model, scores some records on arrival again.
        self._published = np.zeros(0, np.int64)  # their keys: those scores have gone out
        self._unrepeated: Alerted = {}  # and the alerts that such a replay has yet to repeat
        self._closing: deque[Window] = deque()  # and the windows that it has yet to decide

    @property
    def model_id(self) -> str | None:
        return self.engine.model.id if self.engine.model else None

    @property
    def waiting(self) -> dict[str, int]:
        """The transactions whose window has not been decided, by where they wait."""
        in_windows = self.buffer.waiting + self.engine.undecided_transactions
        return {"windows": in_windows, "warm_up": sum(map(len, self._in_warm_up))}

    @property
    def unscored(self) -> int:
        """How many of those have not been scored on arrival either."""
        return len(self.buffer.held) + sum(map(len, self._in_warm_up))

    @property
    def unscreened(self) -> int:
        """How many of those a cold start holds, and has yet to put to its rules."""
        is_screening = self.engine.rules and not self.engine.model
        return self.unscored - self._screened_records if is_screening else 0

    @property
    def files(self) -> Configuration:
        return Configuration.in_force(self.engine)

    def is_in_force(self, files: Configuration) -> bool:
        return not files.changes_from(self.files)

    def has_asked_for(self, desired: DesiredModels) -> bool:
        return desired.ids == self.entry.desired == self.engine.rollout.desired.ids

    def add(self, summary: BatchSummary, now_us: int) -> int:
        """Takes a batch that has been processed, and gives how many of its records were late."""
        self.uncommitted.outcomes.add(summary.outcomes)
        if self.mapping_check:
            self.mapping_check.profile += summary.profile
        if summary.labels:
            self.erasures.pending += requests_in(labels := summary.labels)
            self.engine.labels.add(labels.take(~labels.is_erasure), summary.partition)
        if not (summary.transactions and summary.times):
            return 0
        self.buffer.hold(summary.transactions)
        return self.buffer.observe(summary.partition, summary.times, now_us)

    def configure(
        self, offsets: Offsets, files: Configuration | None, desired: DesiredModels | None
    ) -> None:
        """Takes the step that changes these. A journal entry has room for one such step."""
        self.uncommitted.files, self.uncommitted.desired = files, desired
        self.uncommitted.edits = files.changes_from(self.files) if files else {}
        self.take(Step("configure", offsets))

    def take(self, step: Step, alerted: Alerted | None = None) -> None:
        """Takes a step, once the records before its offsets have been added."""
        engine, uncommitted = self.engine, self.uncommitted
        before = self.entry.offsets | uncommitted.offsets
        moved = {name: at for name, at in step.offsets.items() if before.get(name) != at}
        uncommitted.steps.append(replace(step, offsets=moved))
        uncommitted.offsets |= moved
        self._expect_labels(before | moved)
        self._close_windows(alerted)
        if step.action == "configure":
            if uncommitted.files:
                uncommitted.files.put_in_force(engine)
                self._screened_records = 0
            if uncommitted.desired:
                self._note(engine.set_models(uncommitted.desired, alerted))
        elif step.action == "release":
            self._release(step.until_us, alerted)
        elif step.action == "screen":
            self._note([], engine.screen(self.buffer.held.all(), alerted))
            self._screened_records = self.unscored
        elif step.action == "erase":
            assert step.until_us is not None
            self._erase(self.erasures.pop(step.until_us))
        elif step.action == "train":
            ahead = Window(self.buffer.open[0], self.buffer.release(step.until_us))
            self._note(engine.finish(alerted, ahead))
            self._score(ahead.transactions, alerted)
        elif step.trigger:
            self._closing += self.buffer.close(step.trigger)
            if step.action == "advance":
                self._advance(alerted)
            while step.action == "push" and self._closing:
                self._note(engine.push(self._closing.popleft(), alerted))
            self._close_windows(alerted)
        elif self._closing:
            self._note(engine.push(self._closing.popleft(), alerted))
        else:
            self._note([engine.decide(alerted)])

    def end_replay(self) -> None:
        """If the replay has no model even now, undecided windows join the cold start's."""
        self._close_windows(self._unrepeated)
        self._hold_closing()
        self.uncommitted = Uncommitted()

    def seal(self, offsets: Offsets, topic_ids: dict[str, str]) -> Commit:
        """Gives all that is to be committed, as the next journal entry."""
        done, self.uncommitted = self.uncommitted, Uncommitted()
        model_before, self._committed_model = self._committed_model, self.model_id
        self.entry = JournalEntry(
            number=self.entry.number + 1,
            offsets=offsets,
            topic_ids=topic_ids,
            read=done.outcomes.read,
            rejected=len(done.outcomes.rejected),
            waiting=sum(self.waiting.values()),
            from_future=done.outcomes.from_future,
            steps=done.steps,
            desired=done.desired.ids if done.desired else self.entry.desired,
            model=self.model_id,
            alerts=issued(done.alerts),
            erased=done.erased or None,
            **done.edits,
        )
        return Commit(
            self.entry,
            done.outcomes,
            done.results,
            done.alerts,
            done.scores,
            model_before,
            done.counts,
            done.erased_records,
        )

    def repeat(
        self,
        entry: JournalEntry,
        read_through: Callable[[Offsets], None],
        desired: DesiredModels | None,
        id_keys: NDArray[np.int64],
    ) -> int:
        """Takes a commit's steps again, without output, and gives how many records it rejected.

        Args:
            entry: The commit's.
            read_through: Adds the records before some offsets.
            desired: Given where it changes. Another model may stand in for one that is lost.
            id_keys: Stand for the `alerted_ids` of all the entries in format 1.
        """
        files = self.files.after(entry, self._settings) if entry.edits_files else None
        self.uncommitted = done = Uncommitted(files=files, desired=desired)
        stages = {each.payment_key: each.stage for each in entry.alerts}
        alerted: Alerted = {**self._unrepeated, **stages}
        for step in entry.steps:
            read_through(step.offsets)
            if entry.format == 1 and (step.trigger or desired):
                alerted = self._alerted_by_id(id_keys)
            if entry.format == 1 and step.trigger and not (entry.model or self.model_id):
                self._closing += self.buffer.close(step.trigger)
                self._hold_closing()  # its warm-up was longer, and to end it here would lose alerts
            else:
                self.take(step, alerted)
            if step.scores:
                self.mapping_check = None
        read_through(entry.offsets)
        if entry.model and not self.model_id:  # held, these would alert again
            self._note(self.engine.finish(alerted))
        self._unrepeated = alerted if len(self._published) else {}
        self.entry, self.uncommitted, self._committed_model = entry, Uncommitted(), self.model_id
        return len(done.outcomes.rejected)

    def begin(
        self, entry: JournalEntry, origin: Origin, history: Iterable[Window], desired: DesiredModels
    ) -> None:
        """Starts with an empty graph, primed with this history under the entry's files."""
        self.files.after(entry, self._settings).put_in_force(self.engine)
        self.entry, self.origin, self.mapping_check = entry, origin, MappingCheck(entry)
        self.engine.set_models(desired)
        self._expect_labels(entry.offsets)
        for window in history:
            self.engine.prime(window)
            self.buffer.closed = window.index
        self._committed_model = self.model_id

    def inherit(self, state: State) -> None:
        """Takes over the records that were waiting in another pipeline, whatever its settings."""
        read = {name: each for name, each in state["engine"]["labels"].items() if name != DIRECT}
        self.engine.labels.restore(self.engine.labels.state() | read)
        self.erasures.restore(state["erasures"])
        unscored = (w.transactions for w in WarmUp.restored(state["engine"]["warm_up"]).unscored)
        scored = waiting_in(state["engine"])
        self._published = np.union1d(state["published"], scored.payment_keys)
        for transactions in *unscored, scored, held_in(state["buffer"]):
            self.buffer.hold(transactions)

    def begin_state(self) -> Callable[[], State]:
        """Starts to copy the state. What it gives waits for the copy, on any thread."""
        engine = self.engine.begin_state()
        own = {
            "origin": self.origin.model_dump(),
            "mapping_check": self.mapping_check and self.mapping_check.state(),
            "published": self._published,
            "buffer": self.buffer.state(),
            "erasures": self.erasures.state(),
        }
        return lambda: own | {"engine": engine.result()}

    def restore(self, entry: JournalEntry, state: State, model: Model | None, find: Find) -> None:
        self.entry, self.origin = entry, Origin(**state["origin"])
        self.mapping_check = (saved := state["mapping_check"]) and MappingCheck.restored(saved)
        self._published = state["published"]
        self.buffer.restore(state["buffer"])
        self.erasures.restore(state["erasures"])
        try:
            self.engine.restore(state["engine"], model, find)
        except BadRules as error:
            cause = "this release refuses the rules that the checkpoint has in force"
            raise CannotResume(f"{cause} ({str(error).rstrip('.')})") from None
        self._committed_model = self.model_id

    @property
    def _in_warm_up(self) -> list[Transactions]:
        return [window.transactions for window in self.engine.warm_up.unscored]

    def _expect_labels(self, partitions: Iterable[str]) -> None:
        """Payments are indexed by their ids only where a label could come that needs it."""
        has_topic = self._labels_topic in map(topic_of, partitions)
        models = self.engine.rollout.running
        self.engine.labels.by_id = has_topic or any(each.supervised for each in models)

    def _release(self, until_us: int | None, alerted: Alerted | None) -> None:
        if self.engine.model:
            self._score(self.buffer.release(until_us), alerted)
        else:  # in a replay that has lost it
            self._published = np.union1d(self._published, self.buffer.held.all().payment_keys)

    def _advance(self, alerted: Alerted | None) -> None:
        """In a replay that has lost its model, the last window waits for the step that decides."""
        while len(self._closing) > 1 and not self.engine.model:
            self._note(self.engine.push(self._closing.popleft(), alerted))
        while self._closing and self.engine.model:
            self._note(*self.engine.advance(self._closing.popleft(), alerted))
        for window in self._closing:
            self._published = np.union1d(self._published, window.transactions.payment_keys)

    def _erase(self, requests: list[ErasureRequest]) -> None:
        erased, accounts = ErasureFilter.of(requests), [each.account for each in requests]
        held, done = self.buffer.held.all(), self.uncommitted
        is_held = np.isin(keys_of(accounts), [held["src_key"], held["dst_key"]])
        erasure = self.engine.erase(accounts, [each.asked_us for each in requests])
        known = {*erasure.known, *compress(accounts, is_held)}
        done.erased |= {each.position: each.account in known for each in requests}
        done.erased_records += sum(erasure.waiting.values())
        done.erased_records += self.buffer.erase(erased, erasure.waiting)
        self._closing = deque(map(erased.remove_from_window, self._closing))
        self._screened_records = 0
        if self.mapping_check:
            self.mapping_check.profile = self.mapping_check.profile.without(accounts)

    def _hold_closing(self) -> None:
        while self._closing:
            self.engine.warm_up.hold(self._closing.popleft())

    def _close_windows(self, alerted: Alerted | None) -> None:
        """Only in a replay that had lost its model do they wait, or still have records."""
        while self._closing and self.engine.model:
            if len((window := self._closing.popleft()).transactions):
                self._score(window.transactions, alerted)
            self.engine.close(window.index, window.last_swept)

    def _score(self, transactions: Transactions, alerted: Alerted | None) -> None:
        ordered = in_arrival_order(self.engine.rates.convert(transactions))
        self._note([], self.engine.score(ordered, alerted))

    def _note(self, results: list[Result], *after: Arrivals) -> None:
        """Keeps the output of some windows, and then of some arrivals, for the commit."""
        self.uncommitted.results += results
        self.uncommitted.alerts += [alert for each in results for alert in each.alerts]
        self.uncommitted.alerts += [alert for each in after for alert in each.alerts]
        self._note_scores([*(result.arrivals for result in results if result.arrivals), *after])

    def _note_scores(self, scores: list[Arrivals]) -> None:
        for each in scores:
            self.uncommitted.counts.add(each, self.engine.rules, self.engine.rates)
        if len(self._published):
            scores = list(map(self._unpublished, scores))
            if not (self.unscored or self._closing):
                self._published = np.zeros(0, np.int64)
        if self._keeps_scores:
            self.uncommitted.scores += [each for each in scores if len(each.transactions)]

    def _unpublished(self, arrivals: Arrivals) -> Arrivals:
        is_new = ~np.isin(arrivals.transactions.payment_keys, self._published)
        transactions = arrivals.transactions.take(is_new)
        return replace(arrivals, transactions=transactions, score=arrivals.score[is_new])

    def _alerted_by_id(self, id_keys: NDArray[np.int64]) -> Alerted:
        read = Transactions.concat([*self._in_warm_up, self.buffer.held.all()])
        keys = read.payment_keys[np.isin(read["id_key"], id_keys)]
        return dict.fromkeys(keys.tolist(), "window")
