"""Trails and patterns from plain lists, with no links and no bounds.

Only the odds are the product's. They are given an edge's own figures, and follow none of its links.
"""

import math
from dataclasses import dataclass, field
from itertools import product

from eddywatch.models.patterns import pass_through, scatter_gather
from eddywatch.stream.store import odds, sizes, trails
from eddywatch.stream.store.edge import DUST


@dataclass(eq=False)
class Payment:
    at: int
    src: str
    dst: str
    ts_us: int
    amount: float
    edge: object
    own: object
    currency: str | None
    failed: bool
    parts: list = field(default_factory=list)
    """Oldest first, up to itself. Dust has none."""

    novel: bool = False
    trail: list = field(default_factory=list)
    """The payments before it on its best trail, newest first, each with its hop's evidence."""

    receipts: list = field(default_factory=list)
    """All that could have funded it, likewise."""

    @property
    def moves(self):
        return self.src != self.dst and not self.amount <= 0 and not self.failed

    @property
    def is_declined(self):
        return self.failed and self.src != self.dst and not self.amount < 0

    @property
    def scaled(self):
        return self.amount * self.edge["scale"]

    def compares_with(self, other):
        return self.currency == other.currency or math.isnan(self.amount + other.amount)

    @property
    def total(self):
        return sum(part.amount for part in self.parts or [self])

    @property
    def novelty(self):
        return odds.novelty_evidence(self.novel, self.edge["traffic"])


class Reference:
    """The stream of these rows, which `batch` holds from its first edge on."""

    def __init__(self, rows, batch):
        self.batch, self.horizon_us, self.payments = batch, batch.horizon_us, []
        for at, row in enumerate(rows):
            figures = batch.log.edges[at], batch.features[at], row.currency, row.failed
            payment = Payment(at, row.src, row.dst, row.ts_us, row.amount, *figures)
            if payment.moves or payment.is_declined:
                self._join_parts(payment)
            self.payments.append(payment)
            self._trace(payment)

    def recent(self, root, account, end, least=0.0):
        """Newest first. `end` is "src" or "dst"."""
        return [
            each
            for each in self.payments[root.at :: -1]
            if getattr(each, end) == account and each.moves and not each.total < least
            if 0 <= root.ts_us - each.ts_us <= self.horizon_us and each.compares_with(root)
        ]

    def fans(self, root, account, end, size):
        """Of first contacts in any currency, failed or not, each with another account."""
        found, other = [], {"src": "dst", "dst": "src"}[end]
        for each in self.payments[root.at :: -1]:
            is_retried = each.failed and any(
                getattr(p, other) == getattr(each, other) for p in found
            )
            is_first = each.novel and (each.failed or len(each.parts) == 1) and not is_retried
            is_recent = 0 <= root.ts_us - each.ts_us <= self.horizon_us
            is_plain = each.compares_with(root) and not each.failed
            share = each.amount if is_plain else each.scaled / root.edge["scale"]
            if getattr(each, end) == account and is_first and is_recent and not share < DUST * size:
                found.append(each)
        return _stretches(found, 4)

    def _join_parts(self, payment):
        dealings = [p for p in self.payments if {p.src, p.dst} == {payment.src, payment.dst}]
        payment.novel = all(
            p.failed or p.amount == 0 or abs(p.scaled) < DUST * payment.scaled for p in dealings
        )
        if payment.failed:
            return
        payment.parts = [payment]
        for last in [p for p in dealings if p.src == payment.src and p.parts][-1:]:
            ratio = payment.amount / (last.total / len(last.parts))
            if (
                abs(payment.ts_us - last.ts_us) > self.horizon_us / 5
                or last.currency != payment.currency
            ):
                return
            if ratio < DUST:
                payment.parts = []
            elif ratio <= 1 / DUST and len(last.parts) < sizes.MOST_PARTS and not payment.novel:
                payment.parts, payment.novel = [*last.parts, payment], last.novel

    def _trace(self, payment):
        edge, sender = payment.edge, payment.own["sender"]
        if not trails.is_traced(edge, sender):
            return
        density = odds.density_near(
            self.batch.log.edges, payment.at, payment.total, self.horizon_us
        )
        for receipt in self.recent(payment, payment.src, "dst"):
            hop = trails.hop_evidence(receipt.edge, edge, sender, density, self.horizon_us)
            hop = trails.by_habit(hop, edge)
            if receipt.src != payment.dst and hop > trails.HOPELESS:
                payment.receipts.append((receipt, hop))
        extended = [_open(payment, [first, *first[0].trail]) for first in payment.receipts]
        best = max((max(_sums(trail)) for trail in extended), default=0)
        # Cuts add up along a trail, so two can tie. Rounding then decides, and either is right.
        tied = [trail for trail in extended if max(_sums(trail)) > best - 1e-4]
        chosen = payment.at - edge["funding"]
        payment.trail = max(tied, key=lambda trail: trail[0][0].at == chosen, default=[])

    def chain(self, root):
        return max([0, *(root.novelty + each for each in _sums(root.trail)[1:])])

    def cycles(self, root):
        """The evidence of every ring that the payment closes, by its legs."""
        found, paths = {}, [([root], root.novelty)]
        for legs, evidence in paths:
            if legs[-1].src == root.dst:
                origin = odds.origin_evidence(legs[-1].edge, root.edge["traffic"])
                found[tuple(leg.at for leg in legs)] = evidence + origin
            elif len(legs) < trails.MOST_HOPS:
                paths += [
                    ([*legs, receipt], evidence + hop)
                    for receipt, hop in legs[-1].receipts
                    if receipt.src not in [leg.src for leg in legs]
                ]
        return found

    def cycles_on_best_trails(self, root):
        """Those of them that leave the best trail only at the closing payment."""
        paths = [[root, first, *(leg for leg, _ in first.trail)] for first, _ in root.receipts]
        starts = {tuple(leg.at for leg in path[:n]) for path in paths for n in range(len(path) + 1)}
        return {legs: each for legs, each in self.cycles(root).items() if legs in starts}

    def scatter_gather(self, root):
        if not root.trail or root.novelty + root.trail[0][1] <= 0:
            return 0
        (funding, hop), traffic, mules = root.trail[0], root.edge["traffic"], {}
        for other in self.recent(root, root.dst, "dst", DUST * root.total):
            for source, evidence in other.trail[:1]:
                latest = max(source, funding, key=lambda each: each.at)
                evidence += odds.origin_evidence(latest.edge, traffic)
                evidence += odds.novelty_evidence(other.novel, traffic)
                if source.src == funding.src and other.src != root.src and evidence > 0:
                    mules.setdefault(other.src, evidence)
        assert len(mules) < scatter_gather.MOST_MULES
        return root.novelty + hop + sum(mules.values()) if mules else 0

    def instances(self, kind, root, threshold):
        """The legs of every instance of a pattern that stays at one account."""
        paid, earned = (self.recent(root, root.src, end) for end in ("src", "dst"))
        taken = self.recent(root, root.dst, "dst")
        match kind:
            case "fan_in":
                spent = [[root, *fan] for fan in self.fans(root, root.src, "dst", root.amount / 8)]
                found = [legs for legs in spent if _fit(_sum(legs[1:], root), root.amount)]
                found += self.fans(root, root.dst, "dst", root.amount)
            case "fan_out":
                found = self.fans(root, root.src, "src", root.amount)
                funded = product(list(found), earned)
                found += [
                    [*fan, each] for fan, each in funded if _fit(each.amount, _sum(fan, root))
                ]
            case "gather_scatter":
                both = product(_fans(paid, root.amount, 3), _fans(earned, root.amount, 3))
                found = [
                    left + came for left, came in both if _fit(_sum(came, root), _sum(left, root))
                ]
            case "structuring":
                found = [
                    legs
                    for side in (paid, taken)
                    for legs in _stretches([p for p in side if 0.7 <= p.amount / threshold < 1], 3)
                ]
            case "pass_through":
                found = [[each, *legs] for each in earned for legs in _passed_on(each, root, paid)]
        return {tuple(leg.at for leg in legs) for legs in found if root in legs}


def _open(payment, trail):
    """As much of the trail as is short enough, and does not come from the payment's receiver."""
    ends = [n for n, (leg, _) in enumerate(trail) if leg.src == payment.dst]
    return trail[: min([*ends, trails.MOST_HOPS - 1])]


def _sums(trail):
    return [sum(hop for _, hop in trail[: n + 1]) for n in range(len(trail))]


def _sum(legs, root):
    return sum(leg.amount for leg in legs if leg.moves and leg.compares_with(root))


def _fit(came, left):
    return math.isnan(came + left) or 0.7 * came <= left <= 1.05 * came


def _stretches(legs, fewest):
    return [legs[:count] for count in range(fewest, len(legs) + 1)]


def _fans(legs, size, fewest):
    firsts = [leg for leg in legs if leg.novel and len(leg.parts) == 1]
    return _stretches([leg for leg in firsts if not leg.amount < DUST * size], fewest)


def _passed_on(receipt, root, paid):
    if any(
        _fit(*each) for each in product((receipt.amount, receipt.total), (root.amount, root.total))
    ):
        yield [root]
    payees = {}
    for leg in paid:
        if leg.at > receipt.at and leg.parts and leg.total >= DUST * receipt.total:
            payees.setdefault(leg.dst, leg)
    for legs in _stretches([*payees.values()][: pass_through.MOST_PAYEES], 2):
        if _fit(receipt.total, sum(leg.total for leg in legs)):
            yield legs
