"""Learning the score fusion from labels or planted schemes, on rows that taught no detector."""

import math
from collections.abc import Callable, Container, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from eddywatch.models.base_detector import Signal
from eddywatch.models.ensemble.fusion import Logistic, features_of, log_odds_of
from eddywatch.models.labelled_rows import LabelledRows
from eddywatch.models.quality import average_precision

_CLEARLY_BETTER = 0.04  # in average precision; less is noise on a validation period
_SHARPNESS = 6  # a detector with a tenth less average precision gets about half the share
_LEAST_SLOPE = 1e-3  # so that a pattern's evidence always has a part in the score, and is told
_PLANTED_SHARE = (
    0.05  # of the weight. It cancels out, and sets where in the ranking the fit is best.
)
_LOG_REAL_SHARES = math.log(1e-5), math.log(0.1)  # from none to speak of, to a tenth


def stack(signals: tuple[Signal, ...], examples: LabelledRows) -> Logistic:
    """A logistic regression in which no signal counts against fraud, or else one signal alone, if
    that ranks clearly better.

    The weights are pulled towards shares for the primary detectors, by how well each ranks. One
    period's best weights are a poor guide to the next's, so the pull grows with the labels.
    """
    x, y, w, means = _centred(signals, examples)
    ridge = 10 + float(y @ w) / 4
    quality = x.new_tensor([average_precision(y, each, w) for each in x])
    shares = x.new_tensor([each.is_primary for each in signals]) * quality**_SHARPNESS
    slopes, bias = _fit(x, y, w, normalize(shares, p=1, dim=0, eps=1e-300), range(len(x)), ridge)
    if quality.max() > average_precision(y, slopes @ x, w) + _CLEARLY_BETTER:
        best = int(quality.argmax())
        slopes, bias = _fit(x, y, w, torch.eye(len(x))[best].double(), [best], ridge)
    return Logistic(means.tolist(), slopes.tolist(), bias, float(y @ w / w.sum()))


def stack_planted(signals: tuple[Signal, ...], examples: LabelledRows, finder: str) -> Logistic:
    """The same from planted schemes. Those are many, and drawn afresh, so there is only a slight
    pull, towards the `finder` alone.

    The real rows hold some share s of real schemes, which is fitted too. Where the likelihood ratio
    against clean rows is R, that against real ones is R / (1 - s + s R). Taking them all for clean
    would mute the scores most where there is most fraud.
    """
    x, y, w, means = _centred(signals, examples.with_fraud_share(_PLANTED_SHARE))
    prior = x.new_tensor([each.name == finder for each in signals])

    def loss(point: Tensor) -> Tensor:
        slopes, (bias, log_share) = point[:-2], point[-2:]
        clean = slopes @ x + bias
        real = clean - torch.logaddexp((-log_share.exp()).log1p(), log_share + clean)
        return _cross_entropy(real + log_odds_of(_PLANTED_SHARE), y, w) + _pull(slopes, prior, 1)

    bounds = [*[(_LEAST_SLOPE, None)] * len(x), (None, None), _LOG_REAL_SHARES]
    *slopes, bias, _ = _minimised(loss, [*prior.tolist(), -2, -6], bounds).tolist()
    return Logistic(means.tolist(), slopes, bias, base_rate=0.5)


def _centred(signals: tuple[Signal, ...], examples: LabelledRows) -> tuple[Tensor, ...]:
    """The features [signals, rows] less their means, the labels, the weights, and the means."""
    columns = features_of(signals, examples.rows.T), examples.labels, examples.weights
    x, y, w = (column.double().cpu() for column in columns)
    means = x @ w / w.sum()
    return x - means[:, None], y, w, means


def _fit(
    x: Tensor, y: Tensor, w: Tensor, prior: Tensor, allowed: Container[int], ridge: float
) -> tuple[Tensor, float]:
    def loss(point: Tensor) -> Tensor:
        return _cross_entropy(point[:-1] @ x + point[-1], y, w) + _pull(point[:-1], prior, ridge)

    bounds = [(_LEAST_SLOPE, None) if row in allowed else (0, 0) for row in range(len(x))]
    point = _minimised(loss, [0] * (len(x) + 1), [*bounds, (None, None)])
    return point[:-1], float(point[-1])


def _cross_entropy(logits: Tensor, y: Tensor, w: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, y, w, reduction="sum")


def _pull(slopes: Tensor, prior: Tensor, ridge: float) -> Tensor:
    return ridge * (slopes - prior).square().sum()


@torch.enable_grad()
def _minimised(
    loss: Callable[[Tensor], Tensor],
    start: Sequence[float],
    bounds: Sequence[tuple[float | None, float | None]],
) -> Tensor:
    def loss_and_gradient(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        value = loss(point := torch.tensor(values, requires_grad=True))
        return value.item(), torch.autograd.grad(value, point)[0].numpy()

    return torch.from_numpy(minimize(loss_and_gradient, start, jac=True, bounds=bounds).x)
