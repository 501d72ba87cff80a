"""The rules' and the watch-list's part in the policy: which arrivals they alert on, or suppress."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.early_hits import EarlyHits
from eddywatch.consumers.alerts.flood import times_seen_before
from eddywatch.models.rules import WATCH_LIST, RuleSet
from eddywatch.models.rules.rule_set import DEFAULT_LIMIT, Matches
from eddywatch.models.rules.watch_list import Sighting
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.times import HOUR_US


@dataclass(frozen=True)
class RuleCount:
    """The transactions that one rule, or the watch-list, matched. Counts can be added."""

    hits: int = 0
    alerts: int = 0
    """The hits that it alerted on, alone or with other rules."""

    withheld: int = 0
    """Those that came past its limit, and that no other rule alerted on."""

    fraud: int = 0
    clean: int = 0
    """The hits with each label in their own row."""

    @property
    def precision(self) -> float | None:
        """Among the labelled hits, if there are any."""
        return self.fraud / labelled if (labelled := self.fraud + self.clean) else None

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(sum, zip(astuple(self), astuple(other), strict=True)))


def total_of(counts: Iterable[Mapping[str, RuleCount]]) -> dict[str, RuleCount]:
    """The sum for each name."""
    total: dict[str, RuleCount] = {}
    for each in counts:
        total |= {name: total[name] + own if name in total else own for name, own in each.items()}
    return total


def is_by_rule(alert: Mapping[str, Any]) -> bool:
    """Whether a rule or the watch-list raised it, outside the budget."""
    return alert["reasons"][0]["code"] in ("rule", WATCH_LIST)


@dataclass(frozen=True)
class Screening:
    """What the rules make of one batch. Each mask has the shape [rows]."""

    index: int
    """That of the window which the batch is in."""

    batch: Batch
    rules: RuleSet
    matches: Matches
    """Without those that were counted during the cold start."""

    chosen: NDArray[np.bool_]
    """Those that are to alert."""

    suppressed: NDArray[np.bool_]
    """Those that no model may alert on."""

    has_alerted: NDArray[np.bool_]
    """Those that did so during the cold start."""

    over_limit: NDArray[np.bool_]
    """Those that have had a hit, and do not alert because it came past its limit."""

    def sightings_of(self, row: int) -> list[tuple[Sighting, int]]:
        """Each that has this row, with the row's place in it."""
        places = ((each, int(each.rows.searchsorted(row))) for each in self.matches.sightings)
        return [(each, at) for each, at in places if row in each.rows[at : at + 1]]

    def counts(self, rows: list[int]) -> dict[str, RuleCount]:
        """For those with a hit, given the chosen rows that did alert."""
        raised = self.has_alerted.copy()
        raised[rows] = True
        hits = zip(self.rules.rules, self.matches.hits, strict=True)
        found = [(rule.name, rule.action == "alert", own) for rule, own in hits if own.any()]
        if self.matches.sightings:
            watched = np.zeros(len(self.batch), bool)
            watched[np.concatenate([each.rows for each in self.matches.sightings])] = True
            found.append((WATCH_LIST, True, watched))
        return {name: self._count(own, alerts, raised) for name, alerts, own in found}

    def _count(self, hits: NDArray[np.bool_], alerts: bool, raised: NDArray[np.bool_]) -> RuleCount:
        withheld = ~(self.chosen | self.has_alerted)
        masks = hits, raised & alerts, withheld & alerts, self._labels == 1, self._labels == 0
        return RuleCount(*(int(np.count_nonzero(hits & each)) for each in masks))

    @cached_property
    def _labels(self) -> NDArray[np.int8]:
        return self.batch.transactions["label"]


class Screener:
    """The rules in force, and their guard against floods.

    Each rule, and each watched account or entity, has a limit of its own. It alerts on its first so
    many hits in each hour of event time, or in each window if that is longer. The guard reads no
    clock, and does not depend on how the stream is cut into batches.
    """

    def __init__(self, window_us: int) -> None:
        self.rules, self._window_us = RuleSet(), window_us
        self._hits = defaultdict[int, Counter[str | int]](Counter)  # by hour, and by name or key
        self._early = EarlyHits()

    def screen(self, index: int, batch: Batch) -> Screening | None:
        """Takes the next batch that has been scored. None if it has nothing to say of them."""
        if not (len(batch) and (self.rules or self._early)):
            return None
        screening = self._screen(index, batch, self.rules.match(batch))
        if self._early:
            self._early.remove(batch.transactions.payment_keys)
        return screening

    def screen_early(self, index: int, batch: Batch) -> Screening | None:
        """Likewise in a cold start, for those that will come again to be scored.

        No label has been taken in yet, so a rule that needs them waits until then.
        """
        if not len(batch):
            return None
        matches = self.rules.match(batch)
        matches.hits[np.array([each.needs_labels for each in self.rules.conditions], bool)] = False
        if screening := self._screen(index, batch, matches):
            payments = batch.transactions.payment_keys
            outcomes = screening.chosen, screening.over_limit
            self._early.add(payments, self.rules, screening.matches, *outcomes)
        return screening

    def forget_early(self, payments: NDArray[np.int64]) -> None:
        """These were screened early, and will never be scored."""
        self._early.remove(payments)

    def expire(self, index: int) -> None:
        """When this window has been decided."""
        for hour in [each for each in self._hits if each < self._hour_of(index)]:
            del self._hits[hour]

    def state(self) -> State:
        return {
            "rules": self.rules.state(),
            "hits": [[hour, [*each.items()]] for hour, each in self._hits.items()],
            "early": self._early.state(),
        }

    def restore(self, state: State) -> None:
        if state["rules"] != self.rules.state():
            self.rules = RuleSet.restored(state["rules"])
        self._hits = defaultdict(Counter, {at: Counter(dict(each)) for at, each in state["hits"]})
        self._early = EarlyHits.restored(state["early"])

    def _hour_of(self, index: int) -> int:
        return index * self._window_us // HOUR_US

    def _screen(self, index: int, batch: Batch, matches: Matches) -> Screening | None:
        suppressed = self._suppressed(batch, matches)
        has_alerted, were_hit = np.zeros((2, len(batch)), bool)
        if self._early:
            has_alerted = self._early.has_alerted(payments := batch.transactions.payment_keys)
            were_hit = self._early.were_over_limit(payments)
            matches = self._early.unseen(payments, self.rules, matches)
        is_noted = suppressed | has_alerted | were_hit
        if not (matches.sightings or matches.hits.any() or is_noted.any()):
            return None
        chosen = self._choose(matches, self._hits[self._hour_of(index)]) & ~has_alerted
        over_limit = (were_hit | self._would_alert(matches)) & ~(chosen | has_alerted)
        masks = chosen, suppressed, has_alerted, over_limit
        return Screening(index, batch, self.rules, matches, *masks)

    def _would_alert(self, matches: Matches) -> NDArray[np.bool_]:
        """The rows that would be chosen if there were no limits."""
        found = np.zeros(matches.hits.shape[1], bool)
        for _, hits in self._hits_that("alert", matches):
            found |= hits
        for each in matches.sightings:
            found[each.rows] = True
        return found

    def _suppressed(self, batch: Batch, matches: Matches) -> NDArray[np.bool_]:
        suppressed = np.zeros(len(batch), bool)
        for number, hits in self._hits_that("suppress", matches):
            means_failed = {"failed", "status"} & {*self.rules.conditions[number].reads}
            suppressed |= hits if means_failed else hits & ~batch.transactions.failed
        return suppressed

    def _choose(self, matches: Matches, so_far: Counter[str | int]) -> NDArray[np.bool_]:
        """The rows with a hit that is still within its limit. It counts them all."""
        chosen = np.zeros(matches.hits.shape[1], bool)
        for number, hits in self._hits_that("alert", matches):
            rule = self.rules.rules[number]
            chosen |= hits & (so_far[rule.name] + hits.cumsum() <= rule.limit)
            so_far[rule.name] += int(hits.sum())
        if matches.sightings:
            chosen[_within_limit(matches.sightings, so_far)] = True
        return chosen

    def _hits_that(self, action: str, matches: Matches) -> list[tuple[int, NDArray[np.bool_]]]:
        """For each rule with this action and a hit: its number, and its hits."""
        numbers = np.flatnonzero(matches.hits.any(1)).tolist()
        return [(n, matches.hits[n]) for n in numbers if self.rules.rules[n].action == action]


def _within_limit(sightings: list[Sighting], so_far: Counter[str | int]) -> NDArray[np.int64]:
    """The rows that have a watched value which is still within its limit. It counts them all."""
    rows = np.concatenate([each.rows for each in sightings])
    order = rows.argsort(kind="stable")
    keys = np.concatenate([each.keys for each in sightings])[order]
    before = np.fromiter(map(so_far.get, keys.tolist(), repeat(0)), np.int64, len(keys))
    so_far.update(keys.tolist())
    return rows[order][before + times_seen_before(keys) < DEFAULT_LIMIT]
