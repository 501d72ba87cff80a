"""An edge of the log: one transaction, what was known when it came, and links to earlier edges.

An edge never changes once its batch is in. So whatever follows links from it sees only its past,
however much has arrived since. A link is the distance back to the other edge, or 0 for none.
"""

import math

import numpy as np

from eddywatch.stream.compiled import fetch, inlined
from eddywatch.stream.store.records import Record, Records

TRAFFIC = np.dtype(
    [
        ("watched_us", "i8"),  # for how long the stream has run
        ("pace", "f4"),  # see `features.pace_of`
        ("live", "f4"),  # about how many edges the horizon holds
        ("crowd", "f4", 2),  # the accounts that have lately begun a burst of first contacts
        # The next five are means over the latest edges, and the last two of them over novel ones.
        ("log_amount", "f4"),
        ("on_the_hour", "f4"),
        ("novel", "f4"),
        ("fresh", "f4", 2),
        ("acquainted", "f4"),
        ("is_mixed", "?"),  # whether any edge so far has failed, or been in another unit
    ],
    align=True,
)
"""What is usual in the whole stream as of an edge. See `traffic`."""

# What a walk reads at each step comes first, so that it shares a cache line or two.
EDGE = np.dtype(
    [
        ("ts_us", "i8"),
        # The latest time among this edge and all before it. A walk may stop where it is too old.
        ("clock_us", "i8"),
        ("amount", "f8"),  # in its unit, and NaN where there is none
        ("total", "f8"),  # with the earlier parts of the same payment
        ("size_class", "i1"),  # of the total
        ("parts", "u1"),  # so far, with this one. It is 0 for dust, which is no part of a payment.
        ("hops", "u1"),  # how many edges its trail has, with this one
        ("novel", "?"),  # whether the two had dealt in nothing but dust before its first part
        ("funding", "i4"),  # the receipt before it on its trail
        # Every field of two is by role, as these are.
        ("previous", "i4", 2),  # the sender's previous payment, and the receiver's previous receipt
        ("larger", "i4", 2),  # the latest of those that is of a higher size class
        ("unit", "i4"),  # the code of the amount's currency: see `stream.money`
        ("scale", "f4"),  # from that unit to the scale of all statistics: see `scales`
        ("ends", "i8", 2),  # the keys of the sender and the receiver
        ("hop_evidence", "f4"),  # that the receipt funded it
        # Of the other receipts, one whose trail leads back to the receiver, or else the next best.
        ("runner_up", "i4"),
        ("runner_up_evidence", "f4"),
        ("trail_start", "i4"),  # the oldest edge of its trail, which the log keeps for its sake
        ("opposite", "i4", 2),  # the sender's latest receipt, and the receiver's latest payment
        ("previous_in_pair", "i4"),  # this sender's previous payment to this receiver
        ("previous_part", "i4"),  # the part before it. Dust hands this link on to the next part.
        ("peers", "f4"),  # the sender's other payments of such a size, halving in a week
        ("forwards", "f4"),  # the sender's earlier edges that are `is_forward`, halving in a month
        ("forwarded", "f4"),  # and their volume
        ("age_s", "f4", 2),  # the time since each account was first seen
        # For each of the two, the strangers that it has paid and been paid by, halving in a month.
        ("strangers", "f4", (2, 2)),
        ("stranger", "?"),  # whether it is the first dealing between the two that is remembered
        ("acquainted", "?"),  # for a novel one, whether the two share a recent counterparty
        ("routine", "?"),  # whether it is the pair's usual payment, days after their last
        ("is_forward", "?"),  # whether it plainly passes a receipt on, by habit or not
        ("failed", "?"),  # whether it was an attempt that moved no money
        ("retried", "?"),  # whether a failed attempt has already counted as their first contact
        ("currency", "i4"),  # the code of its own, before any conversion
        ("original", "f8"),  # its amount in that, or 0 if it was not converted
        ("traffic", TRAFFIC),
    ],
    align=True,
)

DUST = 1 / 50
"""An amount is dust beside one of which it is less than this share. A twentieth part is not."""

WALKED_BYTES = 64
"""What a walk reads of each edge: all before `ends`."""

NONE = -1
"""The position of no edge."""


@inlined
def follow(position: int, link: int) -> int:
    """Where a link of the edge at this position leads, unless that has left the log."""
    return position - link if 0 < link <= position else NONE


@inlined
def fetch_linked(edges: Records, position: int, link: int, size: int) -> None:
    """Has the first bytes of the edge that a link leads to brought into the cache."""
    fetch(edges, max(position - link, 0), size)


@inlined
def link_to(number: int, earlier: int) -> int:
    """The link between the edges with these numbers. Numbers count from 1, and 0 is none."""
    return number - earlier if earlier and number - earlier < 2**31 else 0


@inlined
def latest_of(edges: Records, position: int, party: int, role: int) -> int:
    """The last edge up to this one, in which the account that is its `party` had this role."""
    edge = edges[position]
    is_own = (role == party) | (edge.ends[0] == edge.ends[1])
    return position if is_own else follow(position, edge.opposite[party])


@inlined
def takes_part(edge: Record) -> bool:
    """Whether it moves money to another account, as no refund, zero, self-transfer or failed
    attempt does."""
    return bool((edge.ends[0] != edge.ends[1]) & (not edge.amount <= 0) & (not edge.failed))


@inlined
def is_declined(edge: Record) -> bool:
    """Whether it is a failed attempt to pay another account. Cards are tested with zeros too."""
    return bool(edge.failed & (edge.ends[0] != edge.ends[1]) & (not edge.amount < 0))


@inlined
def are_comparable(one: Record, other: Record) -> bool:
    """Whether their amounts are in one unit. A missing amount rules nothing out, and nor does one
    from before the stream named any currency."""
    is_unnamed = not (one.unit and other.unit)
    return bool(one.unit == other.unit or is_unnamed or math.isnan(one.amount + other.amount))


@inlined
def scaled(edge: Record) -> float:
    """Its amount as the accounts', the pairs' and the stream's statistics count it."""
    return edge.amount * edge.scale


@inlined
def original_of(edge: Record) -> float:
    """Its amount in its own currency."""
    return edge.original if edge.original else edge.amount


@inlined
def is_first_contact(edge: Record) -> bool:
    """Whether it is the first dealing between its two accounts, dust aside."""
    return bool(edge.novel & (edge.parts == 1))
