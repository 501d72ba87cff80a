"""Learning the blend from labels, on windows that the detectors were not trained on."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from eddywatch.models.blend import Logistic, features_of
from eddywatch.models.examples import Examples
from eddywatch.models.quality import average_precision

_RIDGE = 5.0


def stack(names: tuple[str, ...], examples: Examples) -> Logistic:
    """A logistic regression in which no signal counts against fraud. If one signal alone ranks
    better than that, it is the blend."""
    columns = features_of(names, examples.rows.T), examples.labels, examples.weights
    x, y, w = (column.double().cpu() for column in columns)
    means = x @ w / w.sum()
    x = x - means[:, None]
    best = max(range(len(x)), key=lambda row: average_precision(y, x[row], w))
    fits = [_fit(x, y, w, allowed) for allowed in (torch.ones(len(x)), torch.eye(len(x))[best])]
    slopes, bias = max(fits, key=lambda fit: average_precision(y, fit[0] @ x, w))
    return Logistic(means.tolist(), slopes.tolist(), bias, float(y @ w / w.sum()))


def _fit(x: Tensor, y: Tensor, w: Tensor, allowed: Tensor) -> tuple[Tensor, float]:
    def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        slopes, bias = torch.from_numpy(point[:-1]), point[-1]
        logits = slopes @ x + bias
        loss = binary_cross_entropy_with_logits(logits, y, w, reduction="sum")
        error = (logits.sigmoid() - y) * w
        gradient = torch.cat([x @ error + 2 * _RIDGE * slopes, error.sum()[None]])
        return float(loss + _RIDGE * slopes @ slopes), gradient.numpy()

    bounds = [*((1e-3, None) if each else (0, 0) for each in allowed), (None, None)]
    point = minimize(loss_and_gradient, np.zeros(len(x) + 1), jac=True, bounds=bounds).x
    return torch.from_numpy(point[:-1]), float(point[-1])
