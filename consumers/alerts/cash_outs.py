"""Cash-outs: the payments that take flagged money on from the account that received it."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.consumers.alerts.ties import is_busy
from eddywatch.models.explain.assessment import Assessment
from eddywatch.models.explain.evidence import Account, Reason, legs_at, sum_of
from eddywatch.models.explain.wording import span
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch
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
    receipt. A busy account's are not followed. A batch costs one dictionary look-up for each row.

    Attributes:
        found: The receipt of each cash-out by its edge's number, until its window is decided.
    """

    def __init__(self) -> None:
        self.found: dict[int, Receipt] = {}
        self._left: dict[int, dict[Receipt, float]] = {}  # of each receipt, by its account

    def find(self, batch: Batch) -> dict[int, Receipt]:
        """Those of a batch, by row. It may have come before, and then gives no less."""
        keys = batch.transactions["src_key"].tolist() if self._left else []
        if not self._left.keys().isdisjoint(keys):
            rows = np.flatnonzero(np.fromiter(map(self._left.__contains__, keys), bool, len(keys)))
            senders = batch.transactions["src_key"][rows]
            for account in np.unique(senders).tolist():
                for receipt in self._left[account]:
                    self._spend(receipt, batch, rows[senders == account])
        if not self.found or self.found.keys().isdisjoint(numbers := batch.numbers.tolist()):
            return {}
        rows = np.flatnonzero(np.isin(batch.numbers, [*self.found]))
        return {row: self.found[numbers[row]] for row in rows.tolist()}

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
        left[receipt] = receipt.amount
        return dict.fromkeys(
            self._spend(receipt, batch, np.flatnonzero(senders == account)), receipt
        )

    def expire(self, batch: Batch, end_us: int) -> None:
        """When the window of this batch, which ends at this time, has been decided."""
        if self.found:  # one that was erased is in no batch, and goes when it has left the log
            numbers = np.array([*self.found])
            waiting = numbers[~np.isin(numbers, batch.numbers) & (numbers >= batch.log.first)]
            self.found = {number: self.found[number] for number in waiting.tolist()}
        self._left = dict([*self._left.items()][-MOST_FOLLOWED:])
        self._keep(lambda each, left: each.ts_us >= end_us - batch.horizon_us and left > 0)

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

    def _keep(self, is_kept: Callable[[Receipt, float], bool]) -> None:
        self._left = {
            account: kept
            for account, own in self._left.items()
            if (kept := {each: left for each, left in own.items() if is_kept(each, left)})
        }

    def _spend(self, receipt: Receipt, batch: Batch, rows: NDArray[np.int64]) -> list[int]:
        """Gives those of its account's payments that cash it out, and takes them off it."""
        left, least = self._left[receipt.account], receipt.amount / MOST_PARTS
        if not left[receipt] or receipt.number < batch.log.first:
            return []
        rows = rows[batch.numbers[rows] > receipt.number]
        edges = batch.log.edges[batch.positions[rows]]
        fits = _stand_out(edges, receipt, batch.horizon_us)
        spent = []
        for row, amount in zip(rows[fits].tolist(), edges["amount"][fits].tolist(), strict=True):
            if (number := int(batch.numbers[row])) not in self.found:
                self.found[number] = receipt
                spent.append(row)
                left[receipt] = (rest := left[receipt] - amount) * (rest >= least)
                if not left[receipt]:
                    break
        return spent


def _stand_out(edges: Records, receipt: Receipt, horizon_us: int) -> NDArray[np.bool_]:
    """Whether each of an account's payments could be this receipt's money, is no habit of the
    account's, and has two of three signs: it is `SOON`, `WHOLE`, or above the usual amount."""
    waits_us, amounts = edges["ts_us"] - receipt.ts_us, edges["amount"]
    fits = (receipt.amount / MOST_PARTS <= amounts) & (amounts <= MOST_PASSED_ON * receipt.received)
    fits &= (waits_us >= 0) & (waits_us <= horizon_us) & (edges["unit"] == receipt.unit)
    fits &= ~edges["failed"] & (edges["ends"][:, SENDER] != edges["ends"][:, RECEIVER])
    fits &= edges["novel"] | (edges["peers"] <= _MOST_PEERS) & ~edges["routine"]
    is_large = amounts * edges["scale"] > np.exp(edges["traffic"]["log_amount"])
    signs = waits_us <= SOON * horizon_us, amounts >= WHOLE * receipt.amount, is_large
    return fits & (np.sum(signs, 0) >= 2)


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
