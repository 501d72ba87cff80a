"""The base class of patterns."""

from abc import abstractmethod
from collections.abc import Sequence

from torch import Tensor

from eddywatch.models.detector import Detection, DetectorInput, StreamDetector
from eddywatch.models.explain.evidence import Account, Leg, Reason
from eddywatch.models.patterns.flows import Flows
from eddywatch.models.patterns.matches import Matches
from eddywatch.stream.state import State

_LEAST_EVIDENCE = 3.0  # for a pattern to be named: it is then twenty times likelier than chance


class Pattern(StreamDetector):
    """A detector that searches for a shape of transactions, and learns nothing.

    A transaction's score is the evidence of the best instance that it completes or extends:
    log P(instance | laundering) - log P(instance | chance). A subclass has a `name`, which is also
    its reason code, `find` and `describe`.

    Example:
        >>> import torch
        >>> from eddywatch.stream.edges import SENDER
        >>> from eddywatch.stream.features import ALL_FEATURES
        >>> from eddywatch.stream.graph.live import LiveGraph
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> class Million(Pattern):
        ...     name = "million"
        ...     def find(self, flows):
        ...         new = flows.new[SENDER]
        ...         return flows.matches(new, new[:, None], 5.0 * (flows.size[new] >= 1e6))
        ...     def describe(self, legs):
        ...         return f"{legs[0].sender} paid a million or more", [legs[0].sender]
        >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "C"], [1, 2], [50.0, 2e6])
        >>> snapshot = LiveGraph(60_000_000, torch.device("cpu")).advance(Window(0, paid))
        >>> Million(ALL_FEATURES, Million.Options()).find(Flows(snapshot)).roots
        tensor([1])
    """

    kind = "evidence"
    stage = "patterns"

    is_path = False
    """Whether money passes through its accounts, so that a busy one may be only on the way."""

    @abstractmethod
    def find(self, flows: Flows) -> Matches:
        """Each new transaction's best instance, if it has one.

        Where all its legs are at one account, give their positions to `Flows.matches`. A search
        that goes on through `Snapshot.visit` has references instead. It starts from
        `flows.new[SENDER]`, and returns `Matches(roots, references, evidence).best()`.
        """

    @abstractmethod
    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        """Puts an instance into words.

        Args:
            legs: Its transactions, in the order in which `find` gave them.

        Returns:
            A sentence without its full stop, and the accounts, most suspicious first.
        """

    def score(self, inputs: DetectorInput, state: State) -> Detection:
        snapshot, matches = inputs.snapshot, self.find(inputs.shared(_flows))
        evidence = snapshot.features.new_zeros(len(snapshot.edges) - snapshot.first_new)
        if not len(matches):
            return Detection(evidence[: len(snapshot.new)], working=matches)
        evidence[matches.roots - snapshot.first_new] = matches.evidence.to(evidence)
        return Detection(evidence[snapshot.new - snapshot.first_new], working=matches)

    def supporting_legs(
        self, inputs: DetectorInput, found: Detection, rows: Tensor
    ) -> list[list[int]]:
        roots, evidence = inputs.snapshot.new[rows].tolist(), found.scores[rows].tolist()
        return [
            found.working.legs_of(root) if each >= _LEAST_EVIDENCE else []
            for root, each in zip(roots, evidence, strict=True)
        ]

    def reason(self, leg: Leg, signal: float, legs: Sequence[Leg]) -> Reason | None:
        if not legs:
            return None
        text, suspects = self.describe(legs)
        return Reason(self.name, text, list(dict.fromkeys(suspects)), legs, self.is_path)


def _flows(inputs: DetectorInput) -> Flows:
    return Flows(inputs.snapshot)
