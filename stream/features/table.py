"""Rows of numbers by 64-bit key, which are forgotten when they expire."""

from collections.abc import Mapping

import torch
from torch import Tensor

from eddywatch.stream.state import State
from eddywatch.stream.tensors import locate, pick, stable_order, which

_RUN_RATIO = 8
_SHORT_RUN = 4096
_EARLIEST = torch.iinfo(torch.int64).min


class ExpiringTable:
    """A dictionary that is read and written a batch of keys at a time, on any device.

    The keys lie in a few sorted runs, each much shorter than the one before, so that a batch
    costs in proportion to itself and only logarithmically to the table. It costs least if its keys
    are in order. An expired key counts as absent at once; its row is reused once its run is next
    merged. Until it expires, a key keeps its row. Row 0 belongs to no key and stays zero.
    """

    def __init__(self, blank: Mapping[str, Tensor], device: torch.device) -> None:
        """`blank` has one row of zeros for each column, which gives its shape and type."""
        blank = {**blank, "expires": torch.tensor(0)}
        self._device = device
        self._columns = {name: row[None].to(device) for name, row in blank.items()}
        self._runs: list[Tensor] = []  # each [2, n]: keys in order, and their rows
        self._free = torch.zeros(0, dtype=torch.int64, device=device)
        self._now = _EARLIEST  # of the last claim

    def __getitem__(self, column: str) -> Tensor:
        return self._columns[column]

    def __len__(self) -> int:
        """The number of rows in use, some of which may have expired."""
        return sum(run.shape[1] for run in self._runs)

    def find(self, keys: Tensor, now: int) -> Tensor:
        """Each key's row, or row 0."""
        rows = self._rows(keys)
        return rows * (pick(self["expires"], rows) > now)

    def claim(self, keys: Tensor, now: int, until: int, found: Tensor | None = None) -> Tensor:
        """The rows of these distinct keys, blank for new ones, kept before window `until`.

        `now` never goes back. `found` is what `find` has just given for them, if it was asked.
        """
        rows, self._now = self.find(keys, now) if found is None else found, now
        new = which(rows == 0)
        fresh = self._allocate(len(new))
        rows = rows.scatter(0, new, fresh)
        self["expires"].scatter_(0, rows, pick(self["expires"], rows).clamp_(min=until))
        if len(new):
            self._add_run(torch.stack([pick(keys, new), fresh]), now)
        return rows

    def erase(self, keys: Tensor) -> None:
        """Blanks these keys' rows, which makes them expire."""
        rows = self._rows(keys)
        self._blank(rows)
        self["expires"].index_fill_(0, rows[rows > 0], _EARLIEST)

    def state(self) -> State:
        """The keys that have not expired, in order, and a copy of their rows."""
        keys, rows = self._merged([self._free.new_zeros(2, 0), *self._runs], self._now)[0]
        return {"keys": keys} | {name: self[name].index_select(0, rows) for name in self._columns}

    def restore(self, state: State) -> None:
        keys = state["keys"].to(self._device)
        for name, column in self._columns.items():
            self._columns[name] = torch.cat([column[:1], state[name].to(self._device)])
        rows = torch.arange(1, len(keys) + 1, device=self._device)
        self._runs = [torch.stack([keys, rows])] if len(keys) else []
        self._free, self._now = rows[:0], _EARLIEST

    def _rows(self, keys: Tensor) -> Tensor:
        """A key that came back after it expired may be in two runs, and the later one counts."""
        rows = torch.zeros_like(keys)
        for run_keys, run_rows in map(torch.unbind, self._runs):
            found, place = locate(run_keys, keys)
            rows = pick(run_rows, place).where(found, rows)
        return rows

    def _blank(self, rows: Tensor) -> None:
        for column in self._columns.values():
            column.index_fill_(0, rows, 0)

    def _allocate(self, count: int) -> Tensor:
        """Free rows are blank."""
        if count > len(self._free):
            size = len(self["expires"])
            more = max(count - len(self._free), size // 4)
            for name, column in self._columns.items():
                self._columns[name] = torch.cat([column, column.new_zeros(more, *column.shape[1:])])
            fresh = torch.arange(size, size + more, device=self._device)
            self._free = torch.cat([self._free, fresh])
        rows, self._free = self._free[:count], self._free[count:]
        return rows

    def _add_run(self, run: Tensor, now: int) -> None:
        runs, length = [run], run.shape[1]
        while self._runs and self._runs[-1].shape[1] < max(_RUN_RATIO * length, _SHORT_RUN):
            runs.append(self._runs.pop())
            length += runs[-1].shape[1]
        run, freed = self._merged(runs, now)
        self._runs.append(run)
        if len(freed):
            self._blank(freed)
            self._free = torch.cat([freed, self._free])

    def _merged(self, runs: list[Tensor], now: int) -> tuple[Tensor, Tensor]:
        """One run of the keys that have not expired, and the rows of those that have."""
        keys, rows = torch.cat(runs, 1).unbind()
        expired = pick(self["expires"], rows) <= now
        order = stable_order(keys)
        kept = pick(order, which(~pick(expired, order)))
        return torch.stack([pick(keys, kept), pick(rows, kept)]), pick(rows, which(expired))
