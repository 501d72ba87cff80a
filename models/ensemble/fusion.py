"""From the detectors' raw signals to one score that compares across windows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from eddywatch.models.base_detector import Signal
from eddywatch.models.ensemble.ecdf import StreamingECDF, histogram
from eddywatch.models.registry import PATTERNS, is_built_in
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State

SCHEME_RATE = 0.01
"""The share of payments that are taken to be in schemes, where a likelihood ratio must become a
probability."""

_UNFORESEEN_WEIGHT = 0.01
"""For rarity alone. With a budget of 1 in 1,000, one in 40,000 is then enough to alert."""

_UNFORESEEN_FROM = 20_000
"""Rarity counts only beyond one in this many, where it is about to alert. Below that, its noise
would reorder the fraud that the planted schemes explain only in part."""

_LEAST_RATIO = 0.2
"""Over the budget's share, the likelihood ratio that an alert needs. Clean traffic reaches it about
a quarter as often as the budget allows."""

_LEAST_FOR_TOP = 0.05
"""Of that ratio, what is enough for a stream's very top scores. Fraud that is like the planted
schemes only in part gets low ratios, though it still ranks first."""

_LEAST_RATIO_OF_ALL = 2  # a ratio near 1 is no evidence, however high it ranks

_UNLABELLED_SHARE = 0.1
"""With labels, fraud that they miss is taken to be this much rarer. So a scheme alerts at a
likelihood ratio of 100, which is about what it needs without labels at the default budget."""

_FEWEST_FOR_RARITY = 200  # past scores. With fewer, a score's own odds say more than its rank
_RAREST = 1e9

_KEPT = 0.75  # of its weight, for a regression to hold without the other signals

# These three were set by hand on the simulator's traffic. They serve only where no planted scheme
# taught the fusion, and for other packages' patterns.
_PATTERN_WEIGHT = 1.3  # a nat of a pattern's evidence, in nats of an anomaly's rarity
_PATTERN_CREDIT = 2.7  # evidence counts in full up to its own rarity, and this many nats beyond
_EVEN_ODDS_EVIDENCE = 14.5  # with labels, this much evidence alone makes fraud as likely as not


@dataclass(frozen=True)
class FusedScores:
    """Each new transaction's score, and each detector's part in it."""

    strength: Tensor
    """-log(1 - score), which keeps apart scores that are all nearly 1."""

    detectors: dict[str, Tensor]
    """Each detector's score, from 0 to 1."""

    drivers: dict[str, Tensor]
    """What each signal added to the strength, or with labels to the log-odds."""

    raw: Tensor
    """[signals, new]."""

    vote: Tensor
    """[1, new]."""

    @cached_property
    def score(self) -> Tensor:
        return -(-self.strength).expm1()

    @property
    def histogram(self) -> Tensor:
        """What `ScoreFusion.learned` takes."""
        return histogram(torch.cat([self.raw, self.vote, _log_odds(self.strength)[None]]))


@dataclass(frozen=True)
class Logistic:
    """A logistic regression on the signals, for a kind of fraud that has this `base_rate`."""

    means: list[float]
    weights: list[float]
    bias: float
    base_rate: float

    def __call__(self, features: Tensor, rate: float | None = None) -> tuple[Tensor, Tensor]:
        """The log-odds, were its fraud as common as `rate`, and each signal's part in them."""
        means, weights = features.new_tensor([self.means, self.weights])[..., None]
        drivers = (features - means) * weights
        shift = 0 if rate is None else log_odds_of(rate) - log_odds_of(self.base_rate)
        return _total(drivers)[0] + (self.bias + shift), drivers

    def only(self, rows: list[int]) -> "Logistic":
        means, weights = ([each[row] for row in rows] for each in (self.means, self.weights))
        return replace(self, means=means, weights=weights)

    def among(self, own: tuple[Signal, ...], signals: tuple[Signal, ...]) -> "Logistic":
        """Over more signals than its `own`, which have no weight."""
        padded = replace(self, means=[*self.means, 0.0], weights=[*self.weights, 0.0])
        return padded.only([own.index(each) if each in own else -1 for each in signals])


@dataclass(frozen=True)
class ScoreFusion:
    """The fusion of the detectors' signals into one score, 1 - exp(-strength).

    Let L be the log-likelihood ratio of the regression that `planted` schemes taught. Let r be
    -log(the share of a signal's past that was as high). The vote is the sum of the unsupervised
    detectors' r, where those that share a vote count once between them, and R is the same rarity of
    the vote. Without labels,

        score / (1 - score) = exp(L) + 0.01 max(exp(R) - 20,000, 0)

    With labels the score is a probability. Labels cannot speak for a kind of fraud that they never
    covered, so with l the log-odds by `logistic`, and p a tenth of its base rate or of 1%,

        strength = softplus(l) + softplus(L + logit(p))

    A model with no detector that learns from schemes, or with under 1,000 transactions of history,
    or of format 1, has no L. It has fixed weights instead, and all detectors but the patterns vote.
    With E the strongest pattern's evidence,

        strength = R - min(R, E) / 2 + E,    or with labels, softplus(l) + softplus(E - 14.5)

    Another package's pattern always has that last term, or adds 100 exp(E - 14.5) to the odds.

    Without labels, ordinary traffic looks this odd about 1 - score of the time, or less.

    It never changes: `learned` gives the next one.
    """

    signals: tuple[Signal, ...]
    signal_ecdf: StreamingECDF
    vote_ecdf: StreamingECDF
    score_ecdf: StreamingECDF
    """Of the scores as log-odds. It gives `one_in`, and has no say in any score."""

    logistic: Logistic | None = None
    planted: Logistic | None = None

    @classmethod
    def calibrated(
        cls,
        signals: tuple[Signal, ...],
        raw: Tensor,
        logistic: Logistic | None = None,
        planted: Logistic | None = None,
    ) -> Self:
        """With these values [signals, transactions] as its past."""
        signal_ecdf = StreamingECDF.of(_finite(signals, raw))
        votes = _votes(signals, -signal_ecdf.share_from(raw).log(), bool(planted))
        vote_ecdf = StreamingECDF.of(votes.sum(0, keepdim=True))
        fusion = cls(signals, signal_ecdf, vote_ecdf, _empty(vote_ecdf), logistic, planted)
        past = fusion({each.name: row for each, row in zip(signals, raw, strict=True)})
        return replace(fusion, score_ecdf=StreamingECDF.of(_log_odds(past.strength)[None]))

    @classmethod
    def of(
        cls,
        signals: tuple[Signal, ...],
        state: State,
        logistic: Logistic | None,
        planted: Logistic | None,
        device: torch.device,
    ) -> Self:
        """With the past that `state` gave. Format 1 kept none of the scores."""
        of_signals, of_vote = (StreamingECDF(state[key].to(device)) for key in ("signals", "vote"))
        of_scores = (
            StreamingECDF(state["scores"].to(device)) if "scores" in state else _empty(of_vote)
        )
        return cls(signals, of_signals, of_vote, of_scores, logistic, planted)

    def __call__(self, values: dict[str, Tensor]) -> FusedScores:
        names = [each.name for each in self.signals]
        raw = _finite(self.signals, torch.stack([values[name] for name in names]))
        tail = self.signal_ecdf.share_from(raw)
        votes = _votes(self.signals, -tail.log(), bool(self.planted))
        vote, patterns = _total(votes), self._pattern_evidence(raw, tail)
        if self.logistic:
            strength, drivers = self._with_labels(self.logistic, raw, patterns)
        elif self.planted:
            strength, drivers = self._with_schemes(self.planted, raw, patterns, votes, vote)
        else:
            strength, drivers = self._with_fixed_weights(patterns, votes, vote)
        detectors = {
            each.name: values[each.name].double().sigmoid() if self._is_odds(each) else 1 - share
            for each, share in zip(self.signals, tail, strict=True)
            if each.kind != "evidence"
        }
        if len(detectors) < len(names):
            detectors[PATTERNS] = -(-patterns.amax(0)).expm1()
        by_name = dict(zip(names, drivers, strict=True))
        return FusedScores(strength, detectors, by_name, raw, vote)

    def learned(self, counts: Tensor) -> Self:
        """With more scores as part of its past: the sum of some `FusedScores.histogram`."""
        past = self.signal_ecdf, self.vote_ecdf, self.score_ecdf
        of_signals, of_vote, of_scores = map(
            StreamingECDF.learned, past, counts.split([len(self.signals), 1, 1])
        )
        return type(self)(self.signals, of_signals, of_vote, of_scores, self.logistic, self.planted)

    def widened(self, signals: tuple[Signal, ...]) -> list[Logistic | None]:
        """Its `logistic` and `planted` over more signals, which have no weight."""
        learned = self.logistic, self.planted
        return [each and each.among(self.signals, signals) for each in learned]

    def only(self, signals: tuple[Signal, ...], spare: Logistic | None = None) -> Self:
        """Over some of its signals. The others count as if they were always ordinary.

        Without a signal that `planted` leans on, it takes the `spare`, or else has fixed weights.
        """
        rows = [self.signals.index(each) for each in signals]
        signal_ecdf, vote_ecdf = StreamingECDF(self.signal_ecdf.counts[rows]), self.vote_ecdf
        logistic, planted = (each and each.only(rows) for each in (self.logistic, self.planted))
        if _taught_weight(signals, planted) < _KEPT * _taught_weight(self.signals, self.planted):
            planted = spare
        if self.planted and not planted:  # more now vote. Until it learns better, they all agree.
            rarities = -torch.linspace(1, 1e-3, 1000, dtype=torch.float64).log()[None]
            vote_ecdf = StreamingECDF.of(rarities * sum(_vote_weights(signals, is_taught=False)))
        return type(self)(signals, signal_ecdf, vote_ecdf, _empty(vote_ecdf), logistic, planted)

    def least_strength(self, alert_share: float, times: float = 1, top: float = math.inf) -> float:
        """What counts as real evidence, or so many times that.

        With labels, fraud must be ten times as likely as usual. Without, and with a budget of 1 in
        1,000, the likelihood ratio must be 200, or under fixed weights the rarity 1 in 40,000.
        A ratio of 10 will do if it reaches the strength `top`.
        """
        if self.logistic:
            return -math.log1p(-min(10 * times * self.logistic.base_rate, 0.5))
        if self.planted:
            ratio = _LEAST_RATIO / min(max(alert_share, 1e-4), 0.1)
            if times >= 1:  # or one allowance would multiply another
                for_top = math.expm1(min(top, math.log1p(ratio)))
                ratio = max(for_top, _LEAST_FOR_TOP * ratio, _LEAST_RATIO_OF_ALL)
            return math.log1p(max(times * ratio, _LEAST_RATIO_OF_ALL))
        return -math.log(max(alert_share / 40, 2e-5) / times)

    def one_in(self, strength: float) -> int:
        """About one in so many of the past scored as high, to two figures.

        Without a past, it is what the score itself says of ordinary traffic: one that is r times as
        likely in fraud comes at most once in r.
        """
        odds = math.expm1(min(max(strength, 1e-80), 200))
        if self.score_ecdf.count >= _FEWEST_FOR_RARITY:
            rarity = self.score_ecdf.one_in(math.log(odds))
        else:
            rarity = 1 + odds / (self.logistic.base_rate if self.logistic else 1)
        return round(float(f"{min(rarity, _RAREST):.2g}"))

    def state(self) -> State:
        past = {"signals": self.signal_ecdf, "vote": self.vote_ecdf, "scores": self.score_ecdf}
        return {name: each.counts for name, each in past.items()}

    def restored(self, state: State) -> Self:
        return self.of(
            self.signals, state, self.logistic, self.planted, self.vote_ecdf.counts.device
        )

    def _is_odds(self, signal: Signal) -> bool:
        return signal.kind == "log_odds" and bool(self.logistic or self.planted)

    # Each of these three gives the strength, and each signal's part in it.

    def _with_labels(
        self, logistic: Logistic, raw: Tensor, patterns: Tensor
    ) -> tuple[Tensor, Tensor]:
        log_odds, drivers = logistic(features := features_of(self.signals, raw).double())
        strength = _softplus(log_odds)
        if self.planted:
            rate = min(logistic.base_rate, SCHEME_RATE) * _UNLABELLED_SHARE
            of_schemes, parts = self.planted(features, rate)
            strength = strength + (added := _softplus(of_schemes))
            drivers = drivers + (parts - drivers) * (added / (strength + 1e-300))
            patterns = self._of_other_packages(patterns)
        of_patterns = _softplus(patterns - _EVEN_ODDS_EVIDENCE) * (patterns > 0)
        strength = strength + of_patterns.amax(0)
        return strength, drivers + patterns * of_patterns / (strength + 1e-300)

    def _with_schemes(
        self, planted: Logistic, raw: Tensor, patterns: Tensor, votes: Tensor, vote: Tensor
    ) -> tuple[Tensor, Tensor]:
        log_ratio, drivers = planted(features_of(self.signals, raw).double(), rate=0.5)
        patterns = self._of_other_packages(patterns)
        beyond = (1 / self.vote_ecdf.share_from(vote) - _UNFORESEEN_FROM).clamp_(min=0)
        others = beyond * _UNFORESEEN_WEIGHT * votes / (vote + 1e-9)
        others += _bounded_exp(patterns - _EVEN_ODDS_EVIDENCE) / SCHEME_RATE * (patterns > 0)
        ratio = (foreseen := _bounded_exp(log_ratio)) + _total(others)[0]
        strength = ratio.log1p()
        return strength, (drivers * foreseen + others * strength) / ratio

    def _with_fixed_weights(
        self, patterns: Tensor, votes: Tensor, vote: Tensor
    ) -> tuple[Tensor, Tensor]:
        strongest = patterns.amax(0)
        rarity = -self.vote_ecdf.share_from(vote).log()
        # A pattern is odd by being one, so beside it, rarity is partly the same evidence.
        rarity -= torch.minimum(rarity, strongest) / 2
        return rarity[0] + strongest, votes * rarity / (vote + 1e-9) + patterns

    def _of_other_packages(self, patterns: Tensor) -> Tensor:
        """Planted schemes cannot speak for a pattern that their library knows nothing of."""
        return patterns * patterns.new_tensor([[not is_built_in(s.name)] for s in self.signals])

    def _pattern_evidence(self, raw: Tensor, tail: Tensor) -> Tensor:
        """[signals, new], and 0 but for patterns. One that is common in this stream is one of the
        stream's habits, so its evidence is held near to its rarity."""
        raw = raw * _PATTERN_WEIGHT
        excess = (raw - (_PATTERN_CREDIT - tail.log())).clamp(min=0)
        return (raw - excess + excess.log1p()).clamp(min=0) * _are(self.signals, "evidence", raw)


def log_odds_of(probability: float) -> float:
    return math.log(probability / (1 - probability))


def features_of(signals: tuple[Signal, ...], raw: Tensor) -> Tensor:
    """The signals as `Logistic` reads them: log-odds as they are, and others compressed."""
    return raw.where(_are(signals, "log_odds", raw), raw.asinh())


def _log_odds(strength: Tensor) -> Tensor:
    return (strength + (-(-strength).expm1()).log()).clamp_(min=-200)


def _empty(like: StreamingECDF) -> StreamingECDF:
    return StreamingECDF(torch.zeros_like(like.counts))


def _taught_weight(signals: tuple[Signal, ...], planted: Logistic | None) -> float:
    weights = zip(signals, planted.weights, strict=True) if planted else ()
    return sum(weight for signal, weight in weights if signal.kind == "log_odds")


# torch's own sum and softplus round differently for a short batch, and a score must not.


def _total(rows: Tensor) -> Tensor:
    return rows.cumsum(0)[-1:]


def _softplus(values: Tensor) -> Tensor:
    return values.clamp(min=0) + (-values.abs()).exp_().log1p_()


def _bounded_exp(values: Tensor) -> Tensor:
    return values.clamp(-200, 200).exp_()


def _are(signals: tuple[Signal, ...], kind: str, raw: Tensor) -> Tensor:
    return torch.tensor([[each.kind == kind] for each in signals], device=raw.device)


def _votes(signals: tuple[Signal, ...], rarity: Tensor, is_taught: bool) -> Tensor:
    return rarity * rarity.new_tensor(_vote_weights(signals, is_taught))[:, None]


def _vote_weights(signals: tuple[Signal, ...], is_taught: bool) -> list[float]:
    def has_vote(each: Signal) -> bool:
        is_in_regression = is_taught and each.kind == "log_odds" and is_built_in(each.name)
        return each.kind != "evidence" and not is_in_regression

    votes = [each.vote or each.name if has_vote(each) else None for each in signals]
    return [1 / votes.count(vote) if vote else 0.0 for vote in votes]


def _finite(signals: tuple[Signal, ...], raw: Tensor) -> Tensor:
    if not raw.sum().isfinite():
        bad = [
            each.name for each, row in zip(signals, raw, strict=True) if not row.isfinite().all()
        ]
        if bad:
            raise EddywatchError(f"The detector {bad[0]} gave a score that is not a finite number.")
    return raw
