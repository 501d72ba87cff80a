"""What a case's drawing shows: its evidence, thinned to what a small picture can carry."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from eddywatch.consumers.report.casebook import Payment, Record, accounts_of, payment_of
from eddywatch.models.explain.wording import money

MOST_ALIKE = 9
"""Past this many accounts with the same partners, the rest are drawn as one. Those that have no
dealings with the first suspect are background, and always are."""

_MOST_PARALLEL = 8


@dataclass(frozen=True)
class Flow:
    """One arrow."""

    src: str
    dst: str
    payments: dict[int, Record]
    """By their number in the order of time."""

    alerted: bool

    @property
    def several(self) -> bool:
        return len(self.payments) > 1

    @property
    def order(self) -> str:
        return f"{min(self.payments)}{'+' * self.several}"

    @property
    def amount(self) -> str:
        amounts = [each["amount"] for each in self.payments.values()]
        total = "" if None in amounts else money(sum(amounts))
        if not self.several:
            return total
        return f"{total} in {len(amounts)}" if total else f"{len(amounts)} payments"


@dataclass(frozen=True)
class Sketch:
    flows: list[Flow]
    crowds: dict[str, list[str]]
    """The accounts that are drawn as one, by the name of the first."""


def sketch(evidence: list[Record], alerted: Collection[Payment], suspect: str) -> Sketch:
    """Payments the same way between two accounts share an arrow, unless there is room for all."""
    named = {suspect, *accounts_of([each for each in evidence if payment_of(each) in alerted])}
    crowds = _crowds(evidence, named, suspect)
    stand_in = {account: account for account in accounts_of(evidence)}
    stand_in |= {account: first for first, crowd in crowds.items() for account in crowd}
    roomy = len(accounts_of(evidence)) == 2 and len(evidence) <= _MOST_PARALLEL
    arrows = defaultdict[tuple[str, str, int], dict[int, Record]](dict)
    for number, record in enumerate(evidence, 1):
        src, dst = (stand_in[record[end]] for end in ("src", "dst"))
        arrows[src, dst, number if roomy and src != dst else 0][number] = record
    flows = [
        Flow(src, dst, payments, any(payment_of(each) in alerted for each in payments.values()))
        for (src, dst, _), payments in arrows.items()
    ]
    return Sketch(flows, crowds)


def _crowds(evidence: list[Record], named: set[str], suspect: str) -> dict[str, list[str]]:
    alike = defaultdict[tuple[frozenset[str], frozenset[str]], list[str]](list)
    for account in accounts_of(evidence):
        senders = frozenset(each["src"] for each in evidence if each["dst"] == account)
        receivers = frozenset(each["dst"] for each in evidence if each["src"] == account)
        alike[senders, receivers].append(account)
    crowds = []
    for (senders, receivers), group in alike.items():
        most = MOST_ALIKE if suspect in senders | receivers else 1
        room = max(most - 1 - len(named.intersection(group)), 0)
        crowds.append([account for account in group if account not in named][room:])
    return {crowd[0]: crowd for crowd in crowds if len(crowd) > 1}
