"""From the detectors' raw signals to one score that compares across windows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.patterns import KINDS

SUPERVISED = ("dyngcn", "fdgars", "csgnn", "trees")
"""With labels, these signals are log-odds."""

_PATTERN_WEIGHT, _PATTERN_CREDIT = 1.3, 2.7
_EVEN_ODDS_EVIDENCE = 14.5


@dataclass(frozen=True)
class FusedScores:
    """The blend's view of each new transaction."""

    strength: Tensor
    """-log(1 - score), which keeps apart scores that are all nearly 1."""

    detectors: dict[str, Tensor]
    """Each detector's score, from 0 to 1."""

    drivers: dict[str, Tensor]
    """What each signal added to the strength, or with labels to the log-odds."""

    observed: Tensor
    """The raw signals, then their vote."""

    @cached_property
    def score(self) -> Tensor:
        return -(-self.strength).expm1()


@dataclass(frozen=True)
class Logistic:
    """The log-odds of fraud as a weighted sum of the signals' distances from their means."""

    means: list[float]
    weights: list[float]
    bias: float
    base_rate: float

    def __call__(self, features: Tensor, patterns: Tensor) -> tuple[Tensor, Tensor]:
        """The strength, and each signal's part in it.

        Labels cannot speak for a kind of fraud that they never covered, as chargebacks do not cover
        laundering. So overwhelming evidence of a pattern is a second, separate way to be fraud.
        """
        means, weights = features.new_tensor([self.means, self.weights])[..., None]
        drivers = (features - means) * weights
        unlabelled = softplus(patterns - _EVEN_ODDS_EVIDENCE) * (patterns > 0)
        strength = softplus(drivers.sum(0) + self.bias) + unlabelled.amax(0)
        return strength, drivers + patterns * unlabelled / strength

    def only(self, rows: list[int]) -> "Logistic":
        means, weights = ([each[row] for row in rows] for each in (self.means, self.weights))
        return replace(self, means=means, weights=weights)


@dataclass(frozen=True)
class ScoreFusion:
    """Without labels, 1 - score is how often ordinary traffic looks this odd. With them, the
    score is the probability of fraud. A blend never changes: see `learned`."""

    names: tuple[str, ...]
    signal_tails: StreamingECDF
    vote_tails: StreamingECDF
    logistic: Logistic | None = None

    @classmethod
    def calibrated(cls, names: tuple[str, ...], raw: Tensor, logistic: Logistic | None) -> Self:
        """With these signals [names, transactions] as its past."""
        signal_tails = StreamingECDF.of(raw)
        votes = _votes(names, -signal_tails.share_from(raw).log())
        return cls(names, signal_tails, StreamingECDF.of(votes.sum(0, keepdim=True)), logistic)

    def __call__(self, signals: dict[str, Tensor]) -> FusedScores:
        raw = torch.stack([signals[name] for name in self.names])
        tail = self.signal_tails.share_from(raw)
        votes = _votes(self.names, -tail.log())
        vote = votes.sum(0, keepdim=True)
        scores = dict(zip(self.names, 1 - tail, strict=True))
        patterns = self._pattern_evidence(raw, tail)
        strongest = patterns.amax(0)
        if self.logistic:
            strength, drivers = self.logistic(features_of(self.names, raw).double(), patterns)
            scores |= {
                name: signals[name].double().sigmoid() for name in SUPERVISED if name in scores
            }
        else:
            oddness = -self.vote_tails.share_from(vote).log()
            # A pattern is odd by being one, so beside it, oddness is partly the same evidence.
            oddness -= torch.minimum(oddness, strongest) / 2
            strength = oddness[0] + strongest
            drivers = votes * oddness / (vote + 1e-9) + patterns
        detectors = {name: score for name, score in scores.items() if name not in KINDS}
        if len(detectors) < len(scores):
            detectors["patterns"] = -(-strongest).expm1()
        named = dict(zip(self.names, drivers, strict=True))
        return FusedScores(strength, detectors, named, torch.cat([raw, vote]))

    def learned(self, counts: Tensor) -> "ScoreFusion":
        """With one more window as part of its past: the `tally` of what was `observed` in it."""
        tails = self.signal_tails.learned(counts[:-1]), self.vote_tails.learned(counts[-1:])
        return ScoreFusion(self.names, *tails, self.logistic)

    def only(self, names: tuple[str, ...]) -> "ScoreFusion":
        """Over some of its signals. The others count as if they were always ordinary."""
        rows = [self.names.index(name) for name in names]
        tails = StreamingECDF(self.signal_tails.counts[rows]), self.vote_tails
        return ScoreFusion(names, *tails, self.logistic and self.logistic.only(rows))

    def least_strength(self, alert_share: float, times: float = 1) -> float:
        """What counts as real evidence, or so many times that: chance alone fills a fortieth
        of such a budget, or with labels, fraud is ten times as likely as usual."""
        if self.logistic:
            return -math.log1p(-min(10 * times * self.logistic.base_rate, 0.5))
        return -math.log(max(alert_share / 40, 2e-5) / times)

    def _pattern_evidence(self, raw: Tensor, tail: Tensor) -> Tensor:
        """[signals, new], and 0 but for patterns. One that is common in this stream is one of the
        stream's habits, so its evidence is held near to its rarity."""
        is_pattern = torch.tensor([name in KINDS for name in self.names], device=raw.device)
        raw = raw * _PATTERN_WEIGHT
        excess = (raw - (_PATTERN_CREDIT - tail.log())).clamp(min=0)
        return (raw - excess + excess.log1p()).clamp(min=0) * is_pattern[:, None]


def features_of(names: tuple[str, ...], raw: Tensor) -> Tensor:
    """The signals as the logistic blend reads them: log-odds as they are, others compressed."""
    is_odds = torch.tensor([name in SUPERVISED for name in names], device=raw.device)
    return raw.where(is_odds[:, None], raw.asinh())


def _votes(names: tuple[str, ...], surprise: Tensor) -> Tensor:
    """DynGCN has one vote, and the static detectors, which mostly agree, share another."""
    static = [name for name in names if name != "dyngcn" and name not in KINDS]
    weights = [1 / len(static) if name in static else float(name == "dyngcn") for name in names]
    return surprise * surprise.new_tensor(weights)[:, None]
