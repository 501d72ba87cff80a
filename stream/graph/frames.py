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
    """One row for each account that was live then, after a row of zeros for all the others. While
    no fraud is known, all but the newest stop before the columns for that, which are 0."""

    places: Tensor
    """[accounts, 10]: where each account stands in each frame. A frame's column is contiguous."""

    @property
    def newest(self) -> Tensor:
        return self.values[-1][1:]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, nodes: Tensor | slice) -> "Frames":
        if isinstance(nodes, slice):
            return Frames(self.values, self.places[nodes])
        return Frames(self.values, self.places.T.gather(1, nodes.expand(EDGE_LIFETIME, -1)).T)

    def gather(
        self, steps: Sequence[int] = range(EDGE_LIFETIME), columns: int = len(ACCOUNT_FEATURES)
    ) -> Tensor:
        """[steps, accounts, columns]: the first so many features."""
        history = self.values[0].new_empty(len(steps), len(self), columns)
        places = self.places.T.contiguous().unbind()
        for step, out in zip(steps, history.unbind(), strict=True):
            width = self.values[step].shape[1]
            take_rows(
                self.values[step], places[step], out if columns <= width else out.zero_()[:, :width]
            )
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
    places: Tensor
    """For each row of the table, its place in `values`."""

    @classmethod
    def of(cls, keys: Tensor, rows: Tensor, values: Tensor, blank: Tensor) -> "_Frame":
        """`blank` is all zeros, and becomes its `places`."""
        places = torch.arange(1, len(values), dtype=blank.dtype, device=blank.device)
        return cls(keys, rows, values, blank.scatter_(0, rows, places))

    def vacated(self) -> Tensor:
        """Its `places`, blank again. New ones would cost time for each dormant account."""
        return self.places.scatter_(0, self.rows, 0)


class FrameRing:
    """A ring buffer of the last ten frames. Each is as small as its window's live graph.

    A `row_limit` is above every account's row.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        nobody = torch.zeros(0, dtype=torch.int64, device=device)
        zeros = torch.zeros(1, len(ACCOUNT_FEATURES), device=device)
        self._frames = deque([_Frame(nobody, nobody, zeros, nobody.int())] * EDGE_LIFETIME)
        self._blank = nobody.int()  # the next frame's `places`

    def drop(self, *, newest: bool) -> None:
        """Frees the oldest frame, or the newest, so that the next can have its memory."""
        self._blank = (self._frames.pop() if newest else self._frames.popleft()).vacated()

    def narrow(self, columns: int) -> None:
        """Keeps only so many columns of the last frame, whose others are 0."""
        last = self._frames[-1]
        self._frames[-1] = last._replace(values=last.values[:, :columns].contiguous())

    def push(self, keys: Tensor, rows: Tensor, values: Tensor, row_limit: int) -> Frames:
        """Adds a frame, after a `drop`. `values` are as in `Frames`."""
        if (more := row_limit - len(self._blank)) > 0:
            self._blank = pad(self._blank, (0, more))
            self._frames = deque(f._replace(places=pad(f.places, (0, more))) for f in self._frames)
        self._frames.append(_Frame.of(keys, rows, values, self._blank))
        places = self._blank.new_empty(EDGE_LIFETIME, len(rows))
        for frame, out in zip(self._frames, places.unbind(), strict=True):
            torch.index_select(frame.places, 0, rows, out=out)
        return Frames(tuple(frame.values for frame in self._frames), places.T)

    def erase(self, keys: Tensor) -> None:
        for age in range(EDGE_LIFETIME):
            frame = self._frames[age]
            kept = ~torch.isin(frame.keys, keys)
            values = frame.values[pad(kept, (1, 0), value=True)]
            self._frames[age] = _Frame.of(
                frame.keys[kept], frame.rows[kept], values, frame.vacated()
            )

    def state(self) -> list[State]:
        """`padded` keeps the row of zeros, so that `restore` need not copy it."""
        return [{"keys": frame.keys, "padded": frame.values} for frame in self._frames]

    def restore(
        self, state: list[State], rows_of: Callable[[Tensor], Tensor], row_limit: int
    ) -> None:
        self._frames.clear()
        for saved in state:
            keys, values = (saved[name].to(self._device) for name in ("keys", "padded"))
            blank = keys.new_zeros(row_limit, dtype=torch.int32)
            self._frames.append(_Frame.of(keys, rows_of(keys), values, blank))
