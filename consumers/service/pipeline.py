"""Records in, one commit's worth of output out. No clock and no I/O, so that it can be replayed."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.issued import issued
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.rollout import DesiredModels, Find
from eddywatch.consumers.engine.warm_up import WarmUp
from eddywatch.consumers.kafka.interface import Offsets
from eddywatch.consumers.kafka.outcomes import RecordOutcomes
from eddywatch.consumers.service.commit import Commit
from eddywatch.consumers.service.journal import JournalEntry, Origin
from eddywatch.consumers.service.mapping_check import MappingCheck
from eddywatch.consumers.service.processor import BatchSummary, PartitionProcessor
from eddywatch.models.model import Model
from eddywatch.stream.labels import DIRECT
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.windowing.buffer import Trigger


class Pipeline:
    """The window buffer and the engine: all the state that a checkpoint saves.

    `begin` or `restore` it first.
    """

    origin: Origin
    entry: JournalEntry
    """The last commit's. Whenever `outcomes` is empty, the state is the one that it describes."""

    def __init__(self, processor: PartitionProcessor, window_us: int, engine: Engine) -> None:
        self._processor, self.engine = processor, engine
        self.buffer = processor.new_buffer(window_us)
        self.outcomes = RecordOutcomes()
        self.mapping_check: MappingCheck | None = None

    @property
    def model_id(self) -> str | None:
        return self.engine.model.id if self.engine.model else None

    @property
    def waiting(self) -> dict[str, int]:
        """The transactions that have been read and not scored, by where they wait."""
        held = sum(len(each.transactions) for each in self.engine.warm_up.unscored)
        return {"windows": self.buffer.waiting, "warm_up": held}

    def is_in_force(self, allowed: AllowList) -> bool:
        return [*allowed.allow] == [*self.engine.allow_list.allow]

    def has_asked_for(self, desired: DesiredModels) -> bool:
        return desired.ids == self.entry.desired == self.engine.rollout.desired.ids

    def add(self, summary: BatchSummary, now_us: int) -> int:
        """Takes a batch that has been processed, and gives how many of its records were late."""
        self.outcomes.add(summary.outcomes)
        if self.mapping_check:
            self.mapping_check.profile += summary.profile
        if summary.labels:
            self.engine.labels.add(summary.labels, summary.partition)
        return self.buffer.observe(summary.partition, summary.times, now_us) if summary.times else 0

    def step(
        self,
        offsets: Offsets,
        topic_ids: dict[str, str],
        allowed: AllowList,
        desired: DesiredModels,
        trigger: Trigger | None,
    ) -> Commit:
        """Scores the windows that the trigger closes, and gives all that is to be committed."""
        new_list, model_before = None if self.is_in_force(allowed) else allowed, self.model_id
        self.engine.allow(allowed)
        results = [] if self.has_asked_for(desired) else self.engine.set_models(desired)
        for window in self._close(trigger, whole=not self.engine.model):
            results += self.engine.push(window)
        outcomes, self.outcomes = self.outcomes, RecordOutcomes()
        self.entry = JournalEntry(
            number=self.entry.number + 1,
            offsets=offsets,
            topic_ids=topic_ids,
            read=outcomes.read,
            rejected=len(outcomes.rejected),
            waiting=sum(self.waiting.values()),
            from_future=outcomes.from_future,
            allowed=new_list,
            trigger=trigger,
            desired=desired.ids,
            model=self.model_id,
            alerts=issued([alert for result in results for alert in result.alerts]),
        )
        return Commit(self.entry, outcomes, results, model_before)

    def repeat(
        self, entry: JournalEntry, desired: DesiredModels | None, id_keys: NDArray[np.int64]
    ) -> None:
        """Takes a committed step again, without output, once its records have been added.

        `desired` is given where it changes. Another model may stand in for one that is lost.
        `id_keys` stand for the `alerted_ids` of all the entries in format 1.
        """
        engine = self.engine
        engine.allow(entry.allowed or engine.allow_list)
        windows = self._close(entry.trigger, whole=not engine.model or entry.format == 1)
        alerted = {each.payment_key for each in entry.alerts}
        if entry.format == 1:
            read = Transactions.concat(
                [w.transactions for w in (*engine.warm_up.unscored, *windows)]
            )
            alerted = set(read.payment_keys[np.isin(read["id_key"], id_keys)].tolist())
        if desired:
            engine.set_models(desired, alerted)
        for window in windows:
            engine.push(window, alerted)
        if entry.model and not self.model_id:  # held, these would alert again
            engine.finish(alerted)
        self.entry, self.outcomes = entry, RecordOutcomes()
        self.mapping_check = None if entry.trigger else self.mapping_check

    def begin(
        self, entry: JournalEntry, origin: Origin, history: Iterable[Window], desired: DesiredModels
    ) -> None:
        """Starts with an empty graph, primed with this history."""
        self.entry, self.origin, self.mapping_check = entry, origin, MappingCheck(entry)
        self.engine.set_models(desired)
        for window in history:
            self.engine.prime(window)
            self.buffer.closed = window.index

    def inherit(self, state: State) -> None:
        """Takes over the records that were waiting in another pipeline, whatever its settings."""
        read = {name: each for name, each in state["engine"]["labels"].items() if name != DIRECT}
        self.engine.labels.restore(self.engine.labels.state() | read)
        unscored = WarmUp.restored(state["engine"]["warm_up"]).unscored
        self._processor.inherit(state["buffer"], [each.transactions for each in unscored])

    def state(self) -> State:
        return {
            "origin": self.origin.model_dump(),
            "mapping_check": self.mapping_check and self.mapping_check.state(),
            "buffer": self.buffer.state(),
            "engine": self.engine.state(),
        }

    def restore(self, entry: JournalEntry, state: State, model: Model | None, find: Find) -> None:
        self.entry, self.origin = entry, Origin(**state["origin"])
        self.mapping_check = (saved := state["mapping_check"]) and MappingCheck.restored(saved)
        self._processor.restore(state["buffer"])
        self.engine.restore(state["engine"], model, find)

    def _close(self, trigger: Trigger | None, *, whole: bool) -> list[Window]:
        return self._processor.close_windows(trigger, whole=whole) if trigger else []
