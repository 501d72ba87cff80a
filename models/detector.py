"""The interface of the window pass's detectors: DynGCN, the static ones and the trees."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

from torch import Tensor

from eddywatch.models.base_detector import Attribution, BaseDetector
from eddywatch.models.scaling import FeatureScaler
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State

if TYPE_CHECKING:
    from eddywatch.models.training.run import TrainingRun

Value = TypeVar("Value")


@dataclass(frozen=True)
class Detection:
    """One detector's result for one window."""

    scores: Tensor
    """[new transactions], or for an `AccountDetector` [touched accounts]."""

    state: State = field(default_factory=dict)
    """What it is to be given with the next window."""

    working: Any = None
    """Whatever it needs in order to explain these scores."""


class DetectorInput:
    """One window as the detectors see it.

    Attributes:
        snapshot: The live graph, with the window's new transactions.
        scaler: Standardises account features, as in `scaler(snapshot.features)`.
        arrived: [new] by name: the raw scores of the detectors that scored on arrival.
        patterns: The names of the patterns among those.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        scaler: FeatureScaler,
        arrived: Mapping[str, Tensor],
        detectors: Mapping[str, BaseDetector],
        states: Mapping[str, State],
    ) -> None:
        self.snapshot, self.scaler, self.arrived = snapshot, scaler, arrived
        self.patterns = [name for name in arrived if detectors[name].kind == "evidence"]
        self._detectors = {n: d for n, d in detectors.items() if isinstance(d, StreamDetector)}
        self._states = states
        self._detections: dict[str, Detection] = {}
        self._results: dict[object, Any] = {}

    def shared(self, compute: Callable[[Self], Value]) -> Value:
        """`compute(self)`, which is worked out only for the first detector that asks."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return self._results[compute]

    def release_shared(self) -> None:
        """Frees what the detectors have `shared`, since a scored window is kept for a while."""
        self._results = {}

    @cached_property
    def affected(self) -> Graph:
        """The subgraph around the touched accounts, as far out as any detector's `hops`.

        Its first nodes are the touched accounts, in their order.
        """
        hops = max([1, *(each.hops for each in self._detectors.values())])
        return self.snapshot.graph.around(self.snapshot.touched, hops)

    def detection(self, name: str) -> Detection:
        """This detector's result, which is worked out once."""
        if name not in self._detections:
            found = self._detectors[name].score(self, self._states.get(name, {}))
            self._detections[name] = self._checked(name, found)
        return self._detections[name]

    def _checked(self, name: str, found: object) -> Detection:
        if not isinstance(found, Detection) or not isinstance(found.scores, Tensor):
            came = type(found.scores if isinstance(found, Detection) else found).__name__
            raise EddywatchError(
                f"The detector {name} must give Detection(scores) with a tensor, and gave {came}."
            )
        count, scored = len(self.snapshot.new), "new transactions"
        if isinstance(self._detectors[name], AccountDetector):
            count, scored = len(self.snapshot.touched), "touched accounts"
        if found.scores.shape != (count,):
            raise EddywatchError(
                f"The detector {name} gave scores of shape {list(found.scores.shape)} for {count}"
                f" {scored}. It must give one for each."
            )
        return found


class StreamDetector(BaseDetector, ABC):
    """A detector that gives each new transaction of a window one score. Higher is more suspicious.

    A subclass needs only a `name` and `score`. One that learns adds `sample`, `fit`, `weights` and
    `load`. A checkpoint saves the state that it carries from window to window.

    Example:
        >>> from eddywatch.models.ensemble.ensemble import Ensemble
        >>> from eddywatch.stream.features import ALL_FEATURES
        >>> from eddywatch.models.training.recipe import Recipe
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> class Refunds(StreamDetector):
        ...     name = "refunds"
        ...     def score(self, inputs, state):
        ...         return Detection(inputs.snapshot.edge_feature("refund"))
        >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "A"], [1, 2], [50.0, -50.0])
        >>> (snapshot,) = Recipe(60_000_000, 0, ()).snapshots([Window(0, paid)], labelled=False)
        >>> Ensemble([Refunds(ALL_FEATURES, Refunds.Options())]).score(snapshot).signals
        {'refunds': tensor([0., 1.])}
    """

    hops = 1
    """How far around the touched accounts it reads `DetectorInput.affected`."""

    @abstractmethod
    def score(self, inputs: DetectorInput, state: State) -> Detection:
        """Scores a window. It must change neither the detector nor `state`.

        Args:
            inputs: The window.
            state: Tensors and JSON values: the `state` of its last detection, or empty at first.
                It must follow from totals over the whole graph, as from `Snapshot.total`.
        """

    def erase(self, state: State, keys: Tensor) -> State:
        """Its state without the accounts that have these keys. Override it if that names any."""
        return state

    # Learning.

    def sample(self, inputs: DetectorInput, run: "TrainingRun") -> Any:
        """What to keep of one training window for `fit`. `inputs.scaler` is not yet fitted."""
        return None

    def fit(self, samples: Sequence[Any], run: "TrainingRun") -> bool:
        """Learns from each window's sample. If it returns False, the model goes without it."""
        return True

    def catch_up(self, samples: Sequence[Any], run: "TrainingRun") -> None:
        """With labels, once the fusion is fixed: learns from the validation windows too."""

    # Explaining.

    def attribute(
        self, inputs: DetectorInput, found: Detection, rows: Tensor
    ) -> Attribution | None:
        """The features behind these rows' scores. Reasons then state those features' figures."""
        return None


class AccountDetector(StreamDetector):
    """A detector that scores the accounts in a window's new transactions: `snapshot.touched`.

    The ensemble turns those scores into the transactions'. An `anomaly` becomes a z-score among
    accounts of like degree, and is shared out among the account's new transactions. Of `log_odds`,
    a transaction gets the mean of its two ends.

    Example:
        >>> from eddywatch.models.ensemble.ensemble import Ensemble
        >>> from eddywatch.stream.features import ALL_FEATURES
        >>> from eddywatch.models.training.recipe import Recipe
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> class NearMoney(AccountDetector):
        ...     name = "near_money"
        ...     def score(self, inputs, state):
        ...         paid = inputs.snapshot.feature("paid_now")[inputs.affected.nodes, None]
        ...         return Detection(inputs.affected.propagate(paid)[:, 0])
        >>> paid = Transactions.of([*"123"], [*"ACE"], [*"BDF"], [1, 2, 3], [5.0, 9e4, 5.0])
        >>> (snapshot,) = Recipe(60_000_000, 0, ()).snapshots([Window(0, paid)], labelled=False)
        >>> output = Ensemble([NearMoney(ALL_FEATURES, NearMoney.Options())]).score(snapshot)
        >>> output.inputs.detection("near_money").scores.shape
        torch.Size([6])
        >>> output.signals["near_money"] > 0
        tensor([False,  True, False])
    """

    stage = "static"
