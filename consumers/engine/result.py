"""What came of one window."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from eddywatch.models.scorer import Scored
from eddywatch.stream.edges import Edges
from eddywatch.stream.labels import Verdict
from eddywatch.stream.transactions import Transactions


@dataclass(frozen=True)
class Result:
    """Among several workers each has its part, and the leader's has all the alerts."""

    index: int
    transactions: Transactions
    """Those that were scored, in time order: all but the duplicates."""

    duplicates: int
    score: NDArray[np.float64]
    detectors: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    late: int = 0
    """Of those that were scored, how many missed their own window."""

    live_edges: int = 0
    live_accounts: int = 0
    affected_accounts: int = 0
    payment_memory_shortfall: int = 0
    """For want of capacity, its payments will be forgotten this many windows too soon."""

    alerts: list[dict[str, Any]] = field(default_factory=list)
    withheld: int = 0
    """Had the evidence, but not the budget, or their case had alerts enough."""

    suppressed: int = 0
    """Had the evidence, but an account on the allow-list."""

    unmatched: Sequence[Verdict] = ()
    """Verdicts that fell due, on alerts that were never raised or are long forgotten."""

    @property
    def alerted(self) -> Transactions:
        """The transaction of each alert, with its label."""
        wanted = Transactions.from_records([alert["transaction"] for alert in self.alerts])
        order = (keys := self.transactions.payment_keys).argsort()
        return self.transactions.take(order[keys.searchsorted(wanted.payment_keys, sorter=order)])

    @classmethod
    def of(cls, scored: Scored) -> Self:
        snapshot, blended = scored.found.snapshot, scored.blended
        own_windows = snapshot.edges.ts_us[snapshot.new] // snapshot.window_us
        is_late = (own_windows < snapshot.index) | (not snapshot.elapsed)
        return cls(
            index=snapshot.index,
            transactions=snapshot.transactions,
            duplicates=snapshot.duplicates,
            score=blended.score.cpu().numpy(),
            detectors={name: each.cpu().numpy() for name, each in blended.detectors.items()},
            late=int(is_late.sum()),
            live_edges=len(snapshot.border.at_home(snapshot.edges.ids)),
            live_accounts=len(snapshot.graph.nodes),
            affected_accounts=len(scored.found.affected.nodes),
            payment_memory_shortfall=snapshot.payment_memory_shortfall,
        )

    def joined(self, *others: "Result") -> Self:
        """With the other workers' parts."""
        if not others:
            return self
        parts: list[Result] = [self, *others]
        transactions = Transactions.concat([part.transactions for part in parts])
        order = Edges.of(transactions, 0, 0, torch.device("cpu")).in_time_order().numpy()
        counts = "duplicates", "late", "live_edges", "live_accounts", "affected_accounts"
        totals: dict[str, Any] = {name: sum(getattr(p, name) for p in parts) for name in counts}
        return replace(
            self,
            transactions=transactions.take(order),
            score=np.concatenate([part.score for part in parts])[order],
            detectors={
                name: np.concatenate([part.detectors[name] for part in parts])[order]
                for name in self.detectors
            },
            **totals,
        )
