"""The workers that share one graph, and what they do together."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torch import Tensor

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class Group:
    """A worker alone, to whom all of this costs nothing. `sharded.TorchGroup` is several.

    Worker 0 leads: it alone decides what happens next, and the others do as it says.
    """

    rank, size = 0, 1
    sent_bytes = 0
    """Of rows, to other workers."""

    # For the leader. Each other worker calls the method on its own object of that class.

    def each(
        self, method: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> list[Value]:
        """Every worker calls it on its own. Gives all their results, or raises one's error."""
        return [method(*args, **kwargs)]

    def together(
        self, method: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Value:
        """Every worker calls it, and it may use the operations below. Gives the leader's result."""
        return method(*args, **kwargs)

    def keep_alive(self) -> None:
        """Tells the others that the leader is busy, not hung."""

    # For all workers at once, in the same order on each.

    def sum(self, values: Tensor) -> Tensor:
        return values

    def total(self, count: int) -> int:
        return count

    def all(self, value: Value) -> list[Value]:
        """Every worker's, by rank."""
        return [value]

    def gather(self, value: Value) -> list[Value]:
        """The same for the leader, and nothing for the others."""
        return [value]


ALONE = Group()
