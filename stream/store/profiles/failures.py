"""The profile of failed attempts: how many of each account's have failed lately."""

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import in_place, inlined
from eddywatch.stream.store.profiles.fading import DAY_S, HOUR_S, MONTH_S, left, pause_s
from eddywatch.stream.store.profiles.usage import Moment
from eddywatch.stream.store.records import Record, Records
from eddywatch.stream.store.table import Table, claim, look_ahead

OF_ACCOUNT = [
    ("refused_by", "i8"),  # the receiver of its latest attempt, if that failed
    ("attempts", "f8", (2, 3)),  # by role, and by an hour, a day and a month
    ("failures", "f8", (2, 3)),
]


@in_place
def record_failures(
    accounts: Table, edges: Records, ends: NDArray[np.int64], moment: Moment, features: Records
) -> None:
    """Takes in whether each attempt failed, and writes the features of that.

    `ends` [2, rows] are the edges' own.
    """
    for row in range(len(edges)):
        look_ahead(accounts, ends[0], row)
        look_ahead(accounts, ends[1], row)
        edge, own = edges[row], features[row]
        sender = _counted(accounts, edge, 0, moment)
        own.failed, own.is_retry = edge.failed, sender.refused_by == edge.ends[1]
        sender.refused_by = edge.ends[1] if edge.failed else 0
        own.sender_failures_1h, own.sender_failures_1d = _lately(sender, 0)
        own.sender_failure_share_1h, own.sender_failure_share_30d = _shares(sender, 0)
        receiver = _counted(accounts, edge, 1, moment)
        own.receiver_failures_1h, own.receiver_failures_1d = _lately(receiver, 1)
        own.receiver_failure_share_1h, own.receiver_failure_share_30d = _shares(receiver, 1)


@inlined
def _counted(accounts: Table, edge: Record, role: int, moment: Moment) -> Record:
    account = claim(accounts, edge.ends[role], edge.ts_us, moment.accounts_until_us)
    pause = pause_s(account, edge.ts_us)
    for scale, half_life_s in enumerate((HOUR_S, DAY_S, MONTH_S)):
        share_left = left(pause, moment.pace * half_life_s)
        for side in range(2):
            account.attempts[side, scale] *= share_left
            account.failures[side, scale] *= share_left
        account.attempts[role, scale] += 1
        account.failures[role, scale] += edge.failed
    return account


@inlined
def _lately(account: Record, role: int) -> tuple[float, float]:
    return account.failures[role, 0], account.failures[role, 1]


@inlined
def _shares(account: Record, role: int) -> tuple[float, float]:
    failures, attempts = account.failures, account.attempts
    return failures[role, 0] / attempts[role, 0], failures[role, 2] / attempts[role, 2]
