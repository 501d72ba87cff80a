"""Records in, one commit's worth of output out. No clock and no I/O, so that it can be replayed."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import orjson

from eddywatch.consumers.engine import Engine, Result
from eddywatch.consumers.kafka.journal import Entry, Origin
from eddywatch.consumers.kafka.log import Message, Offsets, Record
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import Model
from eddywatch.stream.reading import Decoder, Reject
from eddywatch.stream.state import State
from eddywatch.stream.times import format_instant
from eddywatch.stream.transactions import Window
from eddywatch.stream.windowing import Cut, Windower

FUTURE_TIME = "future_time"
MAX_QUOTED_BYTES = 8 * 1024
MAX_ALERT_BYTES = 900 * 1024  # under Kafka's default limit on a message


@dataclass
class Intake:
    """What has been read since the last commit."""

    read: int = 0
    skipped: int = 0
    late: int = 0
    rejects: list[dict[str, Any]] = field(default_factory=list)
    from_future: dict[str, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """Everything that one Kafka transaction commits."""

    entry: Entry
    intake: Intake = field(default_factory=Intake)
    results: Sequence[Result] = ()

    def messages(self, settings: Settings) -> list[Message]:
        alerts = [
            Message(settings.alerts_topic, alert["case_id"].encode(), _capped(alert))
            for result in self.results
            for alert in result.alerts
        ]
        rejects = [
            Message(settings.rejected_topic, reject["position"].encode(), orjson.dumps(reject))
            for reject in self.intake.rejects
        ]
        return [*alerts, *rejects, *self.entry.messages(settings.journal_topic)]


class Pipeline:
    """Decoder, windower and engine. Use `begin` or `restore` first."""

    origin: Origin
    entry: Entry
    """The last step's. Whenever `intake` is empty, the state is the one that it describes."""

    def __init__(
        self,
        settings: Settings,
        window_us: int,
        engine: Engine,
        timer: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        self.engine = engine
        self.windower = Windower(
            window_us, settings.grace, settings.idle_timeout, settings.max_waiting
        )
        self.intake = Intake()
        self._decoder = Decoder(settings)
        self._max_skew_us = settings.max_clock_skew
        self._timer = timer
        self._held = 0

    @property
    def model_id(self) -> str | None:
        return self.engine.model.id if self.engine.model else None

    @property
    def waiting(self) -> dict[str, int]:
        return {"windows": self.windower.waiting, "warm_up": self._held}

    def begin(self, entry: Entry, origin: Origin, history: Iterable[Window]) -> None:
        self.entry, self.origin = entry, origin
        for window in history:
            self.engine.prime(window)
            self.windower.closed = window.index

    def take(
        self,
        partition: str,
        records: Sequence[Record],
        now_us: int,
        from_future: Collection[int] | None = None,
    ) -> None:
        """Reads a partition's next records. A replay gives `from_future` from the journal."""
        with self._timer("decode"):
            positions = [f"{partition}:{record.offset}" for record in records]
            values = [record.value for record in records]
            times_us = [record.timestamp * 1000 for record in records]
            decoded = self._decoder.decode(values, positions, times_us)
        offsets = np.array([record.offset for record in records])[decoded.kept]
        ts_us = decoded.transactions["ts_us"]
        if from_future is None:
            ahead = ts_us > now_us + self._max_skew_us
        else:
            ahead = np.isin(offsets, list(from_future))

        rejects = dict(zip(decoded.rejected.tolist(), decoded.rejects, strict=True))
        for row, time_us in zip(decoded.kept[ahead].tolist(), ts_us[ahead].tolist(), strict=True):
            rejects[row] = _from_future(positions[row], time_us, now_us)
        if ahead.any():
            self.intake.from_future.setdefault(partition, []).extend(offsets[ahead].tolist())
        self.intake.rejects += [_quoting(rejects[row], values[row]) for row in sorted(rejects)]
        self.intake.read += len(records)
        self.intake.skipped += len(decoded.skipped)
        self.intake.late += self.windower.add(partition, decoded.transactions.take(~ahead), now_us)

    def step(self, offsets: Offsets, cut: Cut | None) -> Step:
        """Scores what the cut closes, and hands over all that is to be committed."""
        pushes = [self._push(window, None) for window in self._close(cut)]
        intake, self.intake = self.intake, Intake()
        self.entry = Entry(
            number=self.entry.number + 1,
            offsets=offsets,
            read=intake.read,
            from_future=intake.from_future,
            grace_us=self.windower.grace_us,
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
        for window, alerted in zip(self._close(entry.cut), entry.alerted, strict=True):
            self._push(window, set(alerted))
        self.entry, self.intake = entry, Intake()

    def state(self) -> State:
        return {
            "origin": self.origin.model_dump(),
            "held": self._held,
            "windower": self.windower.state(),
            "engine": self.engine.state(),
        }

    def restore(self, entry: Entry, state: State, model: Model | None) -> None:
        self.entry, self.origin, self._held = entry, Origin(**state["origin"]), state["held"]
        self.windower.restore(state["windower"])
        self.engine.restore(state["engine"], model)

    def _close(self, cut: Cut | None) -> list[Window]:
        return self.windower.cut(cut) if cut else []

    def _push(self, window: Window, alerted: Collection[str] | None) -> list[Result]:
        results = self.engine.push(window, alerted)
        settled = sum(len(result.transactions) + result.duplicates for result in results)
        self._held += len(window.transactions) - settled
        return results


def _from_future(position: str, ts_us: int, now_us: int) -> Reject:
    return Reject(
        position,
        FUTURE_TIME,
        f"expected a time up to about now, {format_instant(now_us)}, got {format_instant(ts_us)};"
        " check the sender's clock and --timezone, or raise --max-clock-skew",
    )


def _quoting(reject: Reject, value: bytes | None) -> dict[str, Any]:
    quoted = (value or b"")[:MAX_QUOTED_BYTES].decode(errors="backslashreplace")
    return {"schema": 1, **asdict(reject), "value": quoted}


def _capped(alert: dict[str, Any]) -> bytes:
    """An alert too large for Kafka would stop the stream, so it gives up evidence instead."""
    while len(encoded := orjson.dumps(alert)) > MAX_ALERT_BYTES and alert["evidence"]:
        alert = alert | {"evidence": alert["evidence"][: len(alert["evidence"]) // 2]}
    return encoded
