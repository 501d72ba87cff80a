"""Scored transactions that could alert, in either pass, and their explanations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.consumers.alerts.cases import Cases, DraftCases, Span, Tie
from eddywatch.consumers.alerts.cash_outs import Receipt
from eddywatch.consumers.alerts.explaining import Explanation, explain
from eddywatch.consumers.alerts.grounds import Grounds, grounds_of
from eddywatch.consumers.alerts.money import is_far_more
from eddywatch.consumers.alerts.ties import new_case_id, ties_of
from eddywatch.models.arrival.detector import LEAST_EVIDENCE, Evidence
from eddywatch.models.arrival_scorer import ArrivalScorer, ScoredBatch
from eddywatch.models.base_detector import BaseDetector
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.ensemble.fusion import ScoreFusion
from eddywatch.models.explain.history import Appearance
from eddywatch.models.model import Model
from eddywatch.models.patterns.cycle import Cycle
from eddywatch.models.scored_window import AnyScoredWindow
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.money import money_moved
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.transactions import Transactions

Stage: TypeAlias = Literal["arrival", "window"]

OUTCOME, HELD_BACK, ALERTED = "outcome", 1, 2
"""Among a waiting batch's `scores`: what came of each arrival that had the evidence to alert."""

SUPPRESSED = "suppressed"
"""Likewise: 1 for each that a rule keeps the models from alerting on."""

OVER_LIMIT = "over_limit"
"""Likewise: 1 for each that would have alerted by a rule or the watch-list, but for its limit."""

STRENGTH = "strength"
"""Likewise: each one's on arrival. Each model's raw scores stand beside them, under its id."""

FEWEST_FETCHED, MOST_FETCHED = 8, 4096
"""Asking the window pass about one transaction costs as much as about several. So the next come
with it: as many as have been explained, less those fetched in vain, within these bounds."""

_LOOKED_AT = 16  # rows for each that is to be fetched, so that a flood is not searched
_UNNAMED = np.nextafter(LEAST_EVIDENCE, 0)  # the most evidence that names no pattern


class Candidates(ABC):
    """A batch's scores under the model that alerts. Its rows are explained on demand.

    Attributes:
        index: That of the window which the batch is in.
        strength: [rows], -log(1 - score).
        cash_outs: For each row that is known to be one, the receipt that it cashes out.
    """

    stage: Stage

    def __init__(
        self,
        index: int,
        batch: Batch,
        strength: NDArray[np.float64],
        model: Model,
        fusion: ScoreFusion,
        detectors: Mapping[str, BaseDetector],
        evidence: Evidence,
    ) -> None:
        self.index, self.batch, self.strength, self._evidence = index, batch, strength, evidence
        self.model, self.fusion, self.detectors = model, fusion, detectors
        self._grounds: dict[int, Grounds] = {}
        self._explanations: dict[int, Explanation] = {}
        self._ties: dict[int, list[Tie]] = {}
        self.cash_outs: dict[int, Receipt] = {}

    @cached_property
    def ends(self) -> NDArray[np.int64]:
        """[2, rows]: the keys of the senders and the receivers."""
        return np.array([self.batch.transactions[name] for name in ("src_key", "dst_key")])

    @cached_property
    def amounts(self) -> NDArray[np.float64]:
        """[rows]: the money that each moved, on one scale for all currencies, or NaN."""
        return money_moved(self.batch.transactions)

    @cached_property
    def was_trained_on(self) -> NDArray[np.bool_]:
        """[rows]."""
        return self.model.was_trained_on(self.batch.transactions)

    @cached_property
    def closes_ring(self) -> NDArray[np.bool_]:
        """[rows]: whether that is each one's `strongest_pattern`."""
        closes = self._evidence.get(Cycle.name, np.zeros(len(self.batch))) >= LEAST_EVIDENCE
        if len(rows := closes.nonzero()[0]):
            closes[rows] = np.array(self.strongest_patterns(rows), object) == Cycle.name
        return closes

    def parties(self, row: int) -> list[int]:
        """Its two `ends`."""
        return self.ends[:, row].tolist()

    def windows(self, row: int) -> Span:
        """From the window of its own time, if it is late, to the one that it is in."""
        return Span(min(int(self._own_windows[row]), self.index), self.index)

    def escalates(self, row: int, case_id: str, cases: Cases | DraftCases) -> bool:
        """Whether it has `FAR_MORE` money than this case has seen."""
        return bool(is_far_more(self.amounts[row], cases.largest(case_id)))

    def has_room(self, row: int, case_id: str | None, cases: Cases | DraftCases) -> bool:
        """Whether it would be within the limit of this case, or of a new one.

        One that `escalates` always is. Each such alert raises the bar tenfold, so they are few.
        """
        if not case_id or self.escalates(row, case_id, cases):
            return True
        return cases.room(case_id, self.windows(row)) > 0

    def ties(self, row: int) -> list[Tie]:
        if row not in self._ties:
            self._ties[row] = ties_of(self.explain(row), self._evidence)
        return self._ties[row]

    def case_of(self, row: int, cases: Cases | DraftCases) -> str | None:
        """The open case that it belongs to."""
        if row in self.cash_outs:
            return self.cash_outs[row].case_id
        return cases.find(self.ties(row), self.index)

    def likely_cases(
        self, rows: NDArray[np.int64], cases: Cases, known: dict[int, str]
    ) -> list[str | None]:
        """The same for many rows, without explaining them. Some rows' are `known`."""
        known = {row: each.case_id for row, each in self.cash_outs.items()} | known
        found = cases.of_payments(self.ends[:, rows], self.amounts[rows], self.index)
        for at in np.flatnonzero(np.isin(rows, [*known])).tolist():
            found[at] = known[rows[at]]
        return found.tolist()

    def file(self, explanation: Explanation, cases: Cases | DraftCases) -> str:
        """Adds one of these to its case, or to a new one. Gives the case's id."""
        case_id = self.case_of(row := explanation.row, cases) or new_case_id(explanation)
        cases.file(case_id, self.ties(row), self.windows(row), float(self.amounts[row]))
        return case_id

    def strongest_pattern(self, row: int) -> str:
        """Its name, or nothing if none has the evidence to be named."""
        return ["", *self._evidence][self._strongest(row)]

    def strongest_patterns(self, rows: NDArray[np.int64]) -> list[str]:
        """The same for each of these rows."""
        return np.array(["", *self._evidence], object)[self._strongest(rows)].tolist()

    def explain(self, row: int) -> Explanation:
        if row not in self._explanations:
            if row not in self._grounds:
                self._fetch([row])
            self._explanations[row] = explain(self._grounds[row], self.detectors)
        return self._explanations[row]

    def explain_all(self, rows: list[int]) -> list[Explanation]:
        """Explains these rows, and fetches their grounds in batches."""
        wanted = [row for row in rows if row not in self._grounds]
        for start in range(0, len(wanted), MOST_FETCHED):
            self._fetch(wanted[start : start + MOST_FETCHED])
        return [*map(self.explain, rows)]

    @cached_property
    def _own_windows(self) -> NDArray[np.int64]:
        return self.batch.transactions["ts_us"] // self.model.window_us

    @abstractmethod
    def details(self, rows: list[int]) -> list[ScoreDetails]:
        """In any order, but for arrivals in that of the rows."""

    def _strongest(self, rows: int | NDArray[np.int64]) -> Any:
        """The place of each one's strongest pattern, from 1, or else 0."""
        evidence = [rows * 0 + _UNNAMED, *(each[rows] for each in self._evidence.values())]
        return np.array(evidence).argmax(0)

    def _latest(self, rows: list[int]) -> list[tuple[Appearance, ...]]:
        """For each row, its `Subject.latest`."""
        positions = self.batch.positions[rows].tolist()
        return [(Appearance(each, SENDER), Appearance(each, RECEIVER)) for each in positions]

    def _fetch(self, rows: list[int]) -> None:
        by_row = {each.row: each for each in self.details(rows)}
        details, batch = [by_row[row] for row in rows], _view_of(self.batch, rows)
        grounds = grounds_of(batch, details, self._latest(rows), self.detectors)
        self._grounds.update(zip(rows, grounds, strict=True))


class ArrivalCandidates(Candidates):
    """Transactions that have just arrived."""

    stage: Stage = "arrival"

    def __init__(
        self, index: int, scored: ScoredBatch, model: Model, scorer: ArrivalScorer
    ) -> None:
        strength, detectors = scored.fused.strength.numpy(), scorer.ensemble.detectors
        evidence = scorer.ensemble.evidence_in(scored.raw)
        super().__init__(index, scored.batch, strength, model, scorer.fusion, detectors, evidence)
        self.past, self._scored = scorer.strengths, scored

    def details(self, rows: list[int]) -> list[ScoreDetails]:
        return ScoreDetails.of(self._scored.fused, torch.tensor(rows), self.fusion)


class WindowCandidates(Candidates):
    """The transactions of a window that has closed, in time order.

    Attributes:
        has_alerted, was_evident: [rows], whether each did so, or had the evidence to, on arrival.
        is_open: [rows], whether each may still alert. It may not if it did on arrival, or if its
            edge has left the log.
        suppressed: [rows], whether a rule suppressed each when it arrived.
        over_limit: [rows], whether a rule's limit kept each from alerting then.
        arrival_strength: [rows], or NaN for one that was not scored then.
    """

    stage: Stage = "window"

    def __init__(self, batch: Batch, scored: AnyScoredWindow, evidence: Evidence) -> None:
        parts = scored.scores.strength, scored.model, scored.fusion, scored.ensemble.detectors
        super().__init__(scored.scores.index, batch, *parts, evidence)
        outcomes = batch.scores.get(OUTCOME, np.zeros(len(batch)))
        self.scored, self.has_alerted, self.was_evident = scored, outcomes == ALERTED, outcomes > 0
        self.is_open = ~self.has_alerted & (batch.positions >= 0)
        self.suppressed = batch.scores.get(SUPPRESSED, np.zeros(len(batch))) > 0
        self.over_limit = batch.scores.get(OVER_LIMIT, np.zeros(len(batch))) > 0
        self.arrival_strength = batch.scores.get(STRENGTH, np.full(len(batch), np.nan))

    @cached_property
    def closing_rings(self) -> dict[int, list[int]]:
        """The rows that close one, by the key of its origin."""
        rows = np.flatnonzero(self._evidence.get(Cycle.name, np.zeros(0)) >= LEAST_EVIDENCE)
        rings: dict[int, list[int]] = {}
        for row, origin in zip(rows.tolist(), self.ends[RECEIVER, rows].tolist(), strict=True):
            rings.setdefault(origin, []).append(row)
        return rings

    def strongest_first(self, chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Those of these rows that may still alert."""
        rows = np.flatnonzero(chosen & self.is_open)
        return rows[np.argsort(-self.strength[rows], kind="stable")]

    def explain_each(
        self, rows: list[int], is_wanted: Callable[[int], bool] = lambda _: True
    ) -> Iterator[Explanation]:
        """Those of these rows that are wanted when their turn comes."""
        for at, row in enumerate(rows):
            if not is_wanted(row):
                continue
            if row not in self._grounds:
                used = 2 * len(self._explanations) - len(self._grounds)
                count = min(max(used, FEWEST_FETCHED), MOST_FETCHED)
                following = rows[at + 1 : at + _LOOKED_AT * count]
                wanted = (e for e in following if e not in self._grounds and is_wanted(e))
                self._fetch([row, *islice(wanted, count - 1)])
            yield self.explain(row)

    def details(self, rows: list[int]) -> list[ScoreDetails]:
        return self.scored.details(rows)

    def _latest(self, rows: list[int]) -> list[tuple[Appearance, ...]]:
        parties, positions = self.ends[:, rows], self.batch.positions
        roles, found = np.nonzero(np.isin(self.ends, parties))
        order = positions[found].argsort()
        columns = (
            each[order].tolist() for each in (self.ends[roles, found], positions[found], roles)
        )
        last = {key: (position, role) for key, position, role in zip(*columns, strict=True)}
        return [tuple(Appearance(*last[key]) for key in keys) for keys in parties.T.tolist()]


def _view_of(batch: Batch, rows: list[int]) -> Batch:
    """These rows, without `scores`. Arrow would take longer to copy one than to slice twenty."""
    paid = Transactions.concat([batch.transactions[row : row + 1] for row in rows])
    profiles = {column: each.take(rows, 0) for column, each in batch.profiles.items()}
    columns = paid, batch.numbers.take(rows), batch.features.take(rows)
    return Batch(*columns, batch.log, batch.horizon_us, profiles=profiles)


def rows_named(batch: Batch, alerted: Mapping[int, str], stage: Stage) -> list[int]:
    """Those whose payment keys a recorded decision names with this stage."""
    if not (keys := [key for key, own in alerted.items() if own == stage]):
        return []
    is_named = np.isin(batch.transactions.payment_keys, keys)
    return np.flatnonzero(is_named & (batch.positions >= 0)).tolist()
