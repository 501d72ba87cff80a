"""The last ten S = Â X. They hold no learned value, so they outlast every change of weights."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from eddywatch.stream.features import ACCOUNT_FEATURES
from eddywatch.stream.rows import take_rows
from eddywatch.stream.state import State
from eddywatch.stream.transactions import EDGE_LIFETIME


@dataclass(frozen=True)
class Frames:
    """The smoothed features S = Â X of the last ten windows, oldest first."""

    values: tuple[Tensor, ...]
    """One row for each account that was live then, after a row of zeros for all the others."""

    places: Tensor
    """[accounts, 10]: where each account stands in each frame."""

    @property
    def newest(self) -> Tensor:
        return self.values[-1][1:]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, nodes: Tensor | slice) -> "Frames":
        return Frames(self.values, self.places[nodes])

    def gather(
        self, steps: Sequence[int] = range(EDGE_LIFETIME), columns: int = len(ACCOUNT_FEATURES)
    ) -> Tensor:
        """[steps, accounts, columns]: the first so many features."""
        history = self.values[0].new_empty(len(steps), len(self), columns)
        places = self.places.T.contiguous().unbind()
        for step, out in zip(steps, history.unbind(), strict=True):
            take_rows(self.values[step], places[step], out)
        return history

    def trimmed(self) -> "Frames":
        """A copy that holds on to no other account's rows."""
        places = torch.arange(1, len(self) + 1, device=self.places.device)
        values = pad(self.gather(), (0, 0, 1, 0))
        return Frames(tuple(values), places[:, None].expand(-1, EDGE_LIFETIME))


class _Frame(NamedTuple):
    """One window's S, with its accounts' keys and their rows in the table of features."""

    keys: Tensor
    rows: Tensor
    values: Tensor


class FrameRing:
    """A ring buffer of the last ten frames. Each is as small as its window's live graph."""

    def __init__(self, device: torch.device) -> None:
        nobody = torch.zeros(0, dtype=torch.int64, device=device)
        blank = _Frame(nobody, nobody, torch.zeros(1, len(ACCOUNT_FEATURES), device=device))
        self._frames = deque([blank] * EDGE_LIFETIME)
        self._places = torch.zeros(0, EDGE_LIFETIME, dtype=torch.int32, device=device)
        self._newest = EDGE_LIFETIME - 1  # the column of `_places`

    def push(self, keys: Tensor, rows: Tensor, values: Tensor, *, replace: bool) -> Frames:
        """Add a frame in place of the oldest, or with `replace` in place of the newest.

        `values` are as in `Frames`.
        """
        gone = self._frames.pop() if replace else self._frames.popleft()
        self._newest = (self._newest + (not replace)) % EDGE_LIFETIME
        self._places[:, self._newest].index_fill_(0, gone.rows, 0)
        self._frames.append(_Frame(keys, rows, values))
        self._place(rows, self._newest)
        places = self._places.index_select(0, rows).roll(-self._newest - 1, 1)
        return Frames(tuple(frame.values for frame in self._frames), places)

    def erase(self, keys: Tensor) -> None:
        for place, frame in enumerate([*self._frames]):
            column = (self._newest + 1 + place) % EDGE_LIFETIME
            self._places[:, column].index_fill_(0, frame.rows, 0)
            kept = ~torch.isin(frame.keys, keys)
            values = pad(frame.values[1:][kept], (0, 0, 1, 0))
            self._frames[place] = _Frame(frame.keys[kept], frame.rows[kept], values)
            self._place(frame.rows[kept], column)

    def state(self) -> list[State]:
        return [{"keys": frame.keys, "values": frame.values[1:]} for frame in self._frames]

    def restore(self, state: list[State], rows_of: Callable[[Tensor], Tensor]) -> None:
        device = self._places.device
        self._frames, self._newest = deque(), EDGE_LIFETIME - 1
        self._places = self._places.new_zeros(0, EDGE_LIFETIME)
        for column, saved in enumerate(state):
            keys, values = saved["keys"].to(device, copy=True), saved["values"].to(device)
            self._frames.append(_Frame(keys, rows_of(keys), pad(values, (0, 0, 1, 0))))
            self._place(self._frames[-1].rows, column)

    def _place(self, rows: Tensor, column: int) -> None:
        if len(rows) and (needed := int(rows.max()) + 1) > len(self._places):
            self._places = pad(self._places, (0, 0, 0, needed + needed // 4 - len(self._places)))
        self._places[rows, column] = torch.arange(1, len(rows) + 1, device=rows.device).int()
