"""Each rule's hits and precision over some results."""

from dataclasses import dataclass, replace

from eddywatch.consumers.alerts.screening import RuleCount, total_of
from eddywatch.consumers.engine.result import Result
from eddywatch.models.rules import RuleSet


@dataclass(frozen=True)
class RuleFigures:
    """One rule's, or the watch-list's. The counts are as in `RuleCount`."""

    action: str
    hits: int
    alerts: int
    withheld: int
    fraud: int
    clean: int
    precision: float | None


class RuleHits:
    """A running total of the rules' counts, from the results of `Engine.push`."""

    def __init__(self, rules: RuleSet) -> None:
        self._actions = rules.actions
        self._counts = dict.fromkeys(rules.names, RuleCount())

    def add(self, result: Result) -> None:
        if result.arrivals and result.arrivals.rules:
            self._counts = total_of([self._counts, result.arrivals.rules])

    def figures(self, *, only_fraud_is_labelled: bool) -> dict[str, RuleFigures]:
        """By name, in the file's order. Where only fraud is labelled, the rest counts as clean."""
        figures = {}
        for name, count in self._counts.items():
            if only_fraud_is_labelled:
                count = replace(count, clean=count.hits - count.fraud)
            figures[name] = RuleFigures(
                self._actions[name], **vars(count), precision=count.precision
            )
        return figures
