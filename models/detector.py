"""The interface of every detector in the stream: DynGCN, the static ones, patterns and trees."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import torch
from pydantic import BaseModel
from torch import Tensor

from eddywatch.models.explain.evidence import Leg, Reason
from eddywatch.models.scaling import FeatureScaler
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.features import FeatureSet
from eddywatch.stream.graph.adjacency import Graph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.state import State

if TYPE_CHECKING:
    from eddywatch.models.training.run import TrainingRun

Value = TypeVar("Value")


class DetectorOptions(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The base of a detector's parameters. Users set them with --detector-options."""


@dataclass(frozen=True)
class Signal:
    """A description of a detector's scores, for the score fusion."""

    name: str
    kind: Literal["anomaly", "log_odds", "evidence"] = "anomaly"
    """`anomaly`: higher is odder, on any scale. `log_odds`: likewise, but in a model with labels
    it is the log-odds of fraud. `evidence`: the log-likelihood ratio of a pattern, or 0."""

    vote: str | None = None
    """Without labels, detectors that mostly agree share the vote that they name."""

    is_primary: bool = False
    """With labels, the primary detectors share the say until the labels clearly say otherwise."""


@dataclass(frozen=True)
class Detection:
    """One detector's result for one window."""

    scores: Tensor
    """[new transactions], or for an `AccountDetector` [touched accounts]."""

    state: State = field(default_factory=dict)
    """What it is to be given with the next window."""

    working: Any = None
    """Whatever it needs in order to explain these scores."""


class Attribution(NamedTuple):
    """A feature attribution: how much each feature raised some transactions' scores."""

    features: tuple[tuple[str, str], ...]
    """For each column, `sender`, `receiver` or `transaction`, and the name of a feature.
    The columns of any other party are left out of the reasons."""

    values: Tensor
    """[rows, features]."""


class SharedWork:
    """A base for what several detectors read, so that they can share work on it."""

    def shared(self, compute: Callable[[Self], Value]) -> Value:
        """`compute(self)`, which is worked out only for the first caller."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return self._results[compute]

    @cached_property
    def _results(self) -> dict[object, Any]:
        return {}


class DetectorInput(SharedWork):
    """One window as the detectors see it.

    Attributes:
        snapshot: The live graph, with the window's new transactions.
        scaler: Standardises account features, as in `scaler(snapshot.features)`.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        scaler: FeatureScaler,
        detectors: Mapping[str, "StreamDetector"],
        states: Mapping[str, State],
    ) -> None:
        self.snapshot, self.scaler = snapshot, scaler
        self._detectors, self._states = detectors, states
        self._detections: dict[str, Detection] = {}

    @cached_property
    def affected(self) -> Graph:
        """The subgraph around the touched accounts, as far out as any detector's `hops`.

        Its first nodes are the touched accounts, in their order.
        """
        hops = max(each.hops for each in self._detectors.values())
        return self.snapshot.graph.around(self.snapshot.touched, max(hops, 1))

    @property
    def patterns(self) -> list[str]:
        """The names of the model's patterns."""
        return [name for name, each in self._detectors.items() if each.kind == "evidence"]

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


class StreamDetector(ABC):
    """A detector that gives each new transaction of a window one score. Higher is more suspicious.

    A subclass needs only a `name` and `score`. One that learns adds `sample`, `fit`, `weights` and
    `load`. The model calibrates its scores, saves its options and weights, and checkpoints its
    state, so no stored format knows of any one detector.

    Args:
        features: The features that the model reads.
        options: An instance of the class's `Options`.

    Example:
        >>> from eddywatch.models.ensemble.ensemble import Ensemble
        >>> from eddywatch.stream.features import ALL_FEATURES
        >>> from eddywatch.stream.graph.live import LiveGraph
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> class Refunds(StreamDetector):
        ...     name = "refunds"
        ...     def score(self, inputs, state):
        ...         return Detection(inputs.snapshot.edge_feature("refund"))
        >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "A"], [1, 2], [50.0, -50.0])
        >>> snapshot = LiveGraph(60_000_000, torch.device("cpu")).advance(Window(0, paid))
        >>> Ensemble([Refunds(ALL_FEATURES, Refunds.Options())]).score(snapshot).signals
        {'refunds': tensor([0., 1.])}
    """

    name: str
    Options: ClassVar[type[DetectorOptions]] = DetectorOptions

    kind: Literal["anomaly", "log_odds", "evidence"] = "anomaly"
    vote: str | None = None
    is_primary = False
    """These three are as in `Signal`."""

    needs_labels = False
    """If so, a model without labels goes without it."""

    reads_patterns = False
    """If so, it may ask for the `detection` of the patterns, and a model drops it with them."""

    hops = 1
    """How far around the touched accounts it reads `DetectorInput.affected`."""

    stage = "custom"
    """Its label in the metric of time spent."""

    def __init__(self, features: FeatureSet, options: Any) -> None:
        self.features, self.options = features, options

    @property
    def signal(self) -> Signal:
        return Signal(self.name, self.kind, self.vote, self.is_primary)

    @abstractmethod
    def score(self, inputs: DetectorInput, state: State) -> Detection:
        """Scores a window. It must change neither the detector nor `state`.

        Args:
            inputs: The window.
            state: Tensors and JSON values: the `state` of its last detection, or empty at first.
                It must follow from totals over the whole graph, as from `Snapshot.total`.
        """

    # Learning.

    def sample(self, inputs: DetectorInput, run: "TrainingRun") -> Any:
        """What to keep of one training window for `fit`. `inputs.scaler` is not yet fitted."""
        return None

    def fit(self, samples: Sequence[Any], run: "TrainingRun") -> bool:
        """Learns from each window's sample. If it returns False, the model goes without it."""
        return True

    def catch_up(self, samples: Sequence[Any], run: "TrainingRun") -> None:  # noqa: B027
        """With labels, once the fusion is fixed: learns from the validation windows too."""

    def weights(self) -> State:
        """All that it has learned, as tensors and JSON values. Nothing else of `fit` is saved."""
        return {}

    def load(self, weights: State, device: torch.device) -> None:  # noqa: B027
        """Takes what `weights` gave, with its tensors on the CPU, to score on this device."""

    # Explaining.

    def attribute(
        self, inputs: DetectorInput, found: Detection, rows: Tensor
    ) -> Attribution | None:
        """The features behind these rows' scores. Reasons then state those features' figures."""
        return None

    def supporting_legs(
        self, inputs: DetectorInput, found: Detection, rows: Tensor
    ) -> list[list[int]]:
        """For each row, the `Snapshot.refs` of the transactions that its `reason` tells of."""
        return [[] for _ in range(len(rows))]

    def reason(self, leg: Leg, signal: float, legs: Sequence[Leg]) -> Reason | None:
        """Its own words for an alert to which it contributed.

        Args:
            leg: The transaction that alerts.
            signal: Its score for that transaction. For an `AccountDetector`, it is the one that
                the transaction got from its two accounts.
            legs: Its `supporting_legs`.
        """
        return None


class AccountDetector(StreamDetector):
    """A detector that scores the accounts in a window's new transactions: `snapshot.touched`.

    The ensemble turns those scores into the transactions'. An `anomaly` becomes a z-score among
    accounts of like degree, and is shared out among the account's new transactions. Of `log_odds`,
    a transaction gets the mean of its two ends.

    Example:
        >>> from eddywatch.models.ensemble.ensemble import Ensemble
        >>> from eddywatch.stream.features import ALL_FEATURES
        >>> from eddywatch.stream.graph.live import LiveGraph
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> class NearMoney(AccountDetector):
        ...     name = "near_money"
        ...     def score(self, inputs, state):
        ...         paid = inputs.snapshot.feature("paid_now")[inputs.affected.nodes, None]
        ...         return Detection(inputs.affected.propagate(paid)[:, 0])
        >>> paid = Transactions.of([*"123"], [*"ACE"], [*"BDF"], [1, 2, 3], [5.0, 9e4, 5.0])
        >>> snapshot = LiveGraph(60_000_000, torch.device("cpu")).advance(Window(0, paid))
        >>> output = Ensemble([NearMoney(ALL_FEATURES, NearMoney.Options())]).score(snapshot)
        >>> output.inputs.detection("near_money").scores.shape
        torch.Size([6])
        >>> output.signals["near_money"] > 0
        tensor([False,  True, False])
    """

    stage = "static"

    def view_errors(self, inputs: DetectorInput, nodes: Tensor) -> Tensor | None:
        """[nodes, views]: how odd each account is in each of `features.views`, if it can tell."""
        return None
