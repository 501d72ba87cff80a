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
"""Before any verdict, the weight of the detectors' mean score in the expected reward."""


@dataclass
class ArmRegressions:
    """A ridge regression for each arm, held as its normal equations A θ = b.

    `a` is [arms, width, width], and `b` is [arms, width].
    """

    a: Tensor
    b: Tensor

    @classmethod
    def blank(cls, arms: int, width: int, ridge: float) -> Self:
        a = ridge * torch.eye(width, dtype=torch.float64).repeat(arms, 1, 1)
        return cls(a, a.new_zeros(arms, width))

    def bound(self, arm: int, rows: Tensor, exploration: float = 0.0) -> Tensor:
        """The upper confidence bound θ·x + exploration √(xᵀ A⁻¹ x) of each row x."""
        solved = rows @ self.a[arm].inverse().to(rows.device)
        uncertainty = torch.linalg.vecdot(solved, rows).clamp(min=0).sqrt()
        return solved @ self.b[arm].to(rows.device) + exploration * uncertainty

    def add(self, arm: int, row: Tensor, outcome: Tensor) -> None:
        self.a[arm] += row.outer(row)
        self.b[arm] += outcome * row


@dataclass(eq=False, kw_only=True)
class GraphUCB:
    """GraphUCB, a contextual bandit that chooses which nodes an analyst sees next.

    From "Interactive Anomaly Detection on Attributed Networks" (Ding, Li and Liu, 2019). The arms
    are clusters of nodes. A node's score is an upper confidence bound on the analyst's verdict:

        score = θ·x + alpha √(xᵀA⁻¹x) + rho (φ·y + beta √(yᵀP⁻¹y))

    Here x describes the node, y is the mean x of its neighbours, and each arm has its own ridge
    regressions (θ, A) and (φ, P). A constant is appended to x, through which an arm learns its base
    rate. The state's size never changes after `fit`.

    Args:
        arms: The number of clusters, from 1 to 64.
        alpha: The weight of exploration for the node's own context.
        beta: The weight of exploration for its neighbours' context.
        rho: The weight of the neighbours' term.
        ridge: The regressions' L2 penalty. With a larger one, each verdict changes them less.
        seed: The seed of the clustering.

    Raises:
        EddywatchError: If an argument is out of its range.

    Example:
        >>> import torch
        >>> from eddywatch.models.graphucb import GraphUCB
        >>> x, y = torch.tensor([[1.0, 0.0], [0.0, 1.0]]), torch.zeros(2, 2)
        >>> bandit = GraphUCB(arms=1, ridge=1.0).fit(x)
        >>> bandit.learn(x, y, reward=torch.tensor([0.0, 1.0]))
        >>> int(bandit.score(x, y).argmax())
        1
        >>> restored = GraphUCB()
        >>> restored.restore(bandit.state())
        >>> restored.score(x, y).equal(bandit.score(x, y))
        True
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
        """Finds the arms by k-means, and forgets every verdict.

        Args:
            x: [nodes, features]. Finite contexts of at most 512 features.
            detectors: How many of the last columns are detectors' scores. Before any verdict, the
                expected reward is `TRUST` times their mean.

        Returns:
            This bandit.

        Raises:
            EddywatchError: If `x` or `detectors` is malformed.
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
        """The upper confidence bound on each node's verdict. It changes no state.

        Args:
            x: [nodes, features]. The nodes' contexts, with the features given to `fit`.
            y: [nodes, features]. The mean context of each node's neighbours.

        Returns:
            [nodes]. The scores. The analyst should see the highest next.

        Raises:
            EddywatchError: If the bandit is not fitted, or `x` or `y` is malformed.
        """
        arms, x, y = self._contexts(x, y)
        scores = x.new_empty(len(x))
        for arm in range(len(self._centres)):
            mine = arms == arm
            near = self._near.bound(arm, y[mine], self.beta)
            scores[mine] = self._own.bound(arm, x[mine], self.alpha) + self.rho * near
        return scores.float()

    def learn(self, x: Tensor, y: Tensor, reward: Tensor) -> None:
        """Updates the arms with verdicts, one after another.

        Args:
            x: [verdicts, features]. The nodes' contexts, as they were when scored.
            y: [verdicts, features]. Their neighbours' mean contexts, likewise.
            reward: [verdicts]. From 0 for a normal node to 1 for an anomaly.

        Raises:
            EddywatchError: If the bandit is not fitted, or an argument is malformed.
        """
        arms, x, y = self._contexts(x.cpu(), y.cpu())
        if reward.shape != (len(x),) or not ((reward >= 0) & (reward <= 1)).all():
            raise EddywatchError(f"reward: expected {len(x)} values from 0 to 1, got {reward}.")
        for arm, own, near, r in zip(arms.tolist(), x, y, reward.cpu().double(), strict=True):
            self._own.add(arm, own, r - self.rho * self._near.bound(arm, near))
            self._near.add(arm, near, (r - self._own.bound(arm, own)) / self.rho)

    def explore(
        self, data: "Data", ask: Callable[[int], float], queries: int, scores: Tensor | None = None
    ) -> list[int]:
        """Fits to a PyG graph, then repeatedly asks about the best node left and learns.

        Args:
            data: A graph with `x` [nodes, features] and `edge_index` [2, edges].
            ask: Gives the verdict on a node: 1 for an anomaly, or 0.
            queries: How many nodes to ask about.
            scores: [nodes, detectors]. Detectors' scores to start from, if any.

        Returns:
            The nodes that were asked about, in order.

        Example:
            >>> import torch
            >>> from torch_geometric.data import Data
            >>> from eddywatch.models.graphucb import GraphUCB
            >>> _ = torch.manual_seed(0)
            >>> ring = torch.stack([torch.arange(60), torch.arange(60).roll(1)])
            >>> data = Data(x=torch.randn(60, 4), edge_index=ring)
            >>> scores = torch.zeros(60, 1)
            >>> scores[7] = 1
            >>> asked = GraphUCB().explore(data, lambda node: node == 7, queries=3, scores=scores)
            >>> asked[0], len(set(asked))
            (7, 3)
        """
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
        """A copy of the fitted bandit's settings, arms and regressions, for `restore` or `pack`."""
        self._check_fitted()
        learned = {"own": asdict(self._own), "near": asdict(self._near)}
        return {"format": FORMAT, "settings": asdict(self), "centres": self._centres, **learned}

    def restore(self, state: State) -> None:
        """Replaces this bandit's settings and all that it has learned.

        Args:
            state: What a bandit's `state()` returned.

        Raises:
            EddywatchError: If the state is in another format.
        """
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
    """Builds GraphUCB's contexts for the nodes of a PyG graph.

    A context is up to 16 principal components of the features, then the `normal_scores` of the
    detectors' scores. The components are scaled to weigh, all together, as much as one score.

    Args:
        data: A graph with `x` [nodes, features] and `edge_index` [2, edges].
        scores: [nodes, detectors]. Detectors' scores, if any.

    Returns:
        The contexts x, and each node's mean y of its neighbours' contexts. Both have the shape
        [nodes, min(features, 16) + detectors].

    Raises:
        EddywatchError: If the graph or the scores are malformed.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from eddywatch.models.graphucb import contexts
        >>> _ = torch.manual_seed(0)
        >>> ring = torch.stack([torch.arange(60), torch.arange(60).roll(1)])
        >>> data = Data(x=torch.randn(60, 4), edge_index=ring)
        >>> x, y = contexts(data, scores=torch.rand(60, 2))
        >>> x.shape
        torch.Size([60, 6])
        >>> torch.testing.assert_close(y[5], (x[4] + x[6]) / 2)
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
    """Replaces each column by the standard normal quantiles of its ranks.

    The exploration bonus grows with a context's length, so raw, heavy-tailed scores would spend the
    queries on extremes.
    """
    columns = scores.T.contiguous()
    ordered = columns.sort().values
    ranks = sum(torch.searchsorted(ordered, columns, right=right) for right in (False, True))
    return torch.special.ndtri(ranks / (2.0 * len(scores))).T
