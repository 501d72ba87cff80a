"""Reduces a case's evidence to a graph that is small enough to draw."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from eddywatch.consumers.report.records import Payment, TransactionJson, accounts_of, payment_of
from eddywatch.models.explain.wording import count, sums

MOST_ALIKE = 9
"""Past this many accounts with the same counterparties, the rest are merged into one node. Such
accounts are always merged if they have no payment with the first suspect."""

_MOST_PARALLEL = 8
_MOST_CURRENCIES = 2


@dataclass(frozen=True)
class CaseEdge:
    """An edge of a case's graph: one or more payments in the same direction, drawn as one arrow."""

    src: str
    dst: str
    payments: dict[int, TransactionJson]
    """The payments, by their number in time order."""

    alerted: bool
    implied: str | None
    """The currency that all the graph's payments have, which its label leaves out."""

    @property
    def several(self) -> bool:
        return len(self.payments) > 1

    @property
    def order(self) -> str:
        return f"{min(self.payments)}{'+' * self.several}"

    @property
    def amount(self) -> str:
        """The money that moved, by currency, and the attempts that failed."""
        records = [*self.payments.values()]
        moved = [each for each in records if not each.get("failed")]
        if not self.several:
            total = _total(records, self.implied)
            return total if moved else f"{total} declined".strip()
        total, failed = _total(moved, self.implied), len(records) - len(moved)
        paid = f"{total} in {len(moved)}" if total else count(len(moved), "payment")
        return ", ".join([paid] * bool(moved) + [f"{failed} declined"] * bool(failed))


@dataclass(frozen=True)
class CaseGraph:
    """The graph of a case's payments, with similar accounts merged."""

    edges: list[CaseEdge]
    merged: dict[str, list[str]]
    """The accounts that are drawn as one node, by the name of the first."""


def case_graph(
    numbered: dict[int, TransactionJson], alerted: Collection[Payment], suspect: str
) -> CaseGraph:
    """Builds the graph. Parallel payments share an edge, unless there is room to draw each."""
    evidence = [*numbered.values()]
    named = {suspect, *accounts_of([each for each in evidence if payment_of(each) in alerted])}
    merged = _merged_accounts(evidence, named, suspect)
    stand_in = {account: account for account in accounts_of(evidence)}
    stand_in |= {account: first for first, members in merged.items() for account in members}
    roomy = len(accounts_of(evidence)) == 2 and len(evidence) <= _MOST_PARALLEL
    arrows = defaultdict[tuple[str, str, int], dict[int, TransactionJson]](dict)
    for number, record in numbered.items():
        src, dst = (stand_in[record[end]] for end in ("src", "dst"))
        arrows[src, dst, number if roomy and src != dst else 0][number] = record
    currency, *others = {record.get("currency") for record in evidence}
    implied = None if others else currency
    edges = [
        CaseEdge(
            src, dst, payments, any(payment_of(e) in alerted for e in payments.values()), implied
        )
        for (src, dst, _), payments in arrows.items()
    ]
    return CaseGraph(edges, merged)


def _total(records: list[TransactionJson], implied: str | None) -> str:
    """Nothing where an amount is missing, or there are more currencies than a label holds."""
    amounts = [(each["amount"], each.get("currency")) for each in records]
    fits = 0 < len({currency for _, currency in amounts}) <= _MOST_CURRENCIES
    total = sums(amounts) if fits and all(amount is not None for amount, _ in amounts) else ""
    return total.removesuffix(f" {implied}") if implied else total


def _merged_accounts(
    evidence: list[TransactionJson], named: set[str], suspect: str
) -> dict[str, list[str]]:
    alike = defaultdict[tuple[frozenset[str], frozenset[str]], list[str]](list)
    for account in accounts_of(evidence):
        senders = frozenset(each["src"] for each in evidence if each["dst"] == account)
        receivers = frozenset(each["dst"] for each in evidence if each["src"] == account)
        alike[senders, receivers].append(account)
    merged = []
    for (senders, receivers), group in alike.items():
        most = MOST_ALIKE if suspect in senders | receivers else 1
        room = max(most - 1 - len(named.intersection(group)), 0)
        merged.append([account for account in group if account not in named][room:])
    return {members[0]: members for members in merged if len(members) > 1}
