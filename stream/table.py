"""Rows of numbers by 64-bit key, which are forgotten when they expire."""

from collections.abc import Mapping

import torch
from torch import Tensor

from eddywatch.stream.arrays import locate, merging_order
from eddywatch.stream.state import State

_RUN_RATIO = 8
_SHORT_RUN = 4096


class Table:
    """A dictionary that is read and written a batch of keys at a time, on any device.

    The keys lie in a few sorted runs, each much shorter than the one before, so that a batch
    costs in proportion to itself and only logarithmically to the table. An expired key counts as
    absent at once; its row is reused once its run is next merged. Until it expires, a key keeps
    its row. Row 0 belongs to no key and stays zero.
    """

    def __init__(self, blank: Mapping[str, Tensor], device: torch.device) -> None:
        """`blank` has one row of zeros for each column, which gives its shape and type."""
        blank = {**blank, "expires": torch.tensor(0)}
        self._device = device
        self._columns = {name: row[None].to(device) for name, row in blank.items()}
        self._runs: list[Tensor] = []  # each [2, n]: keys in order, and their rows
        self._free = torch.zeros(0, dtype=torch.int64, device=device)

    def __getitem__(self, column: str) -> Tensor:
        return self._columns[column]

    def __len__(self) -> int:
        """The number of rows in use, some of which may have expired."""
        return sum(run.shape[1] for run in self._runs)

    def find(self, keys: Tensor, now: int) -> Tensor:
        """Each key's row, or row 0."""
        rows = self._rows(keys)
        return rows * (self["expires"][rows] > now)

    def claim(self, keys: Tensor, now: int, until: int) -> Tensor:
        """The rows of these distinct keys, blank for new ones, kept before window `until`."""
        rows = self._rows(keys)
        new = (rows == 0).nonzero().flatten()
        blank = (rows == 0) | (self["expires"][rows] <= now)
        rows[new] = self._allocate(len(new))
        for column in self._columns.values():
            column.index_fill_(0, rows[blank], 0)
        self["expires"][rows] = self["expires"][rows].clamp(min=until).masked_fill(blank, until)
        if len(new):
            self._add_run(torch.stack([keys[new], rows[new]]), now)
        return rows

    def state(self) -> State:
        columns = {name: column.clone() for name, column in self._columns.items()}
        return {"columns": columns, "runs": list(self._runs), "free": self._free}

    def restore(self, state: State) -> None:
        columns = state["columns"].items()
        self._columns = {name: column.to(self._device, copy=True) for name, column in columns}
        self._runs = [run.to(self._device) for run in state["runs"]]
        self._free = state["free"].to(self._device)

    def _rows(self, keys: Tensor) -> Tensor:
        rows = torch.zeros_like(keys)
        for run_keys, run_rows in self._runs:
            found, place = locate(run_keys, keys)
            rows += run_rows[place] * found
        return rows

    def _allocate(self, count: int) -> Tensor:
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
        while self._runs and self._runs[-1].shape[1] < max(_RUN_RATIO * run.shape[1], _SHORT_RUN):
            run = torch.cat([self._runs.pop(), run], 1)
        expired = self["expires"].index_select(0, run[1]) <= now
        self._free = torch.cat([run[1][expired], self._free])
        order = merging_order(run[0])
        kept = order[~expired.index_select(0, order)]
        self._runs.append(torch.stack([each.index_select(0, kept) for each in run]))
