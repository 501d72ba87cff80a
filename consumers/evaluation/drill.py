"""A drill: fresh schemes are planted in a history, to see how many the engine would catch.

The earlier part of the history trains a model and fills the graph. The later part is then replayed
from that state in several rounds, each with other schemes. A round has few enough schemes for the
budget to pay for them all, so the result measures detection and not crowding.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from statistics import median
from typing import NamedTuple, Self

import numpy as np

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.engine.window_pass import window_pass_thread
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.model import Model
from eddywatch.models.rules import RuleSet
from eddywatch.models.training.fitting import train
from eddywatch.models.training.lessons import WINDOW_ROWS
from eddywatch.models.training.plan import Plan, without_duplicates
from eddywatch.models.training.recipe import Track, Windows, untracked
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US, SECOND_US, format_duration, format_instant
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.typologies.evasions import EVASIONS
from eddywatch.stream.typologies.planting import Planted, Planter, merged
from eddywatch.stream.typologies.scene import Typology
from eddywatch.stream.typologies.scheme import NO_EVASION

SCHEMES_EACH = 20
"""For each typology, on average. A share of twenty is good to about ten points either way."""

ALERTS_EACH = 4
"""Of a round's budget, for each scheme: a case may raise three, and honest traffic takes some."""

_ROWS_EACH = 400  # real transactions for each scheme, so that a few in a hundred are planted
_DRILLED_SHARE, _MOST_DRILLED = 0.4, 500_000  # the later part, which is held in memory
_FEWEST_TRANSACTIONS = int(_ROWS_EACH / _DRILLED_SHARE)  # room for one scheme
_MOST_ROUNDS, _MOST_ROWS = 30, 2_000_000  # these keep the rounds to a few minutes on a CPU


class _Raised(NamedTuple):
    """An alert's pass, and the end of the window that raised it. If the alert was held back for a
    while, that is a later window than its transaction's."""

    stage: str
    window_end_us: int


class _Outcome(NamedTuple):
    """What came of one scheme. `stage` is that of its first alert, or None if it had none."""

    typology: str
    evasion: str
    stage: str | None
    delay_us: int


@dataclass(frozen=True)
class Catch:
    """A tally of some schemes. One is caught if any of its payments alerts, cover aside."""

    schemes: int
    caught: int
    on_arrival: int
    at_window_close: int
    """These two divide `caught` by the pass that alerted first."""

    median_delay_s: float | None
    """Of those that were caught: from the first payment to the first alert, in event time."""

    @classmethod
    def of(cls, outcomes: list[_Outcome]) -> Self:
        stages = [each.stage for each in outcomes]
        delays_s = [each.delay_us / SECOND_US for each in outcomes if each.stage]
        by_pass = stages.count("arrival"), stages.count("window")
        return cls(len(stages), len(delays_s), *by_pass, median(delays_s) if delays_s else None)


@dataclass(frozen=True)
class DrillResult:
    """A drill's tallies. Its budget and its numbers of alerts are those of an average round."""

    drilled_from: str
    transactions: int
    """The real ones from then on, which each round replays."""

    trained_on: int
    """How many of those the model was trained on. It knows them, so it looks better than it is."""

    sped_up: int
    """The schemes that would have filled much of that period or more, and were made quicker."""

    rounds: int
    budget: int | None
    """The alerts that a round earns, rounded up. None under --alert-threshold."""

    planted_alerts: float
    other_alerts: float
    overall: Catch
    by_typology: dict[str, Catch]
    by_evasion: dict[str, Catch]


def learned_share(transactions: int) -> float:
    """The share of a history of this length that comes before the part that takes the schemes.

    Raises:
        EddywatchError: If the history is too short for a drill.
    """
    if transactions < _FEWEST_TRANSACTIONS:
        raise EddywatchError(
            f"A drill needs at least {_FEWEST_TRANSACTIONS:,} transactions, and this history has"
            f" {transactions:,}."
        )
    return 1 - min(_DRILLED_SHARE, _MOST_DRILLED / transactions)


class Drill:
    """A history, split into a part to learn from and a part to plant schemes in.

    Args:
        windows: Gives the history's windows, in order.
        settings: Those of the model and the budget.
        window_us: A window's length.
        first_drilled: The index of the first window of the later part.
        model: Default: one is trained on the earlier part, without labels.
        track: Shows progress.

    Raises:
        EddywatchError: If either part is empty.
    """

    def __init__(
        self,
        windows: Windows,
        settings: EngineSettings,
        window_us: int,
        first_drilled: int,
        model: Model | None = None,
        track: Track = untracked,
    ) -> None:
        self._settings, self._model, self._track = settings, model, track
        self._recipe = recipe_of(settings, window_us, model)
        self._earlier = lambda: takewhile(lambda each: each.index < first_drilled, windows())
        self._earlier_windows = sum(1 for _ in self._earlier())
        self._later = [*without_duplicates(w for w in windows() if w.index >= first_drilled)]
        if not (self._earlier_windows and self._later):
            raise EddywatchError(
                "A drill learns from earlier windows and plants in later ones, but most of this"
                f" history is in its first window of {format_duration(window_us)}. Give a longer"
                " history, or a shorter --window."
            )
        self._real = Transactions.concat([each.transactions for each in self._later])

    def run(
        self,
        typologies: Mapping[str, Typology],
        allowed: AllowList | None = None,
        schemes_each: int = SCHEMES_EACH,
        rules: RuleSet | None = None,
    ) -> DrillResult:
        """Plants about `schemes_each` of each typology, or fewer if that would take long."""
        planter = self._recipe.planter(self._real, typologies)
        wanted = schemes_each * len(planter.typologies)
        rounds = self._draw(planter, wanted)  # first, as it may fail
        model = self._model or self._train()
        checkpoint, window_us = self._checkpoint(model, allowed, rules), self._recipe.window_us
        outcomes, alerts, planted_alerts = list[_Outcome](), 0, 0
        for planted, raised in self._replays(rounds, model, checkpoint):
            outcomes += _outcomes(planted, by_id := dict(raised))
            alerts += len(raised)
            planted_alerts += len(by_id.keys() & {*planted.transactions["id"]})
        length = len(self._real) + sum(len(each.transactions) for each in rounds) / len(rounds)
        has_budget = self._settings.alert_threshold is None
        return DrillResult(
            drilled_from=format_instant(self._later[0].index * window_us),
            transactions=len(self._real),
            trained_on=int(model.was_trained_on(self._real).sum()),
            sped_up=sum(scheme.is_sped_up for each in rounds for scheme in each.schemes),
            rounds=len(rounds),
            budget=math.ceil(self._budget(length)) if has_budget else None,
            planted_alerts=planted_alerts / len(rounds),
            other_alerts=(alerts - planted_alerts) / len(rounds),
            overall=Catch.of(outcomes),
            by_typology={
                name: Catch.of([each for each in outcomes if each.typology == name])
                for name in sorted(planter.typologies)
            },
            by_evasion={
                name: Catch.of([each for each in outcomes if each.evasion == name])
                for name in (NO_EVASION, *EVASIONS)
            },
        )

    def _draw(self, planter: Planter, wanted: int) -> list[Planted]:
        """Each round's schemes."""
        rows = len(self._real)
        at_once = int(min(self._budget(rows) / ALERTS_EACH, rows / _ROWS_EACH, wanted)) or 1
        affordable = _MOST_ROWS // (rows + WINDOW_ROWS * len(self._later)) or 1
        rounds = min(math.ceil(wanted / at_once), affordable, _MOST_ROUNDS)
        random = np.random.default_rng([self._settings.seed, *b"drill"])  # not what taught a model
        return [planter.draw(random, schemes=at_once) for _ in range(rounds)]

    def _budget(self, transactions: float) -> float:
        """The alerts that the later part earns, if it has so many transactions."""
        if self._settings.alerts_per_day is None:
            return self._settings.alert_rate * transactions
        windows = self._later[-1].index + 1 - self._later[0].index
        return self._settings.alerts_per_day * windows * self._recipe.window_us / DAY_US

    def _train(self) -> Model:
        plan = Plan.of(self._earlier, use_labels=False)
        return train(self._earlier, self._recipe, plan, self._track)

    def _checkpoint(self, model: Model, allowed: AllowList | None, rules: RuleSet | None) -> bytes:
        """The state after the earlier part, with no savings, or each round would get them anew."""
        settings = self._settings.model_copy(update={"alert_carry_over": 0})
        engine = Engine(settings, self._recipe.window_us, model, labels_by_id=False)
        engine.allow(allowed or AllowList())
        engine.set_rules(rules or RuleSet())
        for each in self._track(self._earlier(), "Scoring the earlier part", self._earlier_windows):
            engine.push(each)
        engine.push(Window(each.index, Transactions.concat([])))  # the last one's savings lapse
        return pack(engine.state())

    def _replays(
        self, rounds: list[Planted], model: Model, checkpoint: bytes
    ) -> Iterator[tuple[Planted, list[tuple[str, _Raised]]]]:
        """Each round with its alerts, and their transactions' ids."""
        window_us = self._recipe.window_us
        with window_pass_thread() as thread:
            engine = Engine(self._settings, window_us, model, background=thread, labels_by_id=False)
            for planted in self._track(rounds, "Scoring the later part with schemes", len(rounds)):
                engine.restore(unpack(checkpoint), model)
                raised = [
                    (
                        alert["transaction"]["id"],
                        _Raised(alert["stage"], (each.index + 1) * window_us),
                    )
                    for each in engine.push_each(self._windows_with(planted))
                    for alert in each.alerts
                ]
                yield planted, raised

    def _windows_with(self, planted: Planted) -> Iterator[Window]:
        """A payment where the history has no window gets one of its own, as it would live."""
        window_us, nothing = self._recipe.window_us, Transactions.concat([])
        indexes = (planted.transactions["ts_us"] // window_us).tolist()
        windows = {at: Window(at, nothing) for at in indexes} | {w.index: w for w in self._later}
        in_order = (windows[at] for at in sorted(windows))
        return merged(in_order, planted.transactions.without_labels(), window_us)


def _outcomes(planted: Planted, raised: dict[str, _Raised]) -> Iterator[_Outcome]:
    """`raised` has each alert, by its transaction's id."""
    starts = np.cumsum([*map(len, planted.schemes)])[:-1]
    ids_by_scheme = np.split(planted.transactions["id"], starts)
    for scheme, ids in zip(planted.schemes, ids_by_scheme, strict=True):
        times_us = scheme.ts_us[~scheme.is_cover].tolist()
        alerts = [
            (ts_us if alert.stage == "arrival" else alert.window_end_us, alert.stage)
            for id, ts_us in zip(ids[~scheme.is_cover], times_us, strict=True)
            if (alert := raised.get(id))
        ]
        alerted_us, first_stage = min(alerts) if alerts else (times_us[0], None)
        yield _Outcome(scheme.typology, scheme.evasion, first_stage, alerted_us - times_us[0])
