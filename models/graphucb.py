"""GraphUCB (Ding, Li and Liu, WSDM 2019): what to look at next, given the verdicts so far."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from eddywatch.models.seeding import check_seed, seeded
from eddywatch.models.static.batch import SubgraphBatch
from eddywatch.models.static.layers import neighbour_mean
from eddywatch.models.threads import openmp_threads
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State

if TYPE_CHECKING:
    from torch_geometric.data import Data

FORMAT = 1
MOST_ARMS = 64
MOST_FEATURES = 512
MOST_CLUSTERED = 20_000
COMPONENTS = 16
TRUST = 0.1
"""Before any verdict, what one deviation of the detectors' mean score adds to the guess."""


@dataclass
class ArmRegressions:
    """A ridge regression for each arm, as its normal equations: A θ = b."""

    a: Tensor
    b: Tensor

    @classmethod
    def blank(cls, arms: int, width: int, ridge: float) -> Self:
        a = ridge * torch.eye(width, dtype=torch.float64).repeat(arms, 1, 1)
        return cls(a, a.new_zeros(arms, width))

    def bound(self, arm: int, rows: Tensor, exploration: float = 0.0) -> Tensor:
        """θ·x + daring √(xᵀ A⁻¹ x) for each row x."""
        solved = rows @ self.a[arm].inverse().to(rows.device)
        uncertainty = torch.linalg.vecdot(solved, rows).clamp(min=0).sqrt()
        return solved @ self.b[arm].to(rows.device) + exploration * uncertainty

    def add(self, arm: int, row: Tensor, outcome: Tensor) -> None:
        self.a[arm] += row.outer(row)
        self.b[arm] += outcome * row


@dataclass(eq=False, kw_only=True)
class GraphUCB:
    """A contextual bandit whose arms are clusters of nodes. Its size never changes after `fit`.

    Score = θ·x + alpha √(xᵀA⁻¹x) + rho (φ·y + beta √(yᵀP⁻¹y)), where x describes a node and y is
    the mean x of its neighbours. x gains a constant, through which an arm learns its base rate.
    """

    arms: int = 4
    alpha: float = 0.1
    beta: float = 0.1
    rho: float = 0.5
    ridge: float = 250.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not (1 <= self.arms <= MOST_ARMS and self.rho > 0 and self.ridge > 0):
            raise EddywatchError(
                f"expected 1 to {MOST_ARMS} arms, and rho and ridge above 0, got {self}."
            )
        if not (0 <= self.alpha < math.inf and 0 <= self.beta < math.inf):
            raise EddywatchError(f"expected a finite alpha and beta of 0 or more, got {self}.")
        check_seed(self.seed)
        self._centres = torch.empty(0, 0, dtype=torch.float64)

    def fit(self, x: Tensor, detectors: int = 0) -> Self:
        """Find the arms by k-means on x [nodes, features], and forget every verdict.

        The last `detectors` columns are scores. θ starts as `TRUST` times their mean.
        """
        from sklearn.cluster import KMeans

        if x.dim() != 2 or not x.numel() or x.shape[1] > MOST_FEATURES:
            raise EddywatchError(
                f"x: expected rows of 1 to {MOST_FEATURES} features, got {list(x.shape)}."
            )
        if not x.isfinite().all():
            raise EddywatchError("x: expected finite values, got NaN or infinity.")
        if not 0 <= detectors <= x.shape[1]:
            raise EddywatchError(f"detectors: expected 0 to {x.shape[1]}, got {detectors}.")
        with seeded(self.seed):
            drawn = x[torch.randperm(len(x))[:MOST_CLUSTERED]].detach().cpu().double()
        arms = min(self.arms, len(drawn.unique(dim=0)))
        with openmp_threads():
            means = KMeans(arms, random_state=self.seed % 2**32).fit(drawn.numpy())
        self._centres = torch.from_numpy(means.cluster_centers_)
        self._own = ArmRegressions.blank(arms, x.shape[1] + 1, self.ridge)
        self._own.b[:, -1 - detectors : -1] = self.ridge * TRUST / max(detectors, 1)
        self._near = ArmRegressions.blank(arms, x.shape[1], self.ridge)
        return self

    def score(self, x: Tensor, y: Tensor) -> Tensor:
        """An optimistic guess at the verdict on each row. It changes nothing."""
        arms, x, y = self._contexts(x, y)
        scores = x.new_empty(len(x))
        for arm in range(len(self._centres)):
            mine = arms == arm
            near = self._near.bound(arm, y[mine], self.beta)
            scores[mine] = self._own.bound(arm, x[mine], self.alpha) + self.rho * near
        return scores.float()

    def learn(self, x: Tensor, y: Tensor, reward: Tensor) -> None:
        """Take verdicts in order, 1 for an anomaly and 0 for none, on rows as they were scored."""
        arms, x, y = self._contexts(x.cpu(), y.cpu())
        if reward.shape != (len(x),) or not ((reward >= 0) & (reward <= 1)).all():
            raise EddywatchError(f"reward: expected {len(x)} values from 0 to 1, got {reward}.")
        for arm, own, near, r in zip(arms.tolist(), x, y, reward.cpu().double(), strict=True):
            self._own.add(arm, own, r - self.rho * self._near.bound(arm, near))
            self._near.add(arm, near, (r - self._own.bound(arm, own)) / self.rho)

    def explore(
        self, data: "Data", ask: Callable[[int], float], queries: int, scores: Tensor | None = None
    ) -> list[int]:
        """Fit to a PyG graph, then `ask` about the best node left, again and again; those asked."""
        x, y = contexts(data, scores)
        self.fit(x, 0 if scores is None else scores.shape[1])
        asked: list[int] = []
        for _ in range(min(queries, len(x))):
            bounds = self.score(x, y)
            bounds[asked] = -torch.inf
            asked.append(node := int(bounds.argmax()))
            self.learn(x[[node]], y[[node]], torch.tensor([float(ask(node))]))
        return asked

    def state(self) -> State:
        """A copy of all that `restore` needs."""
        self._check_fitted()
        learned = {"own": asdict(self._own), "near": asdict(self._near)}
        return {"format": FORMAT, "settings": asdict(self), "centres": self._centres, **learned}

    def restore(self, state: State) -> None:
        """Become the bandit that gave this state."""
        if state.get("format") != FORMAT:
            raise EddywatchError(
                f"expected a GraphUCB of format {FORMAT}, got {state.get('format')}. "
                "Use the release that saved it."
            )
        vars(self).update(state["settings"], _centres=state["centres"])
        self._own, self._near = (
            ArmRegressions(state[name]["a"].clone(), state[name]["b"].clone())
            for name in ("own", "near")
        )

    def _contexts(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's arm, x with its constant, and y."""
        self._check_fitted()
        shape = (len(x), self._centres.shape[1])
        if x.shape != shape or y.shape != shape:
            raise EddywatchError(
                f"x and y: expected {list(shape)} each, got {list(x.shape)} and {list(y.shape)}."
            )
        if not (x.isfinite().all() and y.isfinite().all()):
            raise EddywatchError("x and y: expected finite values, got NaN or infinity.")
        x, y = x.detach().double(), y.detach().double()
        return torch.cdist(x, self._centres.to(x.device)).argmin(1), pad(x, (0, 1), value=1), y

    def _check_fitted(self) -> None:
        if not len(self._centres):
            raise EddywatchError("GraphUCB has no arms yet. Call fit(x) first.")


def contexts(data: "Data", scores: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """x and y for a PyG graph: its features' principal components, then the detectors' scores.

    The components are scaled to weigh, all together, as much as one score.
    """
    whole = SubgraphBatch.of(data)
    axes = torch.linalg.eigh(whole.x.T @ whole.x).eigenvectors[:, -COMPONENTS:]
    x = whole.x @ axes
    x /= x.norm(dim=1).mean().clamp(min=1e-6)
    if scores is not None:
        if scores.dim() != 2 or len(scores) != len(x) or scores.isnan().any():
            raise EddywatchError(
                f"scores: expected [{len(x)}, detectors] without NaN, got {list(scores.shape)}."
            )
        x = torch.cat([x, normal_scores(scores).to(x.device)], dim=1)
    return x, neighbour_mean(whole.graph, x)


def normal_scores(scores: Tensor) -> Tensor:
    """Each column's ranks, spread as a standard normal.

    The bonus grows with a row's length, so raw, heavy-tailed scores spend the queries on extremes.
    """
    columns = scores.T.contiguous()
    ordered = columns.sort().values
    ranks = sum(torch.searchsorted(ordered, columns, right=right) for right in (False, True))
    return torch.special.ndtri(ranks / (2.0 * len(scores))).T
