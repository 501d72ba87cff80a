"""Raw signals, read against their own past: how rare each is, and what evidence it gives."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from torch import Tensor

from eddywatch.models.base_detector import Signal
from eddywatch.models.constants import constant, indexes
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.registry import is_built_in

# These two were set by hand on the simulator's traffic. They decide a score only where no planted
# scheme taught the fusion, and for other packages' patterns.
_PATTERN_WEIGHT = 1.3  # a nat of a pattern's evidence, in nats of an anomaly's rarity
_PATTERN_CREDIT = 2.7  # evidence counts in full up to its own rarity, and this many nats beyond


class Roles(NamedTuple):
    """Which of a fusion's signals count in which way."""

    voters: tuple[int, ...]
    """The rows that count by their rarity."""

    vote_weights: tuple[float, ...]
    """For each of those. Detectors that share a vote count once between them."""

    patterns: tuple[int, ...]
    untaught: tuple[bool, ...]
    """For each of those, whether planted schemes cannot speak for it. Their library knows nothing
    of another package's."""


@lru_cache(32)
def roles_of(signals: tuple[Signal, ...], is_taught: bool) -> Roles:
    """`is_taught` says whether planted schemes taught a regression on these signals."""
    votes, patterns = {}, {}
    for row, each in enumerate(signals):
        is_in_regression = is_taught and is_built_in(each.name)
        if each.kind == "evidence":
            patterns[row] = not is_in_regression
        elif not (each.kind == "log_odds" and is_in_regression):
            votes[row] = each.vote or each.name
    weights = tuple(1 / [*votes.values()].count(vote) for vote in votes.values())
    return Roles((*votes,), weights, (*patterns,), (*patterns.values(),))


@dataclass(frozen=True)
class Readings:
    """Some raw signals against their past. Each is worked out only if something reads it."""

    roles: Roles
    past: StreamingECDF
    """Its first rows are the signals'."""

    raw: Tensor
    compressed: Tensor
    """These two are [signals, new]. The second is asinh of the first, in double precision."""

    @cached_property
    def tails(self) -> Tensor:
        """[voters, new]: the share of the past that was as high."""
        return self._tails_of(self.roles.voters)

    @cached_property
    def votes(self) -> Tensor:
        """[voters, new]."""
        return self.tails.log().mul_(column(self.roles.vote_weights, self.tails)).neg_()

    @cached_property
    def vote(self) -> Tensor:
        """[1, new]."""
        return (total(self.votes) if self.roles.voters else self._zeros())[None]

    @cached_property
    def patterns(self) -> Tensor:
        """[patterns, new]. One that is common in this stream is one of the stream's habits, so its
        evidence is held near to its rarity."""
        rows = self.roles.patterns
        raw = self.raw.index_select(0, indexes(rows, self.raw)).mul_(_PATTERN_WEIGHT).double()
        excess = self._tails_of(rows).log_().add_(raw).sub_(_PATTERN_CREDIT).clamp_(min=0)
        return raw.sub_(excess).add_(excess.add(1).log_()).clamp_(min=0)

    @property
    def strongest(self) -> Tensor:
        """[new]: the most evidence of any pattern."""
        return self.patterns.amax(0) if self.roles.patterns else self._zeros()

    def _tails_of(self, rows: tuple[int, ...]) -> Tensor:
        return self.past.share_at(self.compressed.index_select(0, indexes(rows, self.raw)), rows)

    def _zeros(self) -> Tensor:
        return self.compressed.new_zeros(self.raw.shape[1])


def total(rows: Tensor) -> Tensor:
    """The rows' sum. torch's own rounds differently for a short batch, and a score must not."""
    return rows.cumsum(0)[-1]


def column(values: tuple[float, ...], like: Tensor) -> Tensor:
    """[values, 1]."""
    return constant(values, like.device, like.dtype)[:, None]
