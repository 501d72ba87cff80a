"""The base class of patterns."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from eddywatch.models.arrival.detector import LEAST_EVIDENCE, ArrivalDetector, Evidence
from eddywatch.models.explain.evidence import Account, Leg, Reason
from eddywatch.models.patterns.matches import MATCH
from eddywatch.models.patterns.parts import with_parts
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.records import Records


class Pattern(ArrivalDetector):
    """A detector that searches for a shape of transactions, and learns nothing.

    A transaction's score is the evidence of the best instance that it completes or extends:
    log P(instance | laundering) - log P(instance | chance), or 0. A subclass has a `name`, which is
    also its reason code, `search` and `describe`.

    Example:
        >>> from eddywatch.models.patterns import add_leg, improve
        >>> from eddywatch.stream.features import ALL_FEATURES
        >>> from eddywatch.stream.store.store import GraphStore
        >>> from eddywatch.stream.transactions import Transactions, Window
        >>> class Million(Pattern):
        ...     name = "million"
        ...     @staticmethod
        ...     def search(edges, positions, features, horizon_us, matches):
        ...         for row, at in enumerate(positions):
        ...             if edges[at]["amount"] >= 1e6 and improve(matches[row], 5.0):
        ...                 add_leg(matches[row], at)
        ...     def describe(self, legs):
        ...         return f"{legs[0].sender} paid a million or more", [legs[0].sender]
        >>> paid = Transactions.of(["t1", "t2"], ["A", "B"], ["B", "C"], [1, 2], [50.0, 2e6])
        >>> batch = GraphStore(60_000_000).push(Window(0, paid)).batch
        >>> Million(ALL_FEATURES, Million.Options()).supporting_legs(batch)
        [[], [1]]
    """

    kind = "evidence"
    stage = "patterns"

    is_path = False
    """Whether money passes through its accounts, so that a busy one may be only on the way. The
    earlier parts of each leg are then added after the legs, as far as there is room."""

    search: ClassVar[Callable[..., None]]
    """A `compiled` function of (edges, positions, features, horizon_us, matches, *options).

    `edges` is the log, and the options are its `arguments`. The others have an
    item for each row. It gives each row's instances to `improve`, and their legs to `add_leg`.
    """

    @property
    def arguments(self) -> Sequence[object]:
        """What `search` takes last. Default: the values of `Options`, in order."""
        return [*vars(self.options).values()]

    @abstractmethod
    def describe(self, legs: Sequence[Leg]) -> tuple[str, Sequence[Account]]:
        """Puts an instance into words.

        Args:
            legs: Its transactions, in the order in which `search` added them.

        Returns:
            A sentence without its full stop, and the accounts, most suspicious first.
        """

    def score(self, batch: Batch, patterns: Evidence) -> NDArray[np.float32]:
        return np.ascontiguousarray(self.matches(batch)["evidence"], np.float32)

    def supporting_legs(self, batch: Batch) -> list[list[int]]:
        found: list[list[int]] = [
            match["legs"][: match["count"]].tolist() if match["evidence"] >= LEAST_EVIDENCE else []
            for match in self.matches(batch)
        ]
        return [with_parts(batch.log.edges, legs) for legs in found] if self.is_path else found

    def reason(self, leg: Leg, signal: float, legs: Sequence[Leg]) -> Reason | None:
        if not legs:
            return None
        text, suspects = self.describe(legs)
        return Reason(self.name, text, list(dict.fromkeys(suspects)), legs, self.is_path)

    def matches(self, batch: Batch) -> Records:
        """Each row's best instance, however weak, as a record of the type `matches.MATCH`."""
        matches = np.zeros(len(batch), MATCH)
        columns = batch.log.edges, batch.positions, batch.features
        type(self).search(*columns, batch.horizon_us, matches, *self.arguments)
        return matches
