"""Records in, one commit's worth of output out. No clock and no I/O, so that it can be replayed."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.alerts.issued import issued
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.rollout import DesiredModels, Find
from eddywatch.consumers.kafka.interface import Offsets
from eddywatch.consumers.kafka.outcomes import RecordOutcomes
from eddywatch.consumers.service.commit import Commit
from eddywatch.consumers.service.held_labels import HeldLabels
from eddywatch.consumers.service.journal import JournalEntry, Origin
from eddywatch.consumers.service.mapping_check import MappingCheck
from eddywatch.consumers.service.processor import BatchSummary, PartitionProcessor
from eddywatch.models.model import Model
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.windowing.buffer import Trigger, WindowBuffer


class Pipeline:
    """The leader's windower and engine, over all workers' shares. `begin` or `restore` it first."""

    origin: Origin
    entry: JournalEntry
    """The last step's. Whenever `intake` is empty, the state is the one that it describes."""

    def __init__(self, share: PartitionProcessor, window_us: int, engine: Engine) -> None:
        self.engine, self._share, self._each = engine, share, share.group.each
        settings = share.settings
        self.buffer = WindowBuffer(
            window_us, settings.grace, settings.idle_timeout, settings.max_waiting
        )
        self.labels = HeldLabels()
        self._allowed = AllowList()
        self.outcomes = RecordOutcomes()
        self.mapping_check: MappingCheck | None = None
        self._warm_up: list[Transactions] = []  # pushed, and not yet scored
        self._each(share.begin, window_us, share.common_settings)

    @property
    def model_id(self) -> str | None:
        return self.engine.model.id if self.engine.model else None

    @property
    def waiting(self) -> dict[str, int]:
        return {"windows": self.buffer.waiting, "warm_up": sum(map(len, self._warm_up))}

    def is_in_force(self, allowed: AllowList) -> bool:
        return [*allowed.allow] == [*self._allowed.allow]

    def has_asked_for(self, wanted: DesiredModels) -> bool:
        return wanted.ids == self.entry.wanted == self.engine.rollout.wanted.ids

    def begin(
        self, entry: JournalEntry, origin: Origin, history: Iterable[Window], wanted: DesiredModels
    ) -> None:
        self.entry, self.origin, self.mapping_check = entry, origin, MappingCheck(entry)
        self.engine.want(wanted)
        for window in history:
            self.engine.prime(window)
            self.buffer.closed = window.index

    def inherit(self, state: State) -> None:
        """Takes over what was waiting in another pipeline, whatever its settings were."""
        self.labels.restore(state["labels"])
        for held in map(Transactions.from_bytes, state["warm_up"]):
            self.buffer.adopt(self._share.adopt(held, self.buffer.closed))
        for ts_us in self._each(self._share.inherit, self.buffer.closed):
            self.buffer.adopt(ts_us)

    def take(self, summary: BatchSummary, now_us: int) -> int:
        """A batch that a worker has read since the last cut. Gives how many of it were late."""
        self.outcomes.add(summary.outcomes)
        if self.mapping_check:
            self.mapping_check.survey += summary.survey
        if summary.findings is not None:
            self.labels.add(summary.partition, summary.findings)
        if summary.arrivals is None:
            return 0
        return self.buffer.add(summary.partition, summary.arrivals, now_us)

    def step(
        self,
        offsets: Offsets,
        topic_ids: dict[str, str],
        allowed: AllowList,
        wanted: DesiredModels,
        cut: Trigger | None,
    ) -> Commit:
        """Scores what the cut closes, and hands over all that is to be committed."""
        new_list = None if self.is_in_force(allowed) else allowed
        self._allow(allowed)
        model_before = self.model_id
        results = [] if self.has_asked_for(wanted) else self._want(wanted, None)
        for window in self._close(cut, whole=not self.engine.model):
            results += self._push(window, None)
        outcomes, self.outcomes = self.outcomes, RecordOutcomes()
        self.entry = JournalEntry(
            number=self.entry.number + 1,
            offsets=offsets,
            topic_ids=topic_ids,
            read=outcomes.read,
            rejected=len(outcomes.refusals),
            waiting=sum(self.waiting.values()),
            from_future=outcomes.from_future,
            allowed=new_list,
            cut=cut,
            wanted=wanted.ids,
            model=self.model_id,
            alerts=issued([alert for result in results for alert in result.alerts]),
        )
        return Commit(self.entry, outcomes, results, model_before)

    def repeat(
        self, entry: JournalEntry, wanted: DesiredModels | None, id_keys: NDArray[np.int64]
    ) -> None:
        """Takes a committed step again, without output, once its records have been taken.

        `wanted` is given where it changes. Another model may stand in for one that is lost.
        `id_keys` stand for the `alerted_ids` of all the entries in format 1.
        """
        self._allow(entry.allowed or self._allowed)
        windows = self._close(entry.cut, whole=not self.engine.model or entry.format == 1)
        alerted = {each.payment_key for each in entry.alerts}
        if entry.format == 1:
            read = Transactions.concat([*self._warm_up, *(each.transactions for each in windows)])
            alerted = set(read.payment_keys[np.isin(read["id_key"], id_keys)].tolist())
        if wanted:
            self._want(wanted, alerted)
        for window in windows:
            self._push(window, alerted)
        if entry.model and not self.model_id:  # held, these would alert again
            self.engine.finish(alerted)
            self._warm_up = []
        self.entry, self.outcomes = entry, RecordOutcomes()
        self.mapping_check = None if entry.cut else self.mapping_check

    def state(self) -> State:
        return {
            "origin": self.origin.model_dump(),
            "allowed": self._allowed.model_dump(mode="json"),
            "labels": self.labels.state(),
            "probation": self.mapping_check and self.mapping_check.state(),
            "warm_up": [held.to_bytes() for held in self._warm_up],
            "windower": self.buffer.state(),
            "share": self._share.state(),
            "engine": self.engine.state(),
        }

    def restore(self, entry: JournalEntry, state: State, model: Model | None, find: Find) -> None:
        self.entry, self.origin = entry, Origin(**state["origin"])
        self._allowed = AllowList(**state["allowed"])
        self.mapping_check = (
            MappingCheck.restored(saved) if (saved := state.get("probation")) else None
        )
        self.labels.restore(state["labels"])
        self._warm_up = [Transactions.from_bytes(data) for data in state["warm_up"]]
        self.buffer.restore(state["windower"])
        self._each(self._share.resume)
        self.engine.restore(state["engine"], model, find)

    def _allow(self, allowed: AllowList) -> None:
        self._allowed = allowed
        self.engine.allow(allowed)

    def _want(self, wanted: DesiredModels, alerted: Collection[int] | None) -> list[Result]:
        results = self.engine.want(wanted, alerted)
        self._warm_up = [] if self.model_id else self._warm_up
        return results

    def _close(self, cut: Trigger | None, *, whole: bool) -> list[Window]:
        """The leader's part of each window, or the `whole` of it, as a cold start trains on."""
        if not cut:
            return []
        closings = self.buffer.cut(cut)
        shares = filter(None, self._each(self._share.close, closings, to_leader=whole))
        return [
            replace(parts[0], transactions=Transactions.concat([p.transactions for p in parts]))
            for parts in zip(*shares, strict=True)
        ]

    def _push(self, window: Window, alerted: Collection[int] | None) -> list[Result]:
        if due := self.labels.release(window.index * self.buffer.window_us):
            self.engine.learn(due.labels(), due.verdicts())
        results = self.engine.push(window, alerted)
        self._warm_up = [] if results else [*self._warm_up, window.transactions]
        return results
