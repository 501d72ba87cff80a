"""From the detectors' raw signals to one score that compares across windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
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

    drivers: dict[str, Tensor]
    """What each signal added to the strength, or with labels to the log-odds."""

    _readings: "_Readings"

    @property
    def raw(self) -> Tensor:
        """[signals, new]."""
        return self._readings.raw

    @property
    def detectors(self) -> dict[str, Tensor]:
        """Each detector's score, from 0 to 1."""
        return self._readings.detectors

    @cached_property
    def score(self) -> Tensor:
        return -(-self.strength).expm1()

    @property
    def histogram(self) -> Tensor:
        """What `ScoreFusion.learned` takes."""
        return histogram(torch.cat([self.raw, self._readings.vote, _log_odds(self.strength)[None]]))

    @classmethod
    def join(cls, parts: Sequence["FusedScores"]) -> Self:
        """Those of one fusion, one part after another, without their `drivers`."""
        readings = _Readings(parts[0]._readings.fusion, torch.cat([each.raw for each in parts], 1))
        return cls(torch.cat([each.strength for each in parts]), {}, readings)


@dataclass(frozen=True)
class Logistic:
    """A logistic regression on the signals, for a kind of fraud that has this `base_rate`."""

    means: list[float]
    weights: list[float]
    bias: float
    base_rate: float

    def __call__(self, features: Tensor, rate: float | None = None) -> tuple[Tensor, Tensor]:
        """The log-odds, were its fraud as common as `rate`, and each signal's part in them."""
        means, weights = (_column((*each,), features) for each in (self.means, self.weights))
        drivers = (features - means) * weights
        shift = 0 if rate is None else log_odds_of(rate) - log_odds_of(self.base_rate)
        return _total(drivers) + (self.bias + shift), drivers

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
        votes = _votes(_vote_weights(signals, bool(planted)), signal_ecdf.share_from(raw))
        vote_ecdf = StreamingECDF.of(votes.sum(0, keepdim=True))
        fusion = cls(signals, signal_ecdf, vote_ecdf, _empty(vote_ecdf), logistic, planted)
        past = fusion.fuse(raw)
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
        return self.fuse(torch.stack([values[each.name] for each in self.signals]))

    def fuse(self, raw: Tensor) -> FusedScores:
        """The same from the values as one tensor [signals, new]."""
        readings = _Readings(self, _finite(self.signals, raw))
        if self.logistic:
            strength, drivers = self._with_labels(self.logistic, readings)
        elif self.planted:
            strength, drivers = self._with_schemes(self.planted, readings)
        else:
            strength, drivers = self._with_fixed_weights(readings)
        names = (each.name for each in self.signals)
        return FusedScores(strength, dict(zip(names, drivers.unbind(), strict=True)), readings)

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

    @cached_property
    def vote_weights(self) -> tuple[float, ...]:
        return _vote_weights(self.signals, bool(self.planted))

    @cached_property
    def _untaught(self) -> tuple[bool, ...]:
        """For each signal, whether it is a pattern that `planted` cannot speak for. The library of
        schemes knows nothing of another package's."""
        return tuple(
            each.kind == "evidence" and not (self.planted and is_built_in(each.name))
            for each in self.signals
        )

    # Each of these three gives the strength, and each signal's part in it.

    def _with_labels(self, logistic: Logistic, readings: "_Readings") -> tuple[Tensor, Tensor]:
        log_odds, drivers = logistic(features := features_of(self.signals, readings.raw).double())
        strength = _softplus(log_odds)
        if self.planted:
            rate = min(logistic.base_rate, SCHEME_RATE) * _UNLABELLED_SHARE
            of_schemes, parts = self.planted(features, rate)
            strength = strength + (added := _softplus(of_schemes))
            drivers = drivers + (parts - drivers) * (added / (strength + 1e-300))
        if not any(self._untaught):
            return strength, drivers
        patterns = readings.patterns * _column(self._untaught, strength)
        of_patterns = _softplus(patterns - _EVEN_ODDS_EVIDENCE) * (patterns > 0)
        strength = strength + of_patterns.amax(0)
        return strength, drivers + patterns * of_patterns / (strength + 1e-300)

    def _with_schemes(self, planted: Logistic, readings: "_Readings") -> tuple[Tensor, Tensor]:
        log_ratio, drivers = planted(features_of(self.signals, readings.raw).double(), rate=0.5)
        foreseen = _bounded_exp(log_ratio)
        if not any(self.vote_weights + self._untaught):  # as on arrival, by default
            return foreseen.log1p_(), drivers
        vote = readings.vote
        beyond = (1 / self.vote_ecdf.share_from(vote) - _UNFORESEEN_FROM).clamp_(min=0)
        others = readings.votes * (beyond * _UNFORESEEN_WEIGHT / (vote + 1e-9))
        if any(self._untaught):
            patterns = readings.patterns * _column(self._untaught, foreseen)
            others += _bounded_exp(patterns - _EVEN_ODDS_EVIDENCE) / SCHEME_RATE * (patterns > 0)
        strength = (ratio := foreseen + _total(others)).log1p()
        return strength, (drivers * foreseen + others * strength) / ratio

    def _with_fixed_weights(self, readings: "_Readings") -> tuple[Tensor, Tensor]:
        patterns, vote = readings.patterns, readings.vote
        strongest = patterns.amax(0)
        rarity = -self.vote_ecdf.share_from(vote).log()
        # A pattern is odd by being one, so beside it, rarity is partly the same evidence.
        rarity -= torch.minimum(rarity, strongest) / 2
        return rarity[0] + strongest, readings.votes * rarity / (vote + 1e-9) + patterns


@dataclass(frozen=True)
class _Readings:
    """Some raw signals against a fusion's past. Each is worked out only if something reads it."""

    fusion: ScoreFusion
    raw: Tensor

    @cached_property
    def tail(self) -> Tensor:
        """[signals, new]: the share of the past that was as high."""
        return self.fusion.signal_ecdf.share_from(self.raw)

    @cached_property
    def votes(self) -> Tensor:
        """[signals, new]."""
        if not any(weights := self.fusion.vote_weights):
            return torch.zeros_like(self.raw, dtype=torch.float64)
        return _votes(weights, self.tail)

    @cached_property
    def vote(self) -> Tensor:
        """[1, new]."""
        return _total(self.votes)[None]

    @cached_property
    def patterns(self) -> Tensor:
        """[signals, new], and 0 but for patterns. One that is common in this stream is one of the
        stream's habits, so its evidence is held near to its rarity."""
        raw = self.raw * _PATTERN_WEIGHT
        excess = (raw - (_PATTERN_CREDIT - self.tail.log())).clamp(min=0)
        held = (raw - excess + excess.log1p()).clamp(min=0)
        return held * _are(self.fusion.signals, "evidence", raw)

    @cached_property
    def detectors(self) -> dict[str, Tensor]:
        fusion, found = self.fusion, {}
        for row, each in enumerate(fusion.signals):
            if each.kind == "log_odds" and (fusion.logistic or fusion.planted):
                found[each.name] = self.raw[row].double().sigmoid()
            elif each.kind != "evidence":
                found[each.name] = 1 - self.tail[row]
        if len(found) < len(fusion.signals):
            found[PATTERNS] = -(-self.patterns.amax(0)).expm1()
        return found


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
    return rows.cumsum(0)[-1]


def _softplus(values: Tensor) -> Tensor:
    return values.clamp(min=0) + (-values.abs()).exp_().log1p_()


def _bounded_exp(values: Tensor) -> Tensor:
    return values.clamp(-200, 200).exp_()


def _are(signals: tuple[Signal, ...], kind: str, raw: Tensor) -> Tensor:
    return _constant(tuple(each.kind == kind for each in signals), torch.bool, raw.device)


def _column(values: tuple[float, ...], like: Tensor) -> Tensor:
    return _constant(values, like.dtype, like.device)


@lru_cache(64)
def _constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """[values, 1]. To make it anew would take longer than all the arithmetic on one arrival."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)[:, None]


def _votes(weights: tuple[float, ...], tail: Tensor) -> Tensor:
    return -tail.log() * _column(weights, tail)


def _vote_weights(signals: tuple[Signal, ...], is_taught: bool) -> tuple[float, ...]:
    def has_vote(each: Signal) -> bool:
        is_in_regression = is_taught and each.kind == "log_odds" and is_built_in(each.name)
        return each.kind != "evidence" and not is_in_regression

    votes = [each.vote or each.name if has_vote(each) else None for each in signals]
    return tuple(1 / votes.count(vote) if vote else 0.0 for vote in votes)


def _finite(signals: tuple[Signal, ...], raw: Tensor) -> Tensor:
    if not math.isfinite(raw.sum()):
        bad = [
            each.name for each, row in zip(signals, raw, strict=True) if not row.isfinite().all()
        ]
        if bad:
            raise EddywatchError(f"The detector {bad[0]} gave a score that is not a finite number.")
    return raw
