"""How much likelier laundering is than chance to make transactions line up.

All *evidence* is a log-likelihood ratio in nats, so that of separate facts adds up. Two amounts are
compared in their own unit, and an amount with an account's sums once it is `edge.scaled`.
"""

import math

from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.edges import RECEIVER
from eddywatch.stream.store.edge import are_comparable
from eddywatch.stream.store.features import COUNT, DAY, HALF_LIVES_US, VOLUME, WEEK
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.traffic import UNITS

LEAST_PASSED_ON, MOST_PASSED_ON = 0.7, 1.05
"""Money passes through an account when what leaves is this share of what came."""

BROAD_DENSITY = 0.2
"""Of log amounts. It is never taken for less: a rare size is no coincidence, since whoever receives
large sums also pays them."""

_USUAL_CUT = 0.07  # a launderer's loss at one hop, exponentially distributed
_PROMPT_UNITS = 0.1  # a launderer's wait is log-uniform from about this to the horizon
_NOVEL_IN_SCHEMES = 0.85
_COMPARABLE = 4.0  # amounts within this factor are of one size
_SAMPLE = 128  # the latest edges, from which the density of amounts is taken
_LEAST_SAMPLE = 32  # for a rare unit, whose few edges may all be one scheme's
_ALIKE, _NEAR = 0.025, 0.15  # shares of an amount: the first finds popular ones, the second a mode


@inlined
def passes_on(came: float, left: float) -> bool:
    """Whether these amounts could be the same money. A missing amount rules nothing out."""
    return not ((left < LEAST_PASSED_ON * came) | (left > MOST_PASSED_ON * came))


@compiled
def amount_evidence(came: float, left: float, density: float) -> float:
    """How much closer two amounts are than any two would be, given `density_near` one of them."""
    if math.isnan(came + left):
        return 0.0
    if not passes_on(came, left):
        return -math.inf
    return -math.log(_USUAL_CUT * density) - abs(math.log(came / left)) / _USUAL_CUT


@compiled
def density_near(edges: Records, at: int, amount: float, horizon_us: int) -> float:
    """The density of log amounts near this one, in the stream just before an edge, in its unit.

    Popular amounts, such as round ones, often meet by chance. Two alike may be the scheme's own.
    """
    if math.isnan(amount):
        return BROAD_DENSITY
    alike, near, since_us = -2, -2, edges[at].ts_us - horizon_us
    root, sample = edges[at], _SAMPLE
    for other in range(max(at - _SAMPLE, 0), at):
        edge = edges[other]
        apart, counts = abs(edge.amount - amount), (edge.parts == 1) & (edge.ts_us >= since_us)
        if not are_comparable(edge, root):
            counts, sample = False, sample - 1
        alike += counts & (apart <= _ALIKE * amount)
        near += counts & (apart <= _NEAR * amount)
    return max(max(alike / _ALIKE, near / _NEAR) / (2 * max(sample, _LEAST_SAMPLE)), BROAD_DENSITY)


@compiled
def time_evidence(
    wait_us: int, novel: bool, others: float, traffic: Record, horizon_us: int
) -> float:
    """That two transactions of an account belong together, and did not just happen to fall so near.

    Args:
        wait_us: The time between them.
        novel: Whether the one that might be a coincidence was with a stranger.
        others: The account's `rivals` of that one.
        traffic: The later one's.
        horizon_us: The longest wait.
    """
    unit_us = horizon_us / UNITS
    prompt_us = _PROMPT_UNITS * unit_us
    rate = 1 / min(traffic.watched_us + unit_us, horizon_us)  # for having this one, at the least
    rate += others / exposure_us(traffic.watched_us + prompt_us, WEEK, traffic)
    in_schemes = _NOVEL_IN_SCHEMES if novel else 1 - _NOVEL_IN_SCHEMES
    spread_us = (max(wait_us, 0) + prompt_us) * math.log(UNITS / _PROMPT_UNITS)
    return math.log(in_schemes / (spread_us * rate))


@compiled
def rivals(
    party: Record, role: int, novel: bool, amount: float, ago_us: int, traffic: Record
) -> float:
    """An account's other transactions that are like one of some time ago, halving in a week.

    They are in the same role, of about its size or more, and with strangers if and only if it was.
    """
    count, volume = party.novel[0, role, WEEK - DAY], party.novel[1, role, WEEK - DAY]
    if not novel:
        count = party.sums[COUNT, role, WEEK] - count
        volume = party.sums[VOLUME, role, WEEK] - volume
    own = faded(ago_us, WEEK, traffic)
    return comparable(count - own, volume - own * amount, amount)


@compiled
def funding_evidence(
    receipt: Record, is_whole: bool, payment: Record, account: Record, horizon_us: int
) -> float:
    """`time_evidence` that a receipt funded a payment, by itself or with its earlier parts.

    Each running total is another chance of a coincidence, so one of n parts has 1/n of the odds.
    A repeated payer's rivals are all the account's receipts that are as large as a part.
    """
    came, parts = (receipt.total, receipt.parts) if is_whole else (receipt.amount, 1)
    came, wait_us, traffic = came * receipt.scale, payment.ts_us - receipt.ts_us, payment.traffic
    if receipt.parts > 1:
        count, volume = account.sums[COUNT, RECEIVER, WEEK], account.sums[VOLUME, RECEIVER, WEEK]
        own = faded(wait_us, WEEK, traffic)
        others = comparable(count - own * parts, volume - own * came, came / parts)
    else:
        others = rivals(account, RECEIVER, receipt.novel, came, wait_us, traffic)
    novel = receipt.novel and parts == receipt.parts  # a later part alone is no first contact
    return time_evidence(wait_us, novel, others, traffic, horizon_us) - math.log(max(parts, 1))


@compiled
def weekly(party: Record, role: int, amount: float) -> float:
    """An account's transactions in this role of about this size or more, halving in a week."""
    return comparable(party.sums[COUNT, role, WEEK], party.sums[VOLUME, role, WEEK], amount)


@compiled
def comparable(count: float, volume: float, amount: float) -> float:
    """At most how many of some transactions are of about this size or more, given their volume.

    This is Markov's inequality. Dust adds to a count, and not to a volume.
    """
    most = _COMPARABLE * volume / amount
    return max(most if most < count else count, 0.0)


@compiled
def faded(ago_us: int, scale: int, traffic: Record) -> float:
    """What a transaction of some time ago counts for in a fading sum."""
    return math.exp(-math.log(2) * max(ago_us, 0) / (traffic.pace * HALF_LIVES_US[scale]))


@compiled
def exposure_us(watched_us: float, scale: int, traffic: Record) -> float:
    """The time for which a fading sum has counted: it is the sum divided by a steady rate."""
    mean_life_us = traffic.pace * HALF_LIVES_US[scale] / math.log(2)
    return float(-mean_life_us * math.expm1(-watched_us / mean_life_us))


@compiled
def novelty_evidence(novel: bool, traffic: Record) -> float:
    """What it says that a transaction is between strangers, or that it is not."""
    return log_odds(novel, _NOVEL_IN_SCHEMES, min(max(traffic.novel, 0.02), 0.85))


@compiled
def origin_evidence(payment: Record, traffic: Record) -> float:
    """That a trail leads back to this payment's sender, of all who have paid anything."""
    return math.log(max(traffic.live / (1 + payment.peers), 1.0))


@inlined
def log_odds(holds: bool, in_schemes: float, otherwise: float) -> float:
    """What it says that something holds, or does not, given how often it does in either case."""
    return math.log(in_schemes / otherwise if holds else (1 - in_schemes) / (1 - otherwise))
