"""Cases: alerts about the same accounts, across windows."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence

from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER

ALERTS_PER_CASE = 3
"""In one period, under a budget."""

OPEN_PERIODS = 20
"""An account leaves its case after this many periods without an alert about it."""

TRUSTED_PERIODS = 10
"""An alert counts as at most so far past the last closed window, so that a wrong clock neither
holds a case open nor escapes its limit."""

MOST_ACCOUNTS = 200
"""A case takes in no further accounts past this many, so that it cannot creep over the graph."""

MOST_REMEMBERED = 200_000


class Cases:
    """The open cases, as a map from each suspect's key to its case. Cases are never merged.

    Attributes:
        period: The windows over which a case's alerts are limited: a tenth of the horizon, or one.
    """

    def __init__(self) -> None:
        self.period = 1
        self._latest = -NEVER  # a later window comes from a wrong clock, or follows a long silence
        # The case and the window, oldest first. A plain dict would search past every deleted key.
        self._members = OrderedDict[int, tuple[str, int]]()
        self._sizes: Counter[str] = Counter()
        self._alerts: dict[int, dict[str, list[str]]] = {}  # their kinds, by period and by case
        self._follow_ups: Counter[int] = Counter()  # by period

    def find(self, suspects: Sequence[int]) -> str | None:
        """The case that has the first of these suspects, or two others. One more account in common
        is as likely a bystander."""
        cases = Counter(self.of_accounts([*suspects[:1], *suspects]))
        return next((case for case, count in cases.most_common(1) if count > 1), None)

    def of_accounts(self, keys: Iterable[int]) -> list[str]:
        """The case of each that is in one."""
        return [self._members[key][0] for key in keys if key in self._members]

    def recent_kinds(self, case: str, now: int) -> Sequence[str]:
        """The kind of each of its alerts in this window's period."""
        return self._alerts.get(self._period_of(now), {}).get(case, ())

    def recent_follow_ups(self, now: int) -> int:
        """The alerts of this window's period that joined an open case."""
        return self._follow_ups[self._period_of(now)]

    def file(self, case: str, suspects: Sequence[int], now: int, kind: str = "") -> None:
        """Adds an alert. Its `kind` is its strongest pattern, if it has one."""
        self._follow_ups[self._period_of(now)] += case in self._sizes
        kinds = self._alerts.setdefault(self._period_of(now), {}).setdefault(case, [])
        kinds += [kind] * (len(kinds) < ALERTS_PER_CASE)
        for key in suspects:
            current, _ = self._members.get(key, (None, 0))
            if current == case or (current is None and self._sizes[case] < MOST_ACCOUNTS):
                self._sizes[case] += self._members.pop(key, None) is None
                self._members[key] = case, min(now, self._latest)

    def expire(self, now: int) -> None:
        self._latest = now + TRUSTED_PERIODS * self.period
        for period in [each for each in self._alerts if each < now // self.period]:
            del self._alerts[period], self._follow_ups[period]
        while self._members:
            key, (case, window) = next(iter(self._members.items()))
            if window > now - OPEN_PERIODS * self.period and len(self._members) <= MOST_REMEMBERED:
                return
            del self._members[key]
            self._sizes[case] -= 1
            if not self._sizes[case]:
                del self._sizes[case]

    def state(self) -> State:
        recent = [
            [period, self._follow_ups[period], [[case, *kinds] for case, kinds in alerts.items()]]
            for period, alerts in self._alerts.items()
        ]
        return {
            "members": [[key, *each] for key, each in self._members.items()],
            "recent": recent,
            "latest": self._latest,
        }

    def restore(self, state: State) -> None:
        self._members = OrderedDict((key, (case, at)) for key, case, at in state["members"])
        self._latest = state["latest"]
        self._sizes = Counter(case for case, _ in self._members.values())
        self._follow_ups = Counter({period: count for period, count, _ in state["recent"]})
        self._alerts = {
            period: {case: kinds for case, *kinds in alerts}
            for period, _, alerts in state["recent"]
        }

    def _period_of(self, now: int) -> int:
        return min(now, self._latest) // self.period
