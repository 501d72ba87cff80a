"""The reasons of an alert that a rule or the watch-list raises."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.candidates import ArrivalCandidates
from eddywatch.consumers.alerts.cases import Tie
from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.screening import Screening
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.explain.assessment import Assessment
from eddywatch.models.explain.evidence import Account, Leg, Reason
from eddywatch.models.explain.history import subjects_of
from eddywatch.stream.field_lists import ENTITY
from eddywatch.stream.typologies.roles import Role

_MOST_QUOTED = 200  # characters of the user's own text, so that an alert stays a small message
_MOST_VALUES = 6
_IN_THE_ALERT = {"id", "src", "dst", "ts"}


@dataclass(frozen=True)
class RuleReason(Reason):
    """A rule's match. Its record names the rule."""

    rule: str = field(kw_only=True)

    def record(self) -> dict[str, Any]:
        return super().record() | {"rule": self.rule}


@dataclass(frozen=True)
class RuleExplanation:
    """A transaction that the rules have chosen, with all its reasons."""

    explanation: Explanation
    ties: list[list[Tie]]
    """The ways in which it may belong to a case, best first.

    A rule ties it by the sender alone, and the watch-list by what is watched. With both accounts
    of each, a broad rule would join unrelated fraud into one case.
    """


def explain_matches(
    screening: Screening,
    rows: Sequence[int],
    candidates: ArrivalCandidates | None,
    evident: NDArray[np.bool_],
) -> dict[int, RuleExplanation]:
    """By row. The model's reasons follow where its score was `evident` enough to alert too."""
    if not rows:
        return {}
    batch, values = screening.batch, screening.matches.values
    subjects = subjects_of(batch.take(np.array(rows)))
    read = values.take(rows).to_pylist() if values else [{}] * len(rows)
    unscored = (ScoreDetails(row, 0.0, {}, {}, {}) for row in rows)
    details = candidates.details([*rows]) if candidates else unscored
    explained = {}
    if candidates:
        candidates.explain_all([row for row in rows if evident[row]])
    for row, subject, own, scores in zip(rows, subjects, read, details, strict=True):
        leg = subject.leg
        found = [*_watched(screening, row, leg), *_matched(screening, row, leg, own)]
        reasons, ties = [reason for reason, _ in found], [[*map(Tie, keys)] for _, keys in found]
        watched = [account for reason in reasons for account in reason.suspects]
        assessment = _by_rules_alone(leg, watched)
        if candidates and evident[row]:
            by_model = candidates.explain(row)
            reasons, ties = reasons + by_model.reasons, [candidates.ties(row), *ties]
            assessment = by_model.assessment.led_by(watched)
        explained[row] = RuleExplanation(Explanation(scores, subject, reasons, assessment), ties)
    return explained


def _by_rules_alone(leg: Leg, watched: Sequence[Account]) -> Assessment:
    """Without a model's word, only the direction of the money is known. A watched account leads."""
    roles: dict[Account, Role] = {
        each: "source" if each == leg.sender else "mule" for each in watched
    }
    roles.setdefault(leg.sender, "counterparty" if watched else "source")
    roles.setdefault(leg.receiver, "counterparty")
    return Assessment("watch_list" if watched else "rule", roles, [leg])


def _watched(screening: Screening, row: int, leg: Leg) -> Iterator[tuple[Reason, list[int]]]:
    for sighting, at in screening.sightings_of(row):
        why = _quoted(screening.rules.watch_list.reasons[sighting.entries[at]])
        account = leg.party(sighting.column == "dst")
        what, tie = f"The {'receiver' if sighting.column == 'dst' else 'sender'}", [account.key]
        if sighting.column.startswith(ENTITY):
            what = f"The {sighting.column.removeprefix(ENTITY)}"
            tie.insert(0, int(sighting.keys[at]))
        text = f"{what} {leg.row[sighting.column]} is on the watch-list: {why}"
        yield Reason("watch_list", text, [account], [leg]), tie


def _matched(
    screening: Screening, row: int, leg: Leg, read: dict[str, Any]
) -> Iterator[tuple[Reason, list[int]]]:
    for number in np.flatnonzero(screening.matches.hits[:, row]).tolist():
        rule, condition = screening.rules.rules[number], screening.rules.conditions[number]
        if rule.action == "alert":
            names = [name for name in condition.reads if name not in _IN_THE_ALERT][:_MOST_VALUES]
            text = f"The rule {rule.name} matched: {_quoted(rule.when)}"
            if names:
                text += f" ({', '.join(f'{name} is {_shown(read[name])}' for name in names)})"
            yield RuleReason("rule", text, [], [leg], rule=rule.name), [leg.sender.key]


def _quoted(text: str) -> str:
    text = " ".join(text[: 10 * _MOST_QUOTED].split())
    return text if len(text) <= _MOST_QUOTED else text[: _MOST_QUOTED - 3] + "..."


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}".removesuffix(".00") if abs(value) >= 1 else f"{value:.3g}"
    if isinstance(value, bool):
        return str(value).lower()
    return "missing" if value is None else str(value)
