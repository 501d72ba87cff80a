"""Records in, one commit's worth of output out. No clock and no I/O, so that it can be replayed."""

from collections.abc import Collection, Iterable

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine import Engine, Result
from eddywatch.consumers.kafka.held_labels import HeldLabels
from eddywatch.consumers.kafka.intake import Intake, account
from eddywatch.consumers.kafka.journal import Entry, Origin
from eddywatch.consumers.kafka.log import Offsets, topic_of
from eddywatch.consumers.kafka.reader import Batch
from eddywatch.consumers.kafka.step import Step
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import Model
from eddywatch.stream.reading import Decoder
from eddywatch.stream.reading.label_messages import LabelDecoder
from eddywatch.stream.state import State
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.windowing import Cut, Windower, waiting_in


class Pipeline:
    """Decoders, windower and engine. Use `begin` or `restore` first."""

    origin: Origin
    entry: Entry
    """The last step's. Whenever `intake` is empty, the state is the one that it describes."""

    def __init__(self, settings: Settings, window_us: int, engine: Engine) -> None:
        self.engine = engine
        self.windower = Windower(
            window_us, settings.grace, settings.idle_timeout, settings.max_waiting
        )
        self.labels = HeldLabels()
        self._allowed = AllowList()
        self.intake = Intake()
        self._settings = settings
        self._decoder, self._label_decoder = Decoder(settings), LabelDecoder(settings)
        self._warm_up: list[Transactions] = []  # pushed, and not yet scored

    @property
    def model_id(self) -> str | None:
        return self.engine.model.id if self.engine.model else None

    @property
    def waiting(self) -> dict[str, int]:
        return {"windows": self.windower.waiting, "warm_up": sum(map(len, self._warm_up))}

    def is_in_force(self, allowed: AllowList) -> bool:
        return [*allowed.allow] == [*self._allowed.allow]

    def begin(self, entry: Entry, origin: Origin, history: Iterable[Window]) -> None:
        self.entry, self.origin = entry, origin
        for window in history:
            self.engine.prime(window)
            self.windower.closed = window.index

    def inherit(self, state: State) -> None:
        """Takes over what was waiting in another pipeline, whatever its settings were."""
        self.labels.restore(state["labels"])
        for held in map(Transactions.from_bytes, state["warm_up"]):
            self.windower.adopt(held)
        self.windower.adopt(waiting_in(state["windower"]))

    def take(self, batch: Batch, now_us: int, from_future: Collection[int] | None = None) -> None:
        """A replay gives `from_future` from the journal."""
        limit_us = now_us + self._settings.max_clock_skew
        if topic_of(batch.partition) == self._settings.labels_topic:
            labels = self._label_decoder.decode(*batch.messages)
            usable = account(self.intake, batch, labels, limit_us, from_future)
            self.labels.add(batch.partition, labels.findings.take(usable))
        else:
            decoded = batch.decoded or self._decoder.decode(*batch.messages)
            usable = account(self.intake, batch, decoded, limit_us, from_future)
            transactions = decoded.transactions.take(usable)
            self.intake.late += self.windower.add(batch.partition, transactions, now_us)

    def step(
        self, offsets: Offsets, topic_ids: dict[str, str], allowed: AllowList, cut: Cut | None
    ) -> Step:
        """Scores what the cut closes, and hands over all that is to be committed."""
        new_list = None if self.is_in_force(allowed) else allowed
        self._allow(allowed)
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
            model=self.model_id,
            alerted=[
                [alert["transaction"]["id"] for result in results for alert in result.alerts]
                for results in pushes
            ],
        )
        return Step(self.entry, intake, [result for results in pushes for result in results])

    def repeat(self, entry: Entry) -> None:
        """Takes a committed step again, without output, once its records have been taken."""
        self._allow(entry.allowed or self._allowed)
        for window, alerted in zip(self._close(entry.cut), entry.alerted, strict=True):
            self._push(window, set(alerted))
        self.entry, self.intake = entry, Intake()

    def state(self) -> State:
        return {
            "origin": self.origin.model_dump(),
            "allowed": self._allowed.model_dump(mode="json"),
            "labels": self.labels.state(),
            "warm_up": [held.to_bytes() for held in self._warm_up],
            "windower": self.windower.state(),
            "engine": self.engine.state(),
        }

    def restore(self, entry: Entry, state: State, model: Model | None) -> None:
        self.entry, self.origin = entry, Origin(**state["origin"])
        self._allowed = AllowList(**state["allowed"])
        self.labels.restore(state["labels"])
        self._warm_up = [Transactions.from_bytes(data) for data in state["warm_up"]]
        self.windower.restore(state["windower"])
        self.engine.restore(state["engine"], model)

    def _allow(self, allowed: AllowList) -> None:
        self._allowed = allowed
        self.engine.allow(allowed)

    def _close(self, cut: Cut | None) -> list[Window]:
        return self.windower.cut(cut) if cut else []

    def _push(self, window: Window, alerted: Collection[str] | None) -> list[Result]:
        if due := self.labels.release(window.index * self.windower.window_us):
            self.engine.learn(due.labels(), due.verdicts())
        results = self.engine.push(window, alerted)
        self._warm_up = [] if results else [*self._warm_up, window.transactions]
        return results
