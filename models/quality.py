"""How well scores rank fraud."""

from torch import Tensor


def average_precision(labels: Tensor, scores: Tensor, weights: Tensor | None = None) -> float:
    from sklearn.metrics import average_precision_score  # slow to import, and rarely needed

    weight = None if weights is None else weights.cpu()
    return float(average_precision_score(labels.cpu(), scores.cpu(), sample_weight=weight))
