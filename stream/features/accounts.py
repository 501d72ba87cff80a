"""Each account's sums by window, and the features of a snapshot that follow from them."""

from itertools import chain

import torch
from torch import Tensor

from eddywatch.stream.edges import Edges
from eddywatch.stream.features import ACCOUNT_FEATURES, CONSTANT
from eddywatch.stream.features.pauses import pauses
from eddywatch.stream.features.table import ExpiringTable
from eddywatch.stream.state import State
from eddywatch.stream.store.known_fraud import FRAUD_MEMORY, FraudChanges
from eddywatch.stream.tensors import pick, run_starts, which

EVER, LATELY = 0.98, 0.7
"""What a window leaves of a sum. Even "ever" fades, so that features do not grow with uptime."""

OLDEST_AGE = 100
"""In windows. Ages stop here, for the same reason."""

# Each sum has a value as sender and a value as receiver.
_SUMS = {
    "count": EVER,
    "log_amount": EVER,
    "log_amount_squared": EVER,
    "count_lately": LATELY,
    "new": EVER,
    "new_lately": LATELY,
    "new_now": 0.0,
    "fraud": EVER,
    "fraud_lately": LATELY,
    "failed": EVER,  # of "count", and in no sum of amounts
}


def _sums_from(first: str, last: str) -> slice:
    return slice([*_SUMS].index(first), [*_SUMS].index(last) + 1)


_OF_AMOUNTS = _sums_from("count", "log_amount_squared")
_OF_TRANSACTIONS = _sums_from("count", "new_now")
_FAILED = _sums_from("failed", "failed")
_OF_LABELS = _sums_from("fraud", "fraud_lately")


class AccountFeatures:
    """Decayed sums for each account. Decay is applied when a row is read, so silence is free."""

    def __init__(self, window_us: int, device: torch.device) -> None:
        self._window_us = window_us
        clocks = ("born", "seen", "seen_before", "summed", "last_us")
        blank = {"sums": torch.zeros(len(_SUMS), 2), **dict.fromkeys(clocks, torch.tensor(0))}
        self._table = ExpiringTable({**blank, "active": torch.tensor(False)}, device)
        self._decay = torch.tensor(list(_SUMS.values()), device=device)
        self._decay_by_age = self._decay ** torch.arange(FRAUD_MEMORY, device=device)[:, None]

    def record(
        self, edges: Edges, strangers: Tensor, failed: Tensor, legs: Tensor, now: int, memory: int
    ) -> tuple[Tensor, Tensor]:
        """Take in some ends of new edges, each given as twice its edge's position plus its role.

        Gives their rows, and [legs, 2]: how unusual the amount is for each, and its pause. An
        attempt that `failed` counts, and its amount becomes no habit.
        """
        edge = legs >> 1
        keys, order = edges.ends.T.take(legs).sort(stable=True)
        keys, group = keys.unique_consecutive(return_inverse=True)
        account = torch.empty_like(group).scatter_(0, order, group)
        rows = self._table.claim(keys, now, now + memory + 1)
        is_known = pick(self._table["active"], rows)
        self._see(rows, now)

        sums, log_amount = self._sums(rows, now), pick(edges.size.log1p().float(), edge)
        slots = 2 * account + (legs & 1)
        habits = sums[:, _OF_AMOUNTS].clone()
        habits[:, :1].sub_(sums[:, _FAILED]).clamp_(min=0)
        habit = habits.transpose(0, 1).flatten(1).index_select(1, slots)
        unusual = _standard_score(log_amount, *habit)
        if (failed := pick(failed, edge)).any():
            sums[:, _FAILED] += _by_role(slots, failed[None].float(), len(rows))
            log_amount = log_amount.masked_fill(failed, 0)
        one, new = torch.ones_like(log_amount), pick(strangers, edge).float()
        added = torch.stack([one, log_amount, log_amount.square(), one, new, new, new])
        sums[:, _OF_TRANSACTIONS] += _by_role(slots, added, len(rows))
        self._store(rows, sums, now)

        rows, is_known = pick(rows, account), pick(is_known, account)
        last_us, ts_us = pick(self._table["last_us"], rows), pick(edges.ts_us, edge)
        pause = pauses(last_us, rows, is_known, order, ts_us, self._window_us)
        # A late one leaves the last time as it is, unless that came from a clock that ran ahead.
        stands = (ts_us < last_us) & (last_us < (now + 1) * self._window_us)
        latest = pick(order, which(run_starts(group).roll(-1)))
        last_us = pick(last_us.where(stands, ts_us), latest)
        self._table["last_us"].index_copy_(0, pick(rows, latest), last_us)
        return rows, torch.stack([unusual, pause], 1)

    def learn(self, changes: FraudChanges, legs: Tensor, since: int, now: int) -> None:
        """Takes in some ends of these changes. They find their accounts as of window `since`."""
        ends, sign, age = (
            torch.tensor(each, device=legs.device)
            for each in (changes.ends, changes.sign, now - changes.since)
        )
        keys, account = ends.T.take(legs).unique(return_inverse=True)
        rows = self._table.claim(keys, since, now + FRAUD_MEMORY)
        sums, slots = self._sums(rows, now), 2 * account + (legs & 1)
        added = (sign * self._decay[_OF_LABELS, None] ** age)[:, legs >> 1]
        sums[:, _OF_LABELS] = (sums[:, _OF_LABELS] + _by_role(slots, added, len(rows))).clamp(min=0)
        self._store(rows, sums, now)

    def rows_of(self, keys: Tensor, now: int) -> Tensor:
        return self._table.find(keys, now)

    def features(self, rows: Tensor, live: Tensor, degrees: Tensor, now: int) -> Tensor:
        """X [accounts, `ACCOUNT_FEATURES`].

        `live` [4, 2, accounts] holds totals by role over the live graph: transactions in this
        window, in all ten, and then their amounts likewise.
        """
        sums = dict(zip(_SUMS, self._sums(rows, now).permute(1, 2, 0).contiguous(), strict=True))
        count_now, count_live, amount_now, amount_live = live
        born, seen, before = (
            self._table[clock].index_select(0, rows) for clock in ("born", "seen", "seen_before")
        )
        clocks = (now - torch.stack([born, seen.where(seen < now, before)])).clamp(max=OLDEST_AGE)
        logged = {
            ("sent_now", "received_now"): count_now,
            ("sent_live", "received_live"): count_live,
            ("sent_ever", "received_ever"): sums["count"],
            ("age", "quiet"): clocks,
            ("paid_now", "earned_now"): amount_now,
            ("paid_live", "earned_live"): amount_live,
            ("new_receivers_now", "new_senders_now"): sums["new_now"],
            ("new_receivers_lately", "new_senders_lately"): sums["new_lately"],
            ("new_receivers_ever", "new_senders_ever"): sums["new"],
            ("neighbours",): degrees[None],
            ("fraud_sent_ever", "fraud_received_ever"): sums["fraud"],
            ("fraud_sent_lately", "fraud_received_lately"): sums["fraud_lately"],
        }
        fraud = torch.cat([sums["fraud"], sums["fraud_lately"]])
        earlier = torch.cat([sums["count"], sums["count_lately"]]) - count_now.repeat(2, 1)
        usual = sums["log_amount"] / ((sums["count"] - sums["failed"]).clamp_(min=0) + 1e-6)
        groups = {
            tuple(chain(*logged)): torch.cat([*logged.values()]).log1p_(),
            ("usual_paid", "usual_earned"): usual,
            (
                "fraud_share_sent_ever",
                "fraud_share_received_ever",
                "fraud_share_sent_lately",
                "fraud_share_received_lately",
            ): (fraud / (earlier.clamp(min=0) + 1)).clamp(max=1),
            (CONSTANT,): torch.ones_like(usual[:1]),
        }
        named = dict(zip(chain(*groups), chain(*groups.values()), strict=True))
        return torch.stack([named[name] for name in ACCOUNT_FEATURES]).T

    def erase(self, keys: Tensor) -> None:
        self._table.erase(keys)

    def state(self) -> State:
        return self._table.state()

    def restore(self, state: State) -> None:
        self._table.restore(state)

    def _see(self, rows: Tensor, now: int) -> None:
        table = self._table
        if len(new := rows[~pick(table["active"], rows)]):
            for clock in "born", "seen", "seen_before":
                table[clock].index_fill_(0, new, now)
            table["active"].index_fill_(0, new, True)
        seen, before = pick(table["seen"], rows), pick(table["seen_before"], rows)
        table["seen_before"].index_copy_(0, rows, seen.where(seen < now, before))
        table["seen"].index_fill_(0, rows, now)

    def _sums(self, rows: Tensor, now: int) -> Tensor:
        age = (now - self._table["summed"].index_select(0, rows)).clamp_(0, FRAUD_MEMORY - 1)
        decay = self._decay_by_age.index_select(0, age)
        return self._table["sums"].index_select(0, rows).mul_(decay[:, :, None])

    def _store(self, rows: Tensor, sums: Tensor, now: int) -> None:
        self._table["sums"].index_copy_(0, rows, sums)
        self._table["summed"].index_fill_(0, rows, now)


def _by_role(slots: Tensor, values: Tensor, accounts: int) -> Tensor:
    """Totals [accounts, K, 2] of values [K, legs], each in the slot 2 * account + role."""
    totals = values.new_zeros(len(values), 2 * accounts).index_add_(1, slots, values)
    return totals.view(len(totals), accounts, 2).transpose(0, 1)


def _standard_score(value: Tensor, count: Tensor, total: Tensor, squares: Tensor) -> Tensor:
    """How far a value lies from a habit, in deviations. A short history counts for less."""
    mean = total / (count + 1e-6)
    variance = ((squares - total * mean).clamp(min=0) + 1) / (count + 1)
    return ((value - mean) * (variance + 0.01).rsqrt() * count / (count + 1)).asinh()
