"""Cases: alerts about the same accounts, across windows."""

from collections import Counter, OrderedDict
from collections.abc import Sequence

from eddywatch.stream.state import State

OPEN_WINDOWS = 20
"""An account leaves its case after this many windows without an alert about it."""

MOST_ACCOUNTS = 200
"""A case takes in no further accounts past this many, so that it cannot creep over the graph."""

MOST_REMEMBERED = 200_000


class Cases:
    """The open cases, as a map from each suspect's key to its case. Cases are never merged."""

    def __init__(self) -> None:
        # The case and the window, oldest first. A plain dict would search past every deleted key.
        self._members = OrderedDict[int, tuple[str, int]]()
        self._sizes: Counter[str] = Counter()

    def find(self, suspects: Sequence[int]) -> str | None:
        """The case that has the first of these suspects, or two others. One more account in common
        is as likely a bystander."""
        votes = [*suspects[:1], *suspects]
        cases = Counter(self._members[key][0] for key in votes if key in self._members)
        return next((case for case, count in cases.most_common(1) if count > 1), None)

    def file(self, case: str, suspects: Sequence[int], now: int) -> None:
        for key in suspects:
            current, _ = self._members.get(key, (None, 0))
            if current == case or (current is None and self._sizes[case] < MOST_ACCOUNTS):
                self._sizes[case] += self._members.pop(key, None) is None
                self._members[key] = case, now

    def expire(self, now: int) -> None:
        while self._members:
            key, (case, window) = next(iter(self._members.items()))
            if window > now - OPEN_WINDOWS and len(self._members) <= MOST_REMEMBERED:
                return
            del self._members[key]
            self._sizes[case] -= 1
            if not self._sizes[case]:
                del self._sizes[case]

    def state(self) -> State:
        return {"members": [[key, *entry] for key, entry in self._members.items()]}

    def restore(self, state: State) -> None:
        self._members = OrderedDict((key, (case, at)) for key, case, at in state["members"])
        self._sizes = Counter(case for case, _ in self._members.values())
