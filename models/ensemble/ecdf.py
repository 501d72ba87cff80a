"""How rare a score is against its own past, in fixed memory."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from eddywatch.models.constants import indexes
from eddywatch.stream.tensors import asinh

_BINS, _REACH = 2048, 8.0  # over asinh(score) from -8 to 8, so under 1% wide

MEMORY_WINDOWS, MEMORY_SCORES = 30, 50_000
"""The past fades over about this many windows, or this many scores if those take longer."""

_TOP, _TOP_GROWTH = 0.01, 2.0
_TAIL_SCORES = 10  # fewer than this are too few to count by
_TAIL_POWER = 2  # an exponential tail would be likelier, and would claim more than is known
_LEAST_EXCESS = 0.5  # for when the highest are tied. Of log-odds, a median excess is log(2) or so
_EDGES = torch.linspace(-_REACH, _REACH, _BINS + 1, dtype=torch.float64)
_SCORES = _EDGES.sinh().numpy()


@dataclass(frozen=True, eq=False)
class StreamingECDF:
    """An empirical distribution for each of several rows of scores, as a histogram that fades.

    It never changes: `learned` gives the next one.
    """

    counts: Tensor
    """[rows, bins]."""

    @classmethod
    def of(cls, scores: Tensor) -> "StreamingECDF":
        """From scores [rows, n]."""
        return cls(histogram(scores) * min(1.0, 4 * MEMORY_SCORES / max(scores.shape[1], 1)))

    def share_from(self, scores: Tensor) -> Tensor:
        """The share of the past that was as high or higher. It falls strictly as a score rises."""
        return self.share_at(asinh(scores), (*range(len(scores)),))

    def share_at(self, compressed: Tensor, rows: tuple[int, ...]) -> Tensor:
        """The same for some of its rows, from the scores' asinh."""
        shares, position = (
            self._from.index_select(0, indexes(rows, compressed)),
            _position(compressed),
        )
        bins = position.long()
        return shares.gather(1, bins).lerp_(shares[:, 1:].gather(1, bins), position.frac_())

    def share_above(self, scores: Tensor) -> Tensor:
        """The share of the past that was clearly higher: ties count in a score's favour."""
        above = self._from_top[:, 1:].gather(1, _position(asinh(scores)).long())
        return above / self._from_top[:, :1].clamp(min=1)

    def top(self, share: float) -> float:
        """The least score of the first row that at most this share of the past reached. It is
        infinite until that share is a whole score."""
        from_top = self._from_top[0].numpy()
        if (count := share * from_top[0]) < 1:
            return math.inf
        return float(_SCORES[np.count_nonzero(from_top > count)])

    def one_in(self, score: float) -> float:
        """About one in so many of the first row's past was as high.

        Beyond the ten highest, counts say little. There the tail is a generalised Pareto
        distribution: with u the tenth highest score, and m the median excess of the ten over it,

            one_in = count / 10 * (1 + (sqrt(2) - 1) (score - u) / m) ** 2

        which doubles at that median, and goes on rising slowly past any score on record.
        """
        from_top, start, median = self._tail
        if score <= start:
            return float(from_top[0] / np.interp(score, _SCORES, from_top))
        excess = (2 ** (1 / _TAIL_POWER) - 1) * (score - start) / max(median - start, _LEAST_EXCESS)
        return float(from_top[0] / _TAIL_SCORES * (1 + excess) ** _TAIL_POWER)

    @cached_property
    def count(self) -> float:
        """The scores that the first row remembers."""
        return float(self.counts[0].sum())

    def learned(self, counts: Tensor) -> "StreamingECDF":
        """With the `histogram` of one more window's scores.

        The top 1% takes in at most twice its usual share from a window. So an attack cannot teach
        the tail to expect it, while a lasting change is still absorbed in the end.
        """
        count, top = float(counts[0].sum()), counts.where(self._from[:, :-1] < _TOP, 0)
        excess = 1 - max(_TOP_GROWTH * _TOP * count, 3) / top.sum(1, keepdim=True)
        kept = 1 - min(1 / MEMORY_WINDOWS, count / MEMORY_SCORES)
        taken = counts.addcmul(top, excess.clamp_(min=0), value=-1)
        return StreamingECDF(taken.add_(self.counts, alpha=kept))

    @cached_property
    def _tail(self) -> tuple[NDArray[np.float64], float, float]:
        """The first row's count from each of `_SCORES` up, and its tenth and fifth highest."""
        from_top = self._from_top[0].cpu().numpy()
        start, median = np.interp([-_TAIL_SCORES, -_TAIL_SCORES / 2], -from_top, _SCORES)
        return from_top, start, median

    @cached_property
    def _from_top(self) -> Tensor:
        up_to = pad(self.counts, (1, 0)).cumsum(1)
        return up_to[:, -1:] - up_to

    @cached_property
    def _from(self) -> Tensor:
        """The highest score on record gives way to an imaginary one with a smooth tail. So records
        rank among themselves, and a score is not made to look common by its own count."""
        smoothed = (self._from_top - 1).clamp_(min=0).add_(_imaginary(self.counts.device))
        return smoothed.mul_(smoothed[:, :1].reciprocal())


def histogram(scores: Tensor) -> Tensor:
    """How many of scores [rows, n] fall in each bin. Histograms add up."""
    return histogram_at(asinh(scores))


def histogram_at(compressed: Tensor) -> Tensor:
    """The same from the scores' asinh."""
    bins, counts = _position(compressed).long(), compressed.new_zeros(len(compressed), _BINS)
    return counts.scatter_add_(1, bins, counts.new_ones(()).expand_as(bins))


def _position(compressed: Tensor) -> Tensor:
    return (compressed + _REACH).mul_(_BINS / 2 / _REACH).clamp_(0, _BINS - 1e-6)


@cache
def _imaginary(device: torch.device) -> Tensor:
    return ((_EDGES.sinh().clamp(min=0) / 15 + 1) ** -4 * (1 - _EDGES / 100)).to(device)
