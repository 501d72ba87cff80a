"""What each pair of accounts has done with each other, for longer than their edges live."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from eddywatch.stream.edges import Edges
from eddywatch.stream.features.known_fraud import FRAUD_MEMORY, FraudChanges
from eddywatch.stream.features.pauses import PAUSE_UNITS, pauses
from eddywatch.stream.features.table import ExpiringTable
from eddywatch.stream.keys import mix, shard_of
from eddywatch.stream.state import State
from eddywatch.stream.tensors import pick, run_starts

_ROUTINE_PAUSE = math.log1p(5 * PAUSE_UNITS)  # five windows


class PairFeatures:
    """A table with a row for each pair of accounts, and in each column a value for either way."""

    def __init__(self, window_us: int, device: torch.device) -> None:
        self._window_us = window_us
        blank = {name: torch.zeros(2) for name in ("count", "log_amount", "fraud")}
        blank |= {"last_us": torch.tensor(0), "shards": torch.zeros(2, dtype=torch.int16)}
        self._table = ExpiringTable(blank, device)

    def record(self, edges: Edges, now: int, memory: int) -> tuple[Edges, dict[str, Tensor]]:
        """Take in new edges. Gives them with what their pairs' past says, and their features."""
        rows, order, ahead = self._claim(edges.ends, now, now + memory + 1)
        back = ahead ^ 1
        count, total, fraud = (self._table[c].view(-1) for c in ("count", "log_amount", "fraud"))
        log_amount = edges.size.log1p().float()
        before, reverse_before = pick(count, ahead), pick(count, back)
        total_before = pick(total, ahead)
        count.index_add_(0, ahead, torch.ones_like(log_amount))
        total.index_add_(0, ahead, log_amount)
        repeats = pick(count, ahead) - before
        is_known, last_us = before + reverse_before > 0, self._table["last_us"]
        features = {
            "first_contact": (before == 0).float(),
            "pair_before": before.log1p(),
            "reverse_before": reverse_before.log1p(),
            "pair_now": repeats.log1p(),
            "reverse_now": (pick(count, back) - reverse_before).log1p(),
            "pair_pause": pauses(last_us, rows, is_known, order, edges.ts_us, now, self._window_us),
            "amount_for_pair": (log_amount - total_before / before).where(before > 0, 0),
            "pair_fraud": pick(fraud, ahead).log1p(),
            "reverse_fraud": pick(fraud, back).log1p(),
        }
        firsts = run_starts(pick(rows, order))
        earliest = torch.empty_like(firsts).scatter_(0, order, firsts)
        strangers = earliest & ~is_known & (edges.ends[0] != edges.ends[1])
        routine = (before > 0) & (features["amount_for_pair"].abs() < 0.1)
        routine &= features["pair_pause"] > _ROUTINE_PAUSE
        return replace(edges, strangers=strangers, routine=routine), features

    def learn(self, changes: FraudChanges, since: int, now: int) -> None:
        _, _, ahead = self._claim(changes.ends, since, now + FRAUD_MEMORY)
        fraud = self._table["fraud"].view(-1).index_add_(0, ahead, changes.sign)
        fraud[ahead] = pick(fraud, ahead).clamp(min=0)

    def state(self) -> State:
        return self._table.state()

    def restore(self, state: State) -> None:
        self._table.restore(state)

    def _claim(self, ends: Tensor, now: int, until: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each edge's row, a stable order that groups them, and its direction's flat position."""
        lower, higher = torch.minimum(*ends), torch.maximum(*ends)
        keys, order = mix(lower, higher).sort(stable=True)
        keys, pair = keys.unique_consecutive(return_inverse=True)
        rows = pick(self._table.claim(keys, now, until), pair)
        rows = torch.empty_like(rows).scatter_(0, order, rows)
        # A pair's key does not tell whose it is, should the number of workers change.
        self._table["shards"][rows] = shard_of(torch.stack([lower, higher], 1)).short()
        return rows, order, 2 * rows + (ends[0] > ends[1])
