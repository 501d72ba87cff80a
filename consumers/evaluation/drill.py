"""A drill: fresh schemes are planted in a history, to see how many the engine would catch."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple, Self

import numpy as np

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.model import Model
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Track, Windows, untracked
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import DAY_US, SECOND_US, format_instant
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.typologies.planting import Planted, merged
from eddywatch.stream.typologies.scene import Typology

LEARNED_SHARE, MOST_DRILLED = 0.6, 500_000
"""The schemes go into the rest of the history, or into so many transactions at its end."""

SCHEMES, MOST_ROUNDS, MOST_ROWS = 260, 30, 2_000_000
"""The drill ends at the first of these: twenty schemes of each built-in kind, or a bound on time."""

_ALERTS_EACH = 4  # of the budget for each scheme in a round, so that they do not crowd one another
_ROWS_EACH = 400  # and real transactions, so that they stay a few in a hundred


class _Outcome(NamedTuple):
    typology: str
    evasion: str
    stage: str | None
    """That of its first alert."""

    delay_us: int


@dataclass(frozen=True)
class Catch:
    """What came of some schemes. A scheme is caught if any of its payments alerts."""

    schemes: int
    caught: int
    on_arrival: int
    at_window_close: int
    """Of those that were caught, by the pass that alerted first."""

    median_delay_s: float | None
    """From a scheme's first payment to its first alert, in event time."""

    @classmethod
    def of(cls, outcomes: list[_Outcome]) -> Self:
        delays_s = [each.delay_us / SECOND_US for each in outcomes if each.stage]
        stages = [each.stage for each in outcomes]
        by_pass = stages.count("arrival"), stages.count("window")
        return cls(len(outcomes), len(delays_s), *by_pass, median(delays_s) if delays_s else None)


@dataclass(frozen=True)
class DrillResult:
    drilled_from: str
    transactions: int
    """The real ones from then on, which each round replays."""

    rounds: int
    other_alerts: float
    """On real transactions, in an average round."""

    overall: Catch
    by_typology: dict[str, Catch]
    by_evasion: dict[str, Catch]


class Drill:
    """A history whose earlier part has been scored, and whose later part takes the schemes.

    Args:
        first_drilled: The index of the first window of the later part.
        model: Default: one is trained on the earlier part, without labels.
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
        def earlier() -> Iterator[Window]:
            return (each for each in windows() if each.index < first_drilled)

        if not (count := sum(1 for _ in earlier())):
            raise EddywatchError(
                "A drill needs a history of several windows. Give more, or a shorter --window."
            )
        self._settings, self._track = settings, track
        self._recipe = recipe = recipe_of(settings, window_us, model)
        self._later = [each for each in windows() if each.index >= first_drilled]
        self._model = model or train(earlier, recipe, Plan.of(earlier, use_labels=False), track)
        self._engine = Engine(settings, window_us, self._model)
        for window in track(earlier(), "Scoring the earlier part", count):
            self._engine.push(window)
        self._state = self._engine.state()

    def run(self, typologies: Mapping[str, Typology], schemes: int = SCHEMES) -> DrillResult:
        """Replays the later part with fresh schemes, as often as it takes to plant so many."""
        real = Transactions.concat([each.transactions for each in self._later])
        planter, window_us = self._recipe.planter(real, typologies), self._recipe.window_us
        random = np.random.default_rng([self._settings.seed, 1])  # not the draws that taught it
        at_once = int(min(self._budget(real) / _ALERTS_EACH, len(real) / _ROWS_EACH, schemes)) or 1
        rounds = min(math.ceil(schemes / at_once), MOST_ROUNDS, MOST_ROWS // len(real)) or 1
        outcomes, other_alerts = list[_Outcome](), 0
        for _ in self._track(range(rounds), "Planting schemes and scoring", rounds):
            planted = planter.draw(random, schemes=at_once)
            self._engine.restore(self._state, self._model)
            windows = merged(self._later, planted.transactions.without_labels(), window_us)
            alerts = [alert for each in self._engine.push_each(windows) for alert in each.alerts]
            outcomes += _outcomes(planted, alerts, window_us)
            ids = set(planted.transactions["id"])
            other_alerts += sum(alert["transaction"]["id"] not in ids for alert in alerts)
        return DrillResult(
            format_instant(self._later[0].index * window_us),
            len(real),
            rounds,
            other_alerts / rounds,
            Catch.of(outcomes),
            _grouped(outcomes, lambda each: each.typology),
            _grouped(outcomes, lambda each: each.evasion),
        )

    def _budget(self, real: Transactions) -> float:
        if self._settings.alerts_per_day is None:
            return self._settings.alert_rate * len(real)
        return self._settings.alerts_per_day * float(np.ptp(real["ts_us"])) / DAY_US


def _outcomes(planted: Planted, alerts: list[dict[str, Any]], window_us: int) -> Iterator[_Outcome]:
    stages = {alert["transaction"]["id"]: alert["stage"] for alert in alerts}
    ids = iter(planted.transactions["id"])
    for scheme in planted.schemes:
        paid = zip(scheme.ts_us.tolist(), scheme.is_cover, ids, strict=False)
        raised = [
            (ts_us if stages[id] == "arrival" else (ts_us // window_us + 1) * window_us, stages[id])
            for ts_us, is_cover, id in paid
            if id in stages and not is_cover
        ]
        began_us = int(scheme.ts_us[~scheme.is_cover][0])
        alerted_us, stage = min(raised) if raised else (began_us, None)
        yield _Outcome(scheme.typology, scheme.evasion, stage, alerted_us - began_us)


def _grouped(outcomes: Iterable[_Outcome], key: Callable[[_Outcome], str]) -> dict[str, Catch]:
    groups = defaultdict[str, list[_Outcome]](list)
    for each in outcomes:
        groups[key(each)].append(each)
    return {name: Catch.of(groups[name]) for name in sorted(groups)}
