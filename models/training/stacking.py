"""Learning the score fusion from labels or planted schemes, on rows that taught no detector."""

from collections.abc import Container

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from eddywatch.models.base_detector import Signal
from eddywatch.models.ensemble.fusion import SCHEME_RATE, Logistic, features_of
from eddywatch.models.labelled_rows import LabelledRows
from eddywatch.models.quality import average_precision

_CLEARLY_BETTER = 0.04  # in average precision; less is noise on a validation period


def stack(signals: tuple[Signal, ...], examples: LabelledRows) -> Logistic:
    """A logistic regression in which no signal counts against fraud, or else one signal alone, if
    that ranks clearly better.

    The weights are pulled towards equal shares for the primary detectors. One period's best
    weights are a poor guide to the next's, so the pull grows with the labels.
    """
    x, y, w, means = _centred(signals, examples)
    ridge = 10 + float(y @ w) / 4
    best = max(range(len(x)), key=lambda row: average_precision(y, x[row], w))
    primary = x.new_tensor([each.is_primary for each in signals])
    slopes, bias = _fit(x, y, w, primary / primary.sum().clamp(min=1), range(len(x)), ridge)
    if average_precision(y, x[best], w) > average_precision(y, slopes @ x, w) + _CLEARLY_BETTER:
        slopes, bias = _fit(x, y, w, torch.eye(len(x))[best].double(), [best], ridge)
    return Logistic(means.tolist(), slopes.tolist(), bias, float(y @ w / w.sum()))


def stack_planted(signals: tuple[Signal, ...], examples: LabelledRows) -> Logistic:
    """The same from planted schemes. Those are many, and drawn afresh, so the pull is slight."""
    x, y, w, means = _centred(signals, examples.with_fraud_share(SCHEME_RATE))
    slopes, bias = _fit(x, y, w, torch.zeros(len(x)).double(), range(len(x)), ridge=1)
    return Logistic(means.tolist(), slopes.tolist(), bias, SCHEME_RATE)


def _centred(signals: tuple[Signal, ...], examples: LabelledRows) -> tuple[Tensor, ...]:
    """The features [signals, rows] less their means, the labels, the weights, and the means."""
    columns = features_of(signals, examples.rows.T), examples.labels, examples.weights
    x, y, w = (column.double().cpu() for column in columns)
    means = x @ w / w.sum()
    return x - means[:, None], y, w, means


def _fit(
    x: Tensor, y: Tensor, w: Tensor, prior: Tensor, allowed: Container[int], ridge: float
) -> tuple[Tensor, float]:
    def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        slopes, bias = torch.from_numpy(point[:-1]), point[-1]
        logits = slopes @ x + bias
        loss = binary_cross_entropy_with_logits(logits, y, w, reduction="sum")
        error = (logits.sigmoid() - y) * w
        gradient = torch.cat([x @ error + 2 * ridge * (slopes - prior), error.sum()[None]])
        return float(loss + ridge * (slopes - prior).square().sum()), gradient.numpy()

    bounds = [*((1e-3, None) if row in allowed else (0, 0) for row in range(len(x))), (None, None)]
    point = minimize(loss_and_gradient, np.zeros(len(x) + 1), jac=True, bounds=bounds).x
    return torch.from_numpy(point[:-1]), float(point[-1])
