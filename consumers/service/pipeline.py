"""Records in, one commit's worth of output out. No clock and no I/O, so that it can be replayed."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import chain

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.roster import Find, Wanted
from eddywatch.consumers.kafka.intake import Intake
from eddywatch.consumers.kafka.log import Offsets
from eddywatch.consumers.service.held_labels import HeldLabels
from eddywatch.consumers.service.journal import Entry, Origin
from eddywatch.consumers.service.share import Receipt, Share, Terms
from eddywatch.consumers.service.step import Step
from eddywatch.models.model import Model
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.windowing import Cut, Windower


class Pipeline:
    """The leader's windower and engine, over all workers' shares. `begin` or `restore` it first."""

    origin: Origin
    entry: Entry
    """The last step's. Whenever `intake` is empty, the state is the one that it describes."""

    def __init__(self, share: Share, window_us: int, engine: Engine) -> None:
        self.engine, self._share, self._each = engine, share, share.group.each
        settings = share.settings
        self.windower = Windower(
            window_us, settings.grace, settings.idle_timeout, settings.max_waiting
        )
        self.labels = HeldLabels()
        self._allowed = AllowList()
        self.intake = Intake()
        self._warm_up: list[Transactions] = []  # pushed, and not yet scored
        self._each(share.begin, window_us, share.common_settings)

    @property
    def model_id(self) -> str | None:
        return self.engine.model.id if self.engine.model else None

    @property
    def waiting(self) -> dict[str, int]:
        return {"windows": self.windower.waiting, "warm_up": sum(map(len, self._warm_up))}

    def is_in_force(self, allowed: AllowList) -> bool:
        return [*allowed.allow] == [*self._allowed.allow]

    def has_asked_for(self, wanted: Wanted) -> bool:
        return wanted.ids == self.entry.wanted == self.engine.roster.wanted.ids

    def begin(
        self, entry: Entry, origin: Origin, history: Iterable[Window], wanted: Wanted
    ) -> None:
        self.entry, self.origin = entry, origin
        self.engine.want(wanted)
        for window in history:
            self.engine.prime(window)
            self.windower.closed = window.index

    def inherit(self, state: State) -> None:
        """Takes over what was waiting in another pipeline, whatever its settings were."""
        self.labels.restore(state["labels"])
        for held in map(Transactions.from_bytes, state["warm_up"]):
            self.windower.adopt(self._share.adopt(held, self.windower.closed))
        for placed in self._each(self._share.inherit, self.windower.closed):
            self.windower.adopt(placed)

    @property
    def terms(self) -> Terms:
        return Terms(self.windower.closed, self.windower.grace_us)

    def take(self, receipt: Receipt, now_us: int) -> None:
        """A batch that a worker has read under the present `terms`."""
        self.intake.add(receipt.intake)
        if receipt.findings is not None:
            self.labels.add(receipt.partition, receipt.findings)
        self.windower.add(receipt.partition, receipt.clock, receipt.placed, now_us)

    def step(
        self,
        offsets: Offsets,
        topic_ids: dict[str, str],
        allowed: AllowList,
        wanted: Wanted,
        cut: Cut | None,
    ) -> Step:
        """Scores what the cut closes, and hands over all that is to be committed."""
        new_list = None if self.is_in_force(allowed) else allowed
        self._allow(allowed)
        model_before = self.model_id
        held = [] if self.has_asked_for(wanted) else self._want(wanted, None)
        pushes = [self._push(window, None) for window in self._close(cut)]
        intake, self.intake = self.intake, Intake()
        self.entry = Entry(
            number=self.entry.number + 1,
            offsets=offsets,
            topic_ids=topic_ids,
            read=intake.read,
            rejected=len(intake.refusals),
            waiting=sum(self.waiting.values()),
            from_future=intake.from_future,
            grace_us=self.windower.grace_us,
            allowed=new_list,
            cut=cut,
            wanted=wanted.ids,
            model=self.model_id,
            alerted_of_held=_alerted(held),
            alerted=list(map(_alerted, pushes)),
        )
        return Step(self.entry, intake, list(chain(held, *pushes)), model_before)

    def repeat(self, entry: Entry, wanted: Wanted | None) -> None:
        """Takes a committed step again, without output, once its records have been taken.

        `wanted` is given where it changes. Another model may stand in for one that is lost.
        """
        self._allow(entry.allowed or self._allowed)
        if wanted:
            self._want(wanted, set(entry.alerted_of_held))
        # If none stands in, a warm-up may end on any of these windows, and score all before it.
        all_alerted = {*chain(entry.alerted_of_held, *entry.alerted)}
        for window, alerted in zip(self._close(entry.cut), entry.alerted, strict=True):
            self._push(window, set(alerted) if self.model_id else all_alerted)
        if entry.model and not self.model_id:  # held, these would alert again
            self.engine.finish(all_alerted)
            self._warm_up = []
        self.entry, self.intake = entry, Intake()

    def state(self) -> State:
        return {
            "origin": self.origin.model_dump(),
            "allowed": self._allowed.model_dump(mode="json"),
            "labels": self.labels.state(),
            "warm_up": [held.to_bytes() for held in self._warm_up],
            "windower": self.windower.state(),
            "share": self._share.state(),
            "engine": self.engine.state(),
        }

    def restore(self, entry: Entry, state: State, model: Model | None, find: Find) -> None:
        self.entry, self.origin = entry, Origin(**state["origin"])
        self._allowed = AllowList(**state["allowed"])
        self.labels.restore(state["labels"])
        self._warm_up = [Transactions.from_bytes(data) for data in state["warm_up"]]
        self.windower.restore(state["windower"])
        self._each(self._share.resume, self.windower.clocks)
        self.engine.restore(state["engine"], model, find)

    def _allow(self, allowed: AllowList) -> None:
        self._allowed = allowed
        self.engine.allow(allowed)

    def _want(self, wanted: Wanted, alerted: Collection[str] | None) -> list[Result]:
        results = self.engine.want(wanted, alerted)
        self._warm_up = [] if self.model_id else self._warm_up
        return results

    def _close(self, cut: Cut | None) -> list[Window]:
        """The leader's part of each window. A cold start trains here, so it gets all parts."""
        if not cut:
            return []
        closings, whole = self.windower.cut(cut), not self.engine.model
        shares = filter(None, self._each(self._share.close, closings, to_leader=whole))
        return [
            replace(parts[0], transactions=Transactions.concat([p.transactions for p in parts]))
            for parts in zip(*shares, strict=True)
        ]

    def _push(self, window: Window, alerted: Collection[str] | None) -> list[Result]:
        if due := self.labels.release(window.index * self.windower.window_us):
            self.engine.learn(due.labels(), due.verdicts())
        results = self.engine.push(window, alerted)
        self._warm_up = [] if results else [*self._warm_up, window.transactions]
        return results


def _alerted(results: Iterable[Result]) -> list[str]:
    return [alert["transaction"]["id"] for result in results for alert in result.alerts]
