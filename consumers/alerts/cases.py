"""Cases: alerts about the same accounts, across windows."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER

ALERTS_PER_CASE = 3
"""In one period, under a budget. The first alerts carry the evidence, and more only repeat it."""

OPEN_PERIODS = 20
"""An account leaves its case after this many periods without an alert about it."""

TRUSTED_PERIODS = 10
"""An alert counts as at most so far past the last closed window, so that a wrong clock neither
holds a case open nor escapes its limit."""

MOST_ACCOUNTS = 200
"""A case takes in no further accounts past this many, so that it cannot creep over the graph."""

MOST_REMEMBERED = 200_000
"""Accounts in all cases together. That is tens of megabytes."""

_MOST_SPANS = ALERTS_PER_CASE * (TRUSTED_PERIODS + 2)  # all that can still count against a limit


class Span(NamedTuple):
    """The first and last window, or period, that an alert counts in. They differ for a late record:
    its time lies in the first, and it was scored in the last."""

    first: int
    last: int


class _Alerts(NamedTuple):
    """What is kept of a case's alerts."""

    largest: float = 0.0
    spans: tuple[Span, ...] = ()
    """Those of the latest, in periods."""


class Cases:
    """The open cases, as a map from each suspect's key to its case's id. Cases are never merged.

    Attributes:
        period: The windows over which a case's alerts are limited: a tenth of the horizon, or one.
    """

    def __init__(self) -> None:
        self.period = 1
        self._latest = -NEVER  # a later window comes from a wrong clock, or follows a long silence
        # The case and the window, oldest first. A plain dict would search past every deleted key.
        self._members = OrderedDict[int, tuple[str, int]]()
        self._sizes: Counter[str] = Counter()
        self._alerts: dict[str, _Alerts] = {}

    def find(self, suspects: Sequence[int]) -> str | None:
        """The case that has the first of these suspects, or two others. One more account in common
        is as likely a bystander."""
        cases = Counter(self.of_accounts([*suspects[:1], *suspects]))
        return next((case for case, count in cases.most_common(1) if count > 1), None)

    def of_accounts(self, keys: Iterable[int]) -> list[str]:
        """The case of each that is in one."""
        return [self._members[key][0] for key in keys if key in self._members]

    def of_each(self, keys: Iterable[int]) -> list[str | None]:
        """The case of each, if it is in one."""
        return [member and member[0] for member in map(self._members.get, keys)]

    def has_model_alert(self, case_id: str) -> bool:
        """False for one that only rules have alerted in."""
        return case_id in self._alerts

    def largest(self, case_id: str) -> float:
        """The largest amount that has alerted in it, or 0."""
        return self._alerts.get(case_id, _Alerts()).largest

    def room(self, case_id: str, windows: Span) -> int:
        """How many more alerts it may have in the periods of these windows, taken together."""
        first, last = self._periods(windows)
        spans = self._alerts.get(case_id, _Alerts()).spans
        return ALERTS_PER_CASE - sum(each.first <= last and first <= each.last for each in spans)

    def file(self, case_id: str, suspects: Sequence[int], windows: Span, amount: float) -> None:
        """Adds an alert. Its amount is NaN if it has none."""
        largest, spans = self._alerts.get(case_id, _Alerts())
        spans = (*spans, self._periods(windows))[-_MOST_SPANS:]
        self._alerts[case_id] = _Alerts(max(largest, amount), spans)
        self.admit(case_id, suspects, windows.last)

    def admit(self, case_id: str, suspects: Sequence[int], window: int) -> None:
        """Adds an alert's suspects. By itself, that does not count against the case's limit."""
        for key in suspects:
            current, _ = self._members.get(key, (None, 0))
            if current == case_id or (current is None and self._sizes[case_id] < MOST_ACCOUNTS):
                self._sizes[case_id] += self._members.pop(key, None) is None
                self._members[key] = case_id, min(window, self._latest)

    def expire(self, now: int) -> None:
        self._latest = now + TRUSTED_PERIODS * self.period
        while self._members:
            key, (_, window) = next(iter(self._members.items()))
            if window > now - OPEN_PERIODS * self.period and len(self._members) <= MOST_REMEMBERED:
                return
            self.remove(key)

    def remove(self, key: int) -> None:
        """Takes an account out of its case, if it has one. A case ends with its last account."""
        if key in self._members:
            case_id, _ = self._members.pop(key)
            self._sizes[case_id] -= 1
            if not self._sizes[case_id]:
                del self._sizes[case_id]
                self._alerts.pop(case_id, None)

    def state(self) -> State:
        return {
            "members": [[key, *each] for key, each in self._members.items()],
            "alerts": [
                [case_id, each.largest, [*map(list, each.spans)]]
                for case_id, each in self._alerts.items()
            ],
            "latest": self._latest,
        }

    def restore(self, state: State) -> None:
        self._members = OrderedDict((key, (case, at)) for key, case, at in state["members"])
        self._latest = state["latest"]
        self._sizes = Counter(case for case, _ in self._members.values())
        self._alerts = {
            case_id: _Alerts(largest, tuple(Span(*each) for each in spans))
            for case_id, largest, spans in state["alerts"]
        }

    def _periods(self, windows: Span) -> Span:
        return Span(*[min(each, self._latest) // self.period for each in windows])


class DraftCases:
    """The open cases as they would be with some more alerts. It changes none of them."""

    def __init__(self, cases: Cases) -> None:
        self._open, self._new, self._added = cases, Cases(), Counter[str]()

    def find(self, suspects: Sequence[int]) -> str | None:
        return self._open.find(suspects) or self._new.find(suspects)

    def of_accounts(self, keys: Sequence[int]) -> list[str]:
        return self._open.of_accounts(keys) + self._new.of_accounts(keys)

    def has_model_alert(self, case_id: str) -> bool:
        return self._open.has_model_alert(case_id) or self._new.has_model_alert(case_id)

    def largest(self, case_id: str) -> float:
        return max(self._open.largest(case_id), self._new.largest(case_id))

    def room(self, case_id: str, windows: Span) -> int:
        return self._open.room(case_id, windows) - self._added[case_id]

    def file(self, case_id: str, suspects: Sequence[int], windows: Span, amount: float) -> None:
        self._new.file(case_id, suspects, windows, amount)
        self._added[case_id] += 1
