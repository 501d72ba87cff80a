"""Cash-outs: the payments that take flagged money on from the account that received it."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.ties import is_busy
from eddywatch.models.explain.assessment import Assessment
from eddywatch.models.explain.evidence import Account, Reason, legs_at, sum_of
from eddywatch.models.explain.wording import span
from eddywatch.stream.compiled import compiled
from eddywatch.stream.edges import RECEIVER
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.edge import scaled, takes_part
from eddywatch.stream.store.features import COUNT, WEEK
from eddywatch.stream.store.records import Records
from eddywatch.stream.store.trails import BUSY
from eddywatch.stream.typologies.roles import Role

MOST_PARTS = 5
"""A cash-out is at least a fifth of the receipt. The receipt is spent once less than that is left,
so it has at most so many."""

WHOLE, MOST_PASSED_ON = 0.8, 1.1
"""From the first share of a receipt, a payment takes all of it but a cut. Over the second share of
all that the account has had from the scheme, it is other money."""

SOON = 0.3
"""Of the horizon, so three days by default. Later, most payments of a smaller size are honest."""

MOST_FOLLOWED, MOST_EACH = 10_000, 8
"""Accounts whose receipts are followed, and the receipts of one."""

_MOST_PEERS = 1  # other payments of such a size in a week, for one to a known payee to stand out
_MARKS = 1 << 18  # so that at most 4% of other accounts share a mark with one that is followed


@dataclass(frozen=True)
class Receipt:
    """A payment that has alerted, seen from its receiver."""

    case_id: str
    typology: str
    payer_role: Role
    payer: int
    account: int
    """These two are keys."""

    number: int
    """Its edge's."""

    ts_us: int
    unit: int
    amount: float
    received: float
    """With the scheme's other payments to the account. These two are in that unit."""

    def involves(self, accounts: set[int]) -> bool:
        return self.payer in accounts or self.account in accounts


class CashOuts:
    """The receipts that the models have flagged within the horizon, and their cash-outs.

    Balances are not known, so an account's next payments that `_stand_out` are taken to spend a
    receipt. A busy account's are not followed. A followed account's key marks a place in a table,
    which rules out nearly all the rows of a batch at once.

    Attributes:
        found: The receipt of each cash-out by its edge's number, until its window is decided.
    """

    def __init__(self) -> None:
        self.found: dict[int, Receipt] = {}
        self._left: dict[int, dict[Receipt, float]] = {}  # of each receipt, by its account
        self._is_marked = np.zeros(_MARKS, bool)

    def find(self, batch: Batch) -> dict[int, Receipt]:
        """Those of a batch, by row. It may have come before, and then gives no less."""
        if not (self._left or self.found):
            return {}
        senders = batch.transactions["src_key"]
        if not len(rows := self._is_marked[senders & _MARKS - 1].nonzero()[0]):
            return {}
        by_sender: dict[int, list[int]] = defaultdict(list)
        for row, sender in zip(rows.tolist(), senders[rows].tolist(), strict=True):
            by_sender[sender].append(row)
        for account in by_sender.keys() & self._left.keys():
            own = np.array(by_sender[account])
            for receipt in self._left[account]:
                self._spend(receipt, batch, own)
        numbered = zip(rows.tolist(), batch.numbers[rows].tolist(), strict=True)
        return {row: self.found[number] for row, number in numbered if number in self.found}

    def follow(
        self, each: Explanation, case_id: str, batch: Batch, senders: NDArray[np.int64]
    ) -> dict[int, Receipt]:
        """Takes an alert on a row of this batch. Gives the rows that cash it out."""
        leg, account = each.leg, each.leg.receiver.key
        receipts = each.subject.of_party(RECEIVER)["sums"][COUNT, RECEIVER, WEEK]
        is_shop = is_busy(leg.edge)[RECEIVER] or receipts >= BUSY
        if is_shop or not (leg.moved or 0) > 0 or leg.sender == leg.receiver or not each.funds:
            return {}
        if len(left := self._left.setdefault(account, {})) >= MOST_EACH:
            return {}
        role, number = each.roles.get(leg.sender, "source"), int(batch.numbers[each.row])
        money = int(leg.edge["unit"]), float(leg.edge["amount"]), each.funds.received
        receipt = Receipt(
            case_id, each.typology, role, leg.sender.key, account, number, leg.ts_us, *money
        )
        left[receipt], self._is_marked[account & _MARKS - 1] = receipt.amount, True
        (rows,) = (senders == account).nonzero()
        return dict.fromkeys(self._spend(receipt, batch, rows), receipt)

    def expire(self, batch: Batch, end_us: int) -> None:
        """When the window of this batch, which ends at this time, has been decided."""
        if self.found:  # one that was erased is in no batch, and goes when it has left the log
            numbers = np.array([*self.found])
            waiting = numbers[~np.isin(numbers, batch.numbers) & (numbers >= batch.log.first)]
            self.found = {number: self.found[number] for number in waiting.tolist()}
        for account in [*self._left][:-MOST_FOLLOWED]:
            del self._left[account]
        since_us = end_us - batch.horizon_us
        self._keep(lambda each, left: each.ts_us >= since_us and left > 0)

    def erase(self, accounts: set[int]) -> None:
        self.found = {n: each for n, each in self.found.items() if not each.involves(accounts)}
        self._keep(lambda each, _: not each.involves(accounts))

    def state(self) -> State:
        lefts = (pair for own in self._left.values() for pair in own.items())
        return {
            "left": [[left, *astuple(each)] for each, left in lefts],
            "found": [[number, *astuple(self.found[number])] for number in sorted(self.found)],
        }

    def restore(self, state: State) -> None:
        self.found, self._left = {number: Receipt(*each) for number, *each in state["found"]}, {}
        for left, *fields in state["left"]:
            self._left.setdefault((each := Receipt(*fields)).account, {})[each] = left
        self._mark()

    def _keep(self, is_kept: Callable[[Receipt, float], bool]) -> None:
        lefts = (pair for own in self._left.values() for pair in own.items())
        if dropped := [each for each, left in lefts if not is_kept(each, left)]:
            for each in dropped:
                del self._left[each.account][each]
                if not self._left[each.account]:
                    del self._left[each.account]
            self._mark()

    def _mark(self) -> None:
        """Afresh, and so without the accounts that are no longer followed."""
        accounts = [*self._left, *(each.account for each in self.found.values())]
        self._is_marked[:] = False
        self._is_marked[np.array(accounts, np.int64) & _MARKS - 1] = True

    def _spend(self, receipt: Receipt, batch: Batch, rows: NDArray[np.int64]) -> list[int]:
        """Gives those of its account's payments that cash it out, and takes them off it."""
        left, least, log = self._left[receipt.account], receipt.amount / MOST_PARTS, batch.log
        if not len(rows) or receipt.number < log.first:
            return []
        money = receipt.ts_us, receipt.unit, receipt.amount, receipt.received
        positions, after, spent = batch.numbers[rows] - log.first, receipt.number - log.first, []
        fits = _stand_out(log.edges, positions, after, *money, batch.horizon_us)
        for row, position in zip(rows[fits].tolist(), positions[fits].tolist(), strict=True):
            if not left[receipt]:
                break
            if log.first + position not in self.found:
                self.found[log.first + position] = receipt
                spent.append(row)
                rest = left[receipt] - float(log.edges[position]["amount"])
                left[receipt] = rest * (rest >= least)
        return spent


@compiled
def _stand_out(
    edges: Records,
    positions: NDArray[np.int64],
    after: int,
    ts_us: int,
    unit: int,
    amount: float,
    received: float,
    horizon_us: int,
) -> NDArray[np.bool_]:
    """Whether each of an account's payments could be a `Receipt`'s money, is no habit of the
    account's, and has two of three signs: it is `SOON`, `WHOLE`, or above the usual amount."""
    fits = np.zeros(len(positions), np.bool_)
    for place, at in enumerate(positions):
        if at <= after:
            continue
        edge, wait_us = edges[at], edges[at].ts_us - ts_us
        is_of_size = amount / MOST_PARTS <= edge.amount <= MOST_PASSED_ON * received
        could_be = takes_part(edge) and edge.unit == unit and 0 <= wait_us <= horizon_us
        is_odd = edge.novel or (edge.peers <= _MOST_PEERS and not edge.routine)
        is_large = scaled(edge) > math.exp(edge.traffic.log_amount)
        signs = (wait_us <= SOON * horizon_us) + (edge.amount >= WHOLE * amount) + is_large
        fits[place] = could_be and is_of_size and is_odd and signs >= 2
    return fits


def as_cash_out(each: Explanation, receipt: Receipt, *, has_evidence: bool) -> Explanation:
    """With the reason `cash_out`. Without the evidence to alert by itself, it has no other."""
    leg, log = each.leg, each.subject.log
    came = legs_at(log, [receipt.number - log.first]) if receipt.number >= log.first else []
    received = sum_of(came, "money") + (f" from {came[0].sender}" if came else "")
    text = (
        f"{leg.sender} sent {sum_of([leg], 'money')} on to {leg.receiver} within"
        f" {span(leg.ts_us - receipt.ts_us)} of receiving {received}, which has alerted"
    )
    reason = Reason("cash_out", text, [leg.sender], [*came, leg])
    if has_evidence:
        if any({*own.evidence} == {*reason.evidence} for own in each.reasons):  # so it is told
            reason = replace(reason, text=f"{leg.sender}'s receipt of {received} has alerted")
        return each.with_reason(reason)
    roles: dict[Account, Role] = {leg.sender: "mule"}
    payee: Role = "counterparty" if is_busy(leg.edge)[RECEIVER] else "mule"
    others = [(leg.receiver, payee), *((one.sender, receipt.payer_role) for one in came)]
    roles |= sorted(others, key=lambda pair: pair[1] == "counterparty")
    return replace(
        each, reasons=[reason], assessment=Assessment(receipt.typology, roles, [*came, leg])
    )
