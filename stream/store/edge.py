"""An edge of the log: one transaction, what was known when it came, and links to earlier edges.

An edge never changes once its batch is in. So whatever follows links from it sees only its past,
however much has arrived since. A link is the distance back to the other edge, or 0 for none.
"""

import numpy as np

from eddywatch.stream.compiled import inlined
from eddywatch.stream.store.table import Records

EDGE = np.dtype(
    [
        ("ts_us", "i8"),
        # The latest time among this edge and all before it. A walk may stop where it is too old.
        ("clock_us", "i8"),
        # The keys of the sender and the receiver. Every field of two is by role, as this one is.
        ("ends", "i8", 2),
        ("amount", "f8"),  # NaN where there is none
        ("previous", "i4", 2),  # the sender's previous payment, and the receiver's previous receipt
        ("opposite", "i4", 2),  # the sender's latest receipt, and the receiver's latest payment
        ("previous_in_pair", "i4"),  # this sender's previous payment to this receiver
        ("trail_start", "i4"),  # the oldest edge of its trail, which the log keeps for its sake
        ("age_s", "f4", 2),  # the time since each account was first seen
        # For each of the two, the strangers that it has paid and been paid by, halving in a month.
        ("strangers", "f4", (2, 2)),
        ("stranger", "?"),  # whether it is the first dealing between the two that is remembered
    ],
    align=True,
)

NONE = -1
"""The position of no edge."""


@inlined
def follow(position: int, link: int) -> int:
    """Where a link of the edge at this position leads, unless that has left the log."""
    return position - link if 0 < link <= position else NONE


@inlined
def link_to(number: int, earlier: int) -> int:
    """The link between the edges with these numbers. Numbers count from 1, and 0 is none."""
    return number - earlier if earlier and number - earlier < 2**31 else 0


@inlined
def latest_of(edges: Records, position: int, party: int, role: int) -> int:
    """The last edge up to this one, in which the account that is its `party` had this role."""
    return position if role == party else follow(position, edges[position].opposite[party])
