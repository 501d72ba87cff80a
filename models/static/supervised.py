"""The base class of the static detectors that learn from labels."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from eddywatch.models.static import checks
from eddywatch.models.static.base import Detector, Samples, SubgraphBatch
from eddywatch.models.static.checks import UNKNOWN
from eddywatch.stream.errors import EddywatchError

if TYPE_CHECKING:
    from torch_geometric.data import Data


class Predictions(NamedTuple):
    """A classifier's logits [n, 2], with the true labels [n]."""

    logits: Tensor
    y: Tensor


@dataclass(eq=False, kw_only=True)
class Classifier(Detector):
    """The base class of supervised detectors, whose score is the log-odds of being anomalous.

    Labels enter the loss, and never a score. If the validation labels have both classes, training
    ends with the weights of the epoch that had the best ROC AUC on them.
    """

    supervised = True

    balanced: bool = False
    """Whether the two classes weigh the same in the cross-entropy, however rare one is."""

    @abstractmethod
    def logits(self, part: SubgraphBatch) -> Tensor:
        """[targets, 2]: normal, then anomalous."""

    def forward(self, part: SubgraphBatch) -> Tensor:
        return self.logits(part).diff(dim=1).flatten()

    def _cross_entropy(self, logits: Tensor, y: Tensor) -> Tensor:
        """The mean over the known labels; zero if there are none."""
        weight = self._class_sizes.mean() / self._class_sizes if self.balanced else None
        total = cross_entropy(logits, y, weight, ignore_index=UNKNOWN, reduction="sum")
        return total / (y != UNKNOWN).sum().clamp(min=1)

    def _training_set(self, whole: SubgraphBatch, data: "Data") -> tuple[SubgraphBatch, Tensor]:
        y, held_out = checks.labels(data)
        return replace(whole, y=y, held_out=held_out), (y != UNKNOWN).nonzero().flatten()

    def _prepare(self, samples: Samples) -> None:
        self._class_sizes = _class_sizes([labels_of(part) for part in samples])
        if not self._class_sizes.all():
            normal, anomalous = self._class_sizes.long().tolist()
            raise EddywatchError(
                f"y: {self.name} needs both classes to learn from, got {normal} normal and "
                f"{anomalous} anomalous. Add labels, or use an unsupervised detector."
            )
        held_out = [labels_of(part, held_out=True) for part in samples]
        self._validates = bool(_class_sizes(held_out).all())
        self._best_auc = -1.0
        self._best: dict[str, Tensor] = {}

    def _review(self, samples: Samples) -> None:
        if self._validates:
            self._keep_if_best(self._predict(samples))

    def _settle(self, samples: Samples) -> None:
        if self._best:
            self.load_state_dict(self._best)

    def _predict(self, samples: Samples) -> Predictions:
        """Predicts the validation nodes if they have both classes, or else the training nodes."""
        each = [(self.logits(part), labels_of(part, self._validates)) for part in samples]
        logits, y = (torch.cat(column) for column in zip(*each, strict=True))
        return Predictions(logits[y != UNKNOWN], y[y != UNKNOWN])

    def _keep_if_best(self, predictions: Predictions) -> None:
        from sklearn.metrics import roc_auc_score

        auc = roc_auc_score(predictions.y.cpu(), predictions.logits.diff(dim=1).flatten().cpu())
        if auc >= self._best_auc:
            self._best_auc = auc
            self._best = {key: tensor.clone() for key, tensor in self.state_dict().items()}


def labels_of(part: SubgraphBatch, held_out: bool = False) -> Tensor:
    """The targets' training labels, or their held-out ones. All others read as unknown."""
    if part.y is None:
        return torch.full_like(part.keys[: part.targets], UNKNOWN)
    mask = torch.zeros_like(part.y, dtype=torch.bool) if part.held_out is None else part.held_out
    return part.y.where(mask == held_out, UNKNOWN)


def _class_sizes(labels: list[Tensor]) -> Tensor:
    y = torch.cat(labels)
    return y[y != UNKNOWN].bincount(minlength=2).float()
