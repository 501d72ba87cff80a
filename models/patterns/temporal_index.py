"""Each account's transactions in the order of time."""

import torch
from torch import Tensor

from eddywatch.models.patterns.matches import NO_LEG
from eddywatch.stream.tensors import pick, spans

TICK_BITS = 36


class TemporalIndex:
    """An index of some live transactions: by the account at one end, and then by time."""

    def __init__(self, accounts: Tensor, ticks: Tensor, members: Tensor, nodes: int) -> None:
        accounts = accounts.index_select(0, members)
        self._codes, order = _codes(accounts, ticks.index_select(0, members)).sort(stable=True)
        self._members = members.index_select(0, order)
        self.counts = accounts.bincount(minlength=nodes)
        self._starts = self.counts.cumsum(0) - self.counts

    def latest(self, accounts: Tensor, ticks: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """Each account's last `limit` up to its tick, end to end: whose each is, and which."""
        ends, counts = self._until(accounts, ticks)
        asker, place = spans(ends - counts.clamp_(max=limit), counts)
        return asker, pick(self._members, place)

    def latest_padded(self, accounts: Tensor, ticks: Tensor, limit: int) -> Tensor:
        """The same as [accounts, limit], newest first and padded with `NO_LEG`."""
        if not len(self._members):
            return accounts.new_full((len(accounts), limit), NO_LEG)
        ends, counts = self._until(accounts, ticks)
        back = torch.arange(1, limit + 1, device=ends.device)
        found = pick(self._members, (ends.unsqueeze(1) - back).clamp_(min=0))
        return found.masked_fill_(back > counts.unsqueeze(1), NO_LEG)

    def _until(self, accounts: Tensor, ticks: Tensor) -> tuple[Tensor, Tensor]:
        ends = torch.searchsorted(self._codes, _codes(accounts, ticks), right=True)
        return ends, ends - pick(self._starts, accounts)


def _codes(accounts: Tensor, ticks: Tensor) -> Tensor:
    return ticks.add(accounts, alpha=1 << TICK_BITS)
