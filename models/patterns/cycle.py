"""The cycle: money returns to where it began."""

from collections.abc import Sequence

from eddywatch.models.explain.evidence import Account, Leg, names_of, span_of, sum_of
from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import Matches
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.models.patterns.trails import trace


class Cycle(Pattern):
    """A trail of three to six payments that ends at its origin. Its legs are newest first."""

    name = "cycle"
    is_path = True

    def find(self, flows: Flows) -> Matches:
        return flows.shared(trace).closed

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        origin, *others = accounts = [leg.sender for leg in reversed(legs)]
        text = f"{sum_of(legs[:1], 'Money')} returned to {origin} through {names_of(others)}"
        return f"{text} within {span_of(legs)}", accounts
