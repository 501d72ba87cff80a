"""The cases in groups, for the report's summary, and the choice of those to feature."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import NamedTuple

from eddywatch.consumers.report.cases import Case
from eddywatch.consumers.report.money import Money, total

MOST_FEATURED = 12

STANDINGS = ("Fraud", "Mixed", "Reopened", "Clean", "Labelled fraud", "Labelled clean", "Open")


class Group(NamedTuple):
    """Some cases' number, and their money at risk."""

    name: str
    cases: int
    money: Money


def standing(case: Case) -> str:
    """One of `STANDINGS`: the analysts' verdict, or else what the labels say."""
    return (case.verdict or (f"labelled {case.label}" if case.label else "open")).capitalize()


def money_flagged(cases: Iterable[Case]) -> Money:
    return total(case.at_risk for case in cases)


def by_typology(cases: list[Case]) -> list[Group]:
    """The most money first, in the most frequent currency."""
    main = next(iter(money_flagged(cases)), None)
    groups = _groups(cases, lambda case: case.typology)
    return sorted(groups, key=lambda group: (-group.money.get(main, 0), -group.cases))


def by_standing(cases: list[Case]) -> list[Group]:
    return sorted(_groups(cases, standing), key=lambda group: STANDINGS.index(group.name))


def featured(cases: list[Case]) -> list[Case]:
    """Every typology's first case, then every typology's second, and so on. Labels play no part."""
    rounds = zip_longest(*_split(cases, lambda case: case.typology).values())
    chosen = {*[case.id for each in rounds for case in each if case][:MOST_FEATURED]}
    return [case for case in cases if case.id in chosen]


def _groups(cases: list[Case], name_of: Callable[[Case], str]) -> list[Group]:
    parts = _split(cases, name_of).items()
    return [Group(name, len(members), money_flagged(members)) for name, members in parts]


def _split(cases: list[Case], name_of: Callable[[Case], str]) -> dict[str, list[Case]]:
    parts = defaultdict[str, list[Case]](list)
    for case in cases:
        parts[name_of(case)].append(case)
    return parts
