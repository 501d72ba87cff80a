"""Metrics of how well scores find fraud. scikit-learn is slow to import, so it is loaded late."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Column: TypeAlias = NDArray[Any]


def average_precision(labels: Tensor, scores: Tensor, weights: Tensor | None = None) -> float:
    from sklearn.metrics import average_precision_score

    weight = None if weights is None else weights.cpu()
    return float(average_precision_score(labels.cpu(), scores.cpu(), sample_weight=weight))


def has_both_classes(labels: Column) -> bool:
    return bool((labels == 0).any() and (labels == 1).any())


def best_threshold(labels: Column, scores: Column) -> float:
    """The score from which flagging gives the minority class its highest F1. NaN with one class."""
    from sklearn.metrics import precision_recall_curve

    if not has_both_classes(labels):
        return math.nan
    precision, recall, thresholds = precision_recall_curve(labels, scores)
    return float(thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])])


def quality(labels: Column, scores: Column, threshold: float) -> dict[str, float]:
    """Average precision and ROC AUC, then the metrics of flagging scores from `threshold` up.

    The latter are NaN if the threshold is.
    """
    from sklearn import metrics

    flagged = (scores >= threshold).astype(labels.dtype)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, flagged, average="binary", zero_division=0
    )
    ranking = {
        "average_precision": metrics.average_precision_score(labels, scores),
        "roc_auc": metrics.roc_auc_score(labels, scores),
    }
    flagging = {
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "weighted_f1": metrics.f1_score(labels, flagged, average="weighted", zero_division=0),
        "accuracy": metrics.accuracy_score(labels, flagged),
    }
    if math.isnan(threshold):
        flagging = dict.fromkeys(flagging, math.nan)
    return {name: float(value) for name, value in (ranking | flagging).items()}


def precision_at(labels: Column, scores: Column, share: float) -> float:
    """The precision among the labelled rows in the top `share` of all the scores.

    It is NaN if none of them is labelled. Rows that tie at the cut-off count pro rata.
    """
    count = min(max(math.ceil(share * len(scores)), 1), len(scores))
    edge = np.partition(scores, -count)[-count]
    above, tied = labels[scores > edge], labels[scores == edge]
    clean, fraud = (
        (above == label).sum() + (count - len(above)) * (tied == label).mean() for label in (0, 1)
    )
    return float(fraud / (clean + fraud)) if clean + fraud else math.nan
