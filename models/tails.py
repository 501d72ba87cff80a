"""How rare a score is against its own past, in fixed memory."""

import torch
from torch import Tensor
from torch.nn.functional import pad

_BINS, _REACH = 2048, 8.0  # over asinh(score) from -8 to 8, so under 1% wide

MEMORY_WINDOWS, MEMORY_SCORES = 30, 50_000
"""The past fades over about this many windows, or this many scores if those take longer."""

_TOP, _TOP_GROWTH = 0.01, 2.0
_EDGES = torch.linspace(-_REACH, _REACH, _BINS + 1, dtype=torch.float64)
_IMAGINARY = (_EDGES.sinh().clamp(min=0) / 15 + 1) ** -4 * (1 - _EDGES / 100)


class Tails:
    """A fading histogram for each of several rows of scores. It never changes: see `learned`."""

    def __init__(self, counts: Tensor) -> None:
        self.counts = counts
        # The highest score on record gives way to an imaginary one with a smooth tail. So records
        # rank among themselves, and a score is not made to look common by its own count.
        from_top = pad(counts.flip(1).cumsum(1).flip(1), (0, 1))
        self._above = from_top[:, 1:] / from_top[:, :1].clamp(min=1)
        from_top = (from_top - 1).clamp(min=0) + _IMAGINARY.to(counts.device)
        self._from = from_top / from_top[:, :1]

    @classmethod
    def of(cls, scores: Tensor) -> "Tails":
        """From scores [rows, n]."""
        counts = scores.new_zeros(len(scores), _BINS, dtype=torch.float64)
        weight = min(1.0, 4 * MEMORY_SCORES / max(scores.shape[1], 1))
        bins = _position(scores).long()
        return cls(counts.scatter_add_(1, bins, counts.new_full((1, 1), weight).expand_as(bins)))

    def share_from(self, scores: Tensor) -> Tensor:
        """The share of the past that was as high or higher. It falls strictly as a score rises."""
        position = _position(scores)
        bins = position.long()
        return self._from.gather(1, bins).lerp(self._from.gather(1, bins + 1), position - bins)

    def share_above(self, scores: Tensor) -> Tensor:
        """The share of the past that was clearly higher: ties count in a score's favour."""
        return self._above.gather(1, _position(scores).long())

    def learned(self, scores: Tensor) -> "Tails":
        """With one more window's scores.

        The top 1% takes in at most twice its usual share from a window. So an attack cannot teach
        the tail to expect it, while a lasting change is still absorbed in the end.
        """
        count, bins = scores.shape[1], _position(scores).long()
        top = self._from.gather(1, bins) < _TOP
        allowed = max(_TOP_GROWTH * _TOP * count, 3) / top.sum(1, keepdim=True).clamp(min=1)
        weights = torch.where(top, allowed.clamp(max=1), 1).double()
        kept = 1 - min(1 / MEMORY_WINDOWS, count / MEMORY_SCORES)
        return Tails((self.counts * kept).scatter_add_(1, bins, weights))


def _position(scores: Tensor) -> Tensor:
    return ((scores.double().asinh() + _REACH) * (_BINS / 2 / _REACH)).clamp(0, _BINS - 1e-6)
