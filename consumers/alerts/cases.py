"""Cases: alerts about the same accounts, across windows."""

import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.money import FAR_MORE, is_far_more
from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER

ALERTS_PER_CASE = 3
"""In one period, under a budget. The first alerts carry the evidence, and more only repeat it."""

OPEN_PERIODS = 30
"""An account leaves its case after this many periods without an alert about it. Slow layering
rests for over a week at each hop, and not every hop alerts."""

RECENT_PERIODS = 3
"""For so long after an alert about it, an account is likely still in use by the same scheme."""

TRUSTED_PERIODS = 10
"""An alert counts as at most so far past the last closed window, so that a wrong clock neither
holds a case open nor escapes its limit."""

MOST_ACCOUNTS = 200
"""A case takes in no further accounts past this many, so that it cannot creep over the graph."""

MOST_REMEMBERED = 200_000
"""Accounts in all cases together. That is tens of megabytes."""

ALIKE = 4
"""Amounts within this factor of each other may be the same scheme's money, split or gathered."""

_MOST_SPANS = ALERTS_PER_CASE * (TRUSTED_PERIODS + 2)  # all that can still count against a limit


class Span(NamedTuple):
    """The first and last window, or period, that an alert counts in. They differ for a late record:
    its time lies in the first, and it was scored in the last."""

    first: int
    last: int


class Link(IntEnum):
    """How an account comes to be in an alert, from the closest to the loosest."""

    PARTY = 0
    """It is the sender or the receiver, or what the alert's pattern is about."""

    SHOWN = 1
    """It is in one of the scheme's other payments."""

    NEAR = 2
    """The money's trail, or a payment of about its size, joins it to a party."""

    BUSY = 3
    """It is a party, but deals with so many that this says little."""

    PROBED = 4
    """It is busy, and the sender has just made it a tiny first payment. Many do so, so it may lead
    to a case, and does not become a part of it."""


class Tie(NamedTuple):
    """An account through which an alert may belong to a case."""

    key: int
    amount: float = math.nan
    """Of the payment that it is in, on the stream's scale."""

    link: int = Link.PARTY


class _Member(NamedTuple):
    """An account in a case: its closest tie, and the window of its latest."""

    case_id: str
    window: int
    amount: float
    link: int


_MEMBER = np.dtype([("case_id", "O"), ("window", "i8"), ("amount", "f8"), ("link", "i1")])


class _Alerts(NamedTuple):
    """What is kept of a case's alerts."""

    largest: float = 0.0
    spans: tuple[Span, ...] = ()
    """Those of the latest, in periods."""


_NO_ALERTS = _Alerts()


class Cases:
    """The open cases, as a map from each account's key to its case. Cases are never merged.

    Attributes:
        period: The windows over which a case's alerts are limited: a tenth of the horizon, or one.
    """

    def __init__(self) -> None:
        self.period = 1
        self._latest = -NEVER  # a later window comes from a wrong clock, or follows a long silence
        # Oldest first. A plain dict would search past every deleted key.
        self._members = OrderedDict[int, _Member]()
        self._sizes: Counter[str] = Counter()
        self._alerts: dict[str, _Alerts] = {}
        self._filed: set[str] = set()  # since the last window

    def find(self, ties: Sequence[Tie], window: int) -> str | None:
        """The case that an alert in this window is most closely tied to, if any is close enough."""
        weights: dict[str, float] = defaultdict(float)
        for tie in ties:
            if member := self._members.get(tie.key):
                weights[member.case_id] += self._weight(tie, member, window)
        best = max(weights, key=weights.__getitem__, default=None)
        return best if best and weights[best] >= 1 else None

    def of_accounts(self, keys: Iterable[int]) -> list[str]:
        """The case of each that an alert has shown."""
        members = filter(None, map(self._members.get, keys))
        return [each.case_id for each in members if each.link <= Link.SHOWN]

    def of_payments(
        self, ends: NDArray[np.int64], amounts: NDArray[np.float64], window: int
    ) -> NDArray[np.object_]:
        """The case that each is likely in, or None, from its two accounts [2, n] and its amount."""
        keys, places = np.unique(ends, return_inverse=True)
        nobody = _Member("", 0, math.nan, Link.NEAR)
        members = np.array([*map(self._members.get, keys.tolist(), repeat(nobody))], _MEMBER)
        own = members[places.reshape(ends.shape)]
        is_busy = own["link"] == Link.BUSY
        factor = np.where(is_busy, FAR_MORE, ALIKE)
        is_alike = (amounts <= factor * own["amount"]) & (own["amount"] <= factor * amounts)
        is_alike &= ~is_busy | (own["window"] >= self._recent_from(window))
        links = np.where((own["link"] <= Link.SHOWN) | is_alike, own["link"], len(Link))
        closest = own["case_id"][links.argmin(0), np.arange(len(amounts))]
        return np.where(links.min(0) < len(Link), closest, np.array(None))

    def has_model_alert(self, case_id: str) -> bool:
        """False for one that only rules have alerted in."""
        return case_id in self._alerts

    def largest(self, case_id: str) -> float:
        """The largest amount that has alerted in it, or 0."""
        return self._alerts.get(case_id, _NO_ALERTS).largest

    def room(self, case_id: str, windows: Span) -> int:
        """How many more alerts it may have in the periods of these windows, taken together."""
        first, last = self._periods(windows)
        spans = self._alerts.get(case_id, _NO_ALERTS).spans
        return ALERTS_PER_CASE - sum(each.first <= last and first <= each.last for each in spans)

    def file(self, case_id: str, ties: Sequence[Tie], windows: Span, amount: float) -> None:
        """Adds an alert. Its amount is NaN if it has none."""
        largest, spans = self._alerts.get(case_id, _NO_ALERTS)
        spans = (*spans, self._periods(windows))[-_MOST_SPANS:]
        self._alerts[case_id] = _Alerts(max(largest, amount), spans)
        self._filed.add(case_id)
        self.admit(case_id, ties, windows.last)

    def admit(self, case_id: str, ties: Sequence[Tie], window: int) -> None:
        """Adds an alert's accounts. By itself, that does not count against the case's limit."""
        window = min(window, self._latest)
        for key, amount, link in (each for each in ties if each.link != Link.PROBED):
            new, old = _Member(case_id, window, amount, int(link)), self._members.get(key)
            if old and old.case_id == case_id:
                self._members[key] = new if link <= old.link else old._replace(window=window)
                self._members.move_to_end(key)
            elif self._sizes[case_id] < MOST_ACCOUNTS and (not old or self._moves(old, new)):
                self.remove(key)
                self._members[key] = new
                self._sizes[case_id] += 1

    def expire(self, now: int) -> None:
        self._latest = now + TRUSTED_PERIODS * self.period
        while self._filed:
            if (case_id := self._filed.pop()) not in self._sizes:  # other cases kept its accounts
                self._alerts.pop(case_id, None)
        while self._members:
            key, (_, window, *_) = next(iter(self._members.items()))
            if window > now - OPEN_PERIODS * self.period and len(self._members) <= MOST_REMEMBERED:
                return
            self.remove(key)

    def remove(self, key: int) -> None:
        """Takes an account out of its case, if it has one. A case ends with its last account."""
        if key in self._members:
            case_id = self._members.pop(key).case_id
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
        self._members = OrderedDict((key, _Member(*each)) for key, *each in state["members"])
        self._latest = state["latest"]
        self._sizes = Counter(each.case_id for each in self._members.values())
        self._alerts = {
            case_id: _Alerts(largest, tuple(Span(*each) for each in spans))
            for case_id, largest, spans in state["alerts"]
        }
        self._filed = {*self._alerts}

    def _weight(self, tie: Tie, member: _Member, window: int) -> float:
        """What one account in common says. It takes 1 to join a case, so a bystander is not enough.

        A party to both alerts says 2. Any other says over 1 if its money is of like size in both,
        and else 0.5 if both have shown it. A busy one says 1 if it is recent there, with money of
        the same order. Where an amount is missing, it is taken to be alike for a party and an
        account once shown. Any other that is enough by itself counts twice if it is recent, so that
        a scheme under way beats an old alert on one of its accounts.
        """
        links = sorted([tie.link, member.link])
        factor = FAR_MORE if (is_busy := links[1] >= Link.BUSY) else ALIKE
        is_alike = tie.amount <= factor * member.amount and member.amount <= factor * tie.amount
        is_recent = member.window >= self._recent_from(window)
        if math.isnan(tie.amount + member.amount) and links == [Link.PARTY, Link.SHOWN]:
            is_alike, is_recent = True, False
        if is_busy:
            weight = float(is_alike and is_recent)
        elif links[1] == Link.PARTY:
            weight = 2
        else:
            weight = 1 + 0.5 / sum(links) if is_alike else 0.5 * (links[1] == Link.SHOWN)
        return 2 * weight if is_recent and weight >= 1 else weight

    def _moves(self, old: _Member, new: _Member) -> bool:
        """Whether an account leaves one case for another: if it is more closely tied to that, or is
        a party there and no longer recent in the first."""
        if new.link < old.link or old.link == Link.BUSY:
            return True
        return new.link in (Link.PARTY, Link.BUSY) and old.window < self._recent_from(new.window)

    def _recent_from(self, window: int) -> int:
        return min(window, self._latest) - RECENT_PERIODS * self.period

    def _periods(self, windows: Span) -> Span:
        return Span(*[min(each, self._latest) // self.period for each in windows])


class DraftCases:
    """The open cases as they would be with some more alerts. It changes none of them."""

    def __init__(self, cases: Cases) -> None:
        self._open, self._new, self._added = cases, Cases(), Counter[str]()
        self._new.period = cases.period

    def find(self, ties: Sequence[Tie], window: int) -> str | None:
        return self._open.find(ties, window) or self._new.find(ties, window)

    def of_accounts(self, keys: Sequence[int]) -> list[str]:
        return self._open.of_accounts(keys) + self._new.of_accounts(keys)

    def has_model_alert(self, case_id: str) -> bool:
        return self._open.has_model_alert(case_id) or self._new.has_model_alert(case_id)

    def largest(self, case_id: str) -> float:
        return max(self._open.largest(case_id), self._new.largest(case_id))

    def room(self, case_id: str, windows: Span) -> int:
        return self._open.room(case_id, windows) - self._added[case_id]

    def file(self, case_id: str, ties: Sequence[Tie], windows: Span, amount: float) -> None:
        self._new.file(case_id, ties, windows, amount)
        self._added[case_id] += 1

    def admit(self, case_id: str, ties: Sequence[Tie], window: int) -> None:
        self._new.admit(case_id, ties, window)


def is_new_money(cases: Cases | DraftCases, case_id: str, amount: float) -> bool:
    """Whether no model has alerted in this case, or this is `FAR_MORE` money than has."""
    return not cases.has_model_alert(case_id) or is_far_more(amount, cases.largest(case_id))
