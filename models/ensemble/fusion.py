"""From the detectors' raw signals to one score that compares across windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from eddywatch.models.base_detector import Signal
from eddywatch.models.constants import constant, indexes
from eddywatch.models.ensemble.ecdf import StreamingECDF, histogram_at
from eddywatch.models.ensemble.readings import Readings, column, roles_of, total
from eddywatch.models.registry import PATTERNS
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State
from eddywatch.stream.tensors import asinh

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

_EVEN_ODDS_EVIDENCE = 14.5
"""With labels, this much of a pattern's evidence alone makes fraud as likely as not. It was set by
hand on the simulator's traffic, and serves only for patterns that no planted scheme speaks for."""


@dataclass(frozen=True)
class FusedScores:
    """Each new transaction's score, and each detector's part in it."""

    strength: Tensor
    """-log(1 - score), which keeps apart scores that are all nearly 1."""

    drivers: dict[str, Tensor]
    """What each signal added to the strength, or with labels to the log-odds."""

    _fusion: "ScoreFusion"
    _readings: Readings

    @property
    def raw(self) -> Tensor:
        """[signals, new]."""
        return self._readings.raw

    @cached_property
    def detectors(self) -> dict[str, Tensor]:
        """Each detector's score, from 0 to 1."""
        fusion, readings, found = self._fusion, self._readings, {}
        ranks = dict(zip(readings.roles.voters, (1 - readings.tails).unbind(), strict=True))
        for row, each in enumerate(fusion.signals):
            if each.kind == "log_odds" and (fusion.logistic or fusion.planted):
                found[each.name] = self.raw[row].double().sigmoid()
            elif each.kind != "evidence":
                found[each.name] = ranks[row]
        if readings.roles.patterns:
            found[PATTERNS] = readings.strongest.neg_().expm1_().neg_()
        return found

    @cached_property
    def score(self) -> Tensor:
        return -(-self.strength).expm1()

    @property
    def histogram(self) -> Tensor:
        """What `ScoreFusion.learned` takes."""
        rest = torch.cat([self._readings.vote, _log_odds(self.strength)[None]])
        return histogram_at(torch.cat([self._readings.compressed, asinh(rest)]))

    @classmethod
    def join(cls, parts: Sequence["FusedScores"]) -> Self:
        """Those of one fusion, one part after another, without their `drivers`."""
        readings = [each._readings for each in parts]
        joined = replace(
            readings[0],
            raw=torch.cat([each.raw for each in readings], 1),
            compressed=torch.cat([each.compressed for each in readings], 1),
        )
        return cls(torch.cat([each.strength for each in parts]), {}, parts[0]._fusion, joined)


@dataclass(frozen=True)
class Logistic:
    """A logistic regression on the signals, for a kind of fraud that has this `base_rate`."""

    means: list[float]
    weights: list[float]
    bias: float
    base_rate: float

    def __call__(self, features: Tensor, rate: float | None = None) -> tuple[Tensor, Tensor]:
        """The log-odds, were its fraud as common as `rate`, and each signal's part in them."""
        means, weights = (column((*each,), features) for each in (self.means, self.weights))
        drivers = (features - means).mul_(weights)
        shift = 0 if rate is None else log_odds_of(rate) - log_odds_of(self.base_rate)
        return total(drivers) + (self.bias + shift), drivers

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
    past: StreamingECDF
    """A row for each signal, one for the vote, and one for the scores as log-odds. That last gives
    `one_in`, and has no say in any score."""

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
        past = StreamingECDF.of(_finite(signals, raw))
        vote = Readings(roles_of(signals, bool(planted)), past, raw, asinh(raw)).vote
        past = _stacked(past.counts, StreamingECDF.of(vote).counts)
        scores = _log_odds(cls(signals, past, logistic, planted).fuse(raw).strength)
        past = _stacked(past.counts, StreamingECDF.of(scores[None]).counts)
        return cls(signals, past, logistic, planted)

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
        of_scores = state.get("scores", torch.zeros_like(state["vote"]))
        counts = torch.cat([state["signals"], state["vote"], of_scores])
        return cls(signals, StreamingECDF(counts.to(device)), logistic, planted)

    def __call__(self, values: dict[str, Tensor]) -> FusedScores:
        return self.fuse(torch.stack([values[each.name] for each in self.signals]))

    def fuse(self, raw: Tensor) -> FusedScores:
        """The same from the values as one tensor [signals, new]."""
        roles = roles_of(self.signals, bool(self.planted))
        readings = Readings(roles, self.past, raw, asinh(_finite(self.signals, raw)))
        if self.logistic:
            strength, drivers = self._with_labels(self.logistic, readings)
        elif self.planted:
            strength, drivers = self._with_schemes(self.planted, readings)
        else:
            strength, drivers = self._with_fixed_weights(readings)
        names = (each.name for each in self.signals)
        return FusedScores(
            strength, dict(zip(names, drivers.unbind(), strict=True)), self, readings
        )

    def learned(self, counts: Tensor) -> Self:
        """With more scores as part of its past: the sum of some `FusedScores.histogram`."""
        return replace(self, past=self.past.learned(counts))

    def widened(self, signals: tuple[Signal, ...]) -> list[Logistic | None]:
        """Its `logistic` and `planted` over more signals, which have no weight."""
        learned = self.logistic, self.planted
        return [each and each.among(self.signals, signals) for each in learned]

    def only(self, signals: tuple[Signal, ...], spare: Logistic | None = None) -> Self:
        """Over some of its signals. The others count as if they were always ordinary.

        Without a signal that `planted` leans on, it takes the `spare`, or else has fixed weights.
        """
        rows = [self.signals.index(each) for each in signals]
        of_vote = self.past.counts[-2:-1]
        logistic, planted = (each and each.only(rows) for each in (self.logistic, self.planted))
        if _taught_weight(signals, planted) < _KEPT * _taught_weight(self.signals, self.planted):
            planted = spare
        if self.planted and not planted:  # more now vote. Until it learns better, they all agree.
            rarities = -torch.linspace(1, 1e-3, 1000, dtype=torch.float64).log()[None]
            votes = sum(roles_of(signals, is_taught=False).vote_weights)
            of_vote = StreamingECDF.of(rarities * votes).counts
        past = _stacked(self.past.counts[rows], of_vote, torch.zeros_like(of_vote))
        return type(self)(signals, past, logistic, planted)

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
        if self._past_scores.count >= _FEWEST_FOR_RARITY:
            rarity = self._past_scores.one_in(math.log(odds))
        else:
            rarity = 1 + odds / (self.logistic.base_rate if self.logistic else 1)
        return round(float(f"{min(rarity, _RAREST):.2g}"))

    def state(self) -> State:
        parts = self.past.counts.split([len(self.signals), 1, 1])
        return dict(zip(("signals", "vote", "scores"), parts, strict=True))

    def restored(self, state: State) -> Self:
        return self.of(self.signals, state, self.logistic, self.planted, self.past.counts.device)

    @cached_property
    def _past_scores(self) -> StreamingECDF:
        return StreamingECDF(self.past.counts[-1:].cpu())

    def _share_of(self, vote: Tensor) -> Tensor:
        return self.past.share_at(asinh(vote), (len(self.signals),))[0]

    # Each of these three gives the strength, and each signal's part in it.

    def _with_labels(self, logistic: Logistic, readings: Readings) -> tuple[Tensor, Tensor]:
        features, roles = _features(self.signals, readings.raw, readings.compressed), readings.roles
        log_odds, drivers = logistic(features)
        strength = _softplus(log_odds)
        if self.planted:
            rate = min(logistic.base_rate, SCHEME_RATE) * _UNLABELLED_SHARE
            of_schemes, parts = self.planted(features, rate)
            strength = strength + (added := _softplus(of_schemes))
            drivers = drivers + (parts - drivers) * (added / (strength + 1e-300))
        if not any(roles.untaught):
            return strength, drivers
        patterns = readings.patterns * column(roles.untaught, strength)
        of_patterns = _softplus(patterns - _EVEN_ODDS_EVIDENCE) * (patterns > 0)
        strength = strength + of_patterns.amax(0)
        parts = patterns * of_patterns / (strength + 1e-300)
        return strength, _add_to(drivers, roles.patterns, parts)

    def _with_schemes(self, planted: Logistic, readings: Readings) -> tuple[Tensor, Tensor]:
        features, roles = _features(self.signals, readings.raw, readings.compressed), readings.roles
        log_ratio, drivers = planted(features, rate=0.5)
        foreseen, others = _bounded_exp(log_ratio), {}
        if roles.voters:
            beyond = (1 / self._share_of(readings.vote) - _UNFORESEEN_FROM).clamp_(min=0)
            for_each_nat = beyond * _UNFORESEEN_WEIGHT / (readings.vote + 1e-9)
            others[roles.voters] = readings.votes * for_each_nat
        if any(roles.untaught):
            patterns = readings.patterns * column(roles.untaught, foreseen)
            odds = _bounded_exp(patterns - _EVEN_ODDS_EVIDENCE) / SCHEME_RATE
            others[roles.patterns] = odds * (patterns > 0)
        if not others:  # as on arrival, by default
            return foreseen.log1p_(), drivers
        ratio = sum(map(total, others.values()), foreseen)
        strength, drivers = ratio.log1p(), drivers.mul_(foreseen / ratio)
        for rows, odds in others.items():
            _add_to(drivers, rows, odds.mul_(strength / ratio))
        return strength, drivers

    def _with_fixed_weights(self, readings: Readings) -> tuple[Tensor, Tensor]:
        roles, vote, strongest = readings.roles, readings.vote, readings.strongest
        rarity = -self._share_of(vote).log()
        # A pattern is odd by being one, so beside it, rarity is partly the same evidence.
        rarity -= torch.minimum(rarity, strongest) / 2
        drivers = _add_to(torch.zeros_like(readings.compressed), roles.patterns, readings.patterns)
        _add_to(drivers, roles.voters, readings.votes * rarity / (vote + 1e-9))
        return rarity + strongest, drivers


def log_odds_of(probability: float) -> float:
    return math.log(probability / (1 - probability))


def features_of(signals: tuple[Signal, ...], raw: Tensor) -> Tensor:
    """The signals as `Logistic` reads them: log-odds as they are, and others compressed."""
    return _features(signals, raw, asinh(raw)).to(raw.dtype)


def _features(signals: tuple[Signal, ...], raw: Tensor, compressed: Tensor) -> Tensor:
    are_odds = constant(tuple(each.kind == "log_odds" for each in signals), raw.device, torch.bool)
    return raw.where(are_odds[:, None], compressed)


def _add_to(drivers: Tensor, rows: tuple[int, ...], parts: Tensor) -> Tensor:
    return drivers.index_add_(0, indexes(rows, drivers), parts)


def _log_odds(strength: Tensor) -> Tensor:
    return (strength + (-(-strength).expm1()).log()).clamp_(min=-200)


def _stacked(*counts: Tensor) -> StreamingECDF:
    return StreamingECDF(torch.cat(counts))


def _taught_weight(signals: tuple[Signal, ...], planted: Logistic | None) -> float:
    weights = zip(signals, planted.weights, strict=True) if planted else ()
    return sum(weight for signal, weight in weights if signal.kind == "log_odds")


def _softplus(values: Tensor) -> Tensor:
    """torch's own rounds differently for a short batch, and a score must not."""
    return values.clamp(min=0) + (-values.abs()).exp_().log1p_()


def _bounded_exp(values: Tensor) -> Tensor:
    return values.clamp(-200, 200).exp_()


def _finite(signals: tuple[Signal, ...], raw: Tensor) -> Tensor:
    if not math.isfinite(raw.sum()):
        bad = [
            each.name for each, row in zip(signals, raw, strict=True) if not row.isfinite().all()
        ]
        if bad:
            raise EddywatchError(f"The detector {bad[0]} gave a score that is not a finite number.")
    return raw
