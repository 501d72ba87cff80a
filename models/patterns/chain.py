"""The chain: money passes through one account after another."""

from collections.abc import Sequence

from eddywatch.models.explain.evidence import Account, Leg, names_of, span_of, sum_of
from eddywatch.models.explain.wording import money
from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import Matches
from eddywatch.models.patterns.pattern import Pattern
from eddywatch.models.patterns.trails import trace


class Chain(Pattern):
    """An open trail of three to six payments. Its legs are newest first."""

    name = "chain"
    is_path = True

    def find(self, flows: Flows) -> Matches:
        return flows.shared(trace).open

    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        (origin, *mules), last = (leg.sender for leg in reversed(legs)), legs[0]
        text = f"{sum_of(legs[-1:], 'Money')} from {origin} passed through {names_of(mules)}"
        text += f" to {last.receiver} within {span_of(legs)}"
        if last.amount is not None:
            text += f", arriving as {money(last.amount)}"
        return text, [*mules, origin, last.receiver]
