"""The arrival features: what is known of a transaction and its two accounts as it comes.

They count in seconds, whatever the window. Compiled code writes them as a record, and models read
them as a row of numbers, by name.

>>> ARRIVAL_FEATURES[:2], ARRIVAL_FEATURES[-1]
(('sender.sent_5m', 'sender.sent_1h'), 'transaction.wait_s')
"""

import math

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import compiled
from eddywatch.stream.store.edge import scaled
from eddywatch.stream.store.memory import DEFAULT_HORIZON_US
from eddywatch.stream.store.records import Records
from eddywatch.stream.times import DAY_US, HOUR_US, parse_duration

SCALES = ("5m", "1h", "1d", "7d", "30d")
"""Each sum is kept at these half-lives: card testing takes minutes, and a salary a month."""

HALF_LIVES_US = np.array([parse_duration(each) for each in SCALES], np.float64)
DAY, WEEK, MONTH = (SCALES.index(each) for each in ("1d", "7d", "30d"))

COUNT, STRANGERS, VOLUME = range(3)
_SUMS = (("sent", "received"), ("new_receivers", "new_senders"), ("paid", "earned"))

# Each field's shape, and the names of its numbers. A dimension of two is by role.
_OF_PARTY = {
    "sums": ((3, 2, len(SCALES)), [f"{n}_{s}" for names in _SUMS for n in names for s in SCALES]),
    "fraud": ((2, 3), [f"fraud_{name}_{s}" for name in _SUMS[COUNT] for s in SCALES[DAY:]]),
    "fraud_share": ((3,), [f"fraud_share_{s}" for s in SCALES[DAY:]]),  # of its month in this role
    "fraud_recency": ((2,), [f"fraud_recency_{s}" for s in SCALES[DAY:MONTH]]),  # over the next's
    # This amount, and its mean amounts lately, over its month's mean in this role.
    "over_mean": ((3,), [f"over_mean_{s}" for s in ("now", *SCALES[DAY:MONTH])]),
    # The count and the volume of its first contacts, dust aside, from the scale of a day on.
    "novel": (
        (2, 2, len(SCALES) - DAY),
        [f"novel_{n}_{s}" for n in (*_SUMS[COUNT], *_SUMS[VOLUME]) for s in SCALES[DAY:]],
    ),
    "usual": ((2,), ["usual_paid", "usual_earned"]),
    # This amount against its largest, and against its latest first contact, with the time since.
    **{
        name: ((2,), [f"{name}_{role}" for role in _SUMS[VOLUME]])
        for name in ("above_largest", "above_novel", "since_novel")
    },
    "novel_share": ((2,), [f"novel_share_{role}" for role in _SUMS[COUNT]]),  # in about a month
    "share_of_day": ((2,), [f"share_of_day_{role}" for role in _SUMS[VOLUME]]),  # this amount's
    **{name: ((), [name]) for name in ("unusual_amount", "usual_hour", "pause_s", "age_s")},
}
_OF_TRANSACTION = (
    "amount",
    "refund",
    "self_transfer",
    "hour",
    "weekday",
    "novel",
    "acquainted",
    "pair_count",
    "reverse_count",
    "pair_usual",
    "amount_for_pair",
    "pair_pause_s",
    "pair_fraud",
    "reverse_fraud",
    # Of its best trail: see `trails`. The share and the wait are at the last hop.
    "trail_hops",
    "trail_evidence",
    "share_passed_on",
    "wait_s",
)

_PARTY = np.dtype([(field, "f4", shape) for field, (shape, _) in _OF_PARTY.items()])
FEATURES = np.dtype(
    [("sender", _PARTY), ("receiver", _PARTY), *((name, "f4") for name in _OF_TRANSACTION)]
)

ARRIVAL_FEATURES = (
    *(
        f"{party}.{name}"
        for party in ("sender", "receiver")
        for _, names in _OF_PARTY.values()
        for name in names
    ),
    *(f"transaction.{name}" for name in _OF_TRANSACTION),
)
"""The name of each number in a record. One that is unknown, as a missing amount is, is NaN."""

KNOWN_FRAUD = frozenset(name for name in ARRIVAL_FEATURES if "fraud" in name)
"""Those that come from labels."""

_COLUMNS = {name: column for column, name in enumerate(ARRIVAL_FEATURES)}


def pace_of(horizon_us: int) -> float:
    """What the half-lives are multiplied by. A short horizon is for quick schemes, which stand out
    only against habits that are as quick."""
    return min(horizon_us / DEFAULT_HORIZON_US, 1.0)


def new_features(edges: Records) -> Records:
    """For these edges, with what each says by itself filled in. Amounts are log(1 + x)."""
    features = np.zeros(len(edges), FEATURES)
    _describe(edges, features)
    return features


@compiled
def _describe(edges: Records, features: Records) -> None:
    for row in range(len(edges)):
        edge, own = edges[row], features[row]
        own.amount, own.refund = math.log1p(abs(scaled(edge))), edge.amount < 0
        own.self_transfer = edge.ends[0] == edge.ends[1]
        own.hour = edge.ts_us % DAY_US / HOUR_US
        own.weekday = (edge.ts_us // DAY_US + 3) % 7  # 1970 began on a Thursday


def as_rows(features: Records, names: tuple[str, ...] = ARRIVAL_FEATURES) -> NDArray[np.float32]:
    """[transactions, names]."""
    rows = features.view(np.float32).reshape(-1, len(ARRIVAL_FEATURES))
    return rows if names == ARRIVAL_FEATURES else rows[:, [_COLUMNS[name] for name in names]]
