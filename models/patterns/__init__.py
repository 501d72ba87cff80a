"""Named shapes of laundering, searched for backwards in time from each new transaction."""

from torch import Tensor

from eddywatch.models.patterns.fans import fan_in, fan_out
from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import Matches
from eddywatch.models.patterns.paths import chains_and_cycles, scatter_gather
from eddywatch.models.patterns.structuring import structuring
from eddywatch.stream.graph.snapshot import Snapshot

KINDS = ("cycle", "chain", "scatter_gather", "fan_in", "fan_out", "structuring")

__all__ = ["KINDS", "Matches", "evidence_of", "find_patterns"]


def find_patterns(snapshot: Snapshot, reporting_threshold: float) -> dict[str, Matches]:
    """For each of `KINDS`, the best instance that each new transaction completes or extends."""
    flows = Flows(snapshot)
    chains, cycles, hops = chains_and_cycles(flows)
    found = cycles, chains, scatter_gather(flows, hops), fan_in(flows), fan_out(flows)
    return dict(zip(KINDS, (*found, structuring(flows, reporting_threshold)), strict=True))


def evidence_of(patterns: dict[str, Matches], snapshot: Snapshot) -> Tensor:
    """[`KINDS`, new transactions]: each one's evidence, which is 0 where it has no match."""
    evidence = snapshot.features.new_zeros(len(KINDS), len(snapshot.edges) - snapshot.first_new)
    for row, matches in zip(evidence, patterns.values(), strict=True):
        if len(matches):
            row[matches.roots - snapshot.first_new] = matches.evidence
    return evidence.index_select(1, snapshot.new - snapshot.first_new)
