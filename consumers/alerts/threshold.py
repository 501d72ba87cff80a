"""--alert-threshold, across changes of model."""

from eddywatch.models.model import Model
from eddywatch.stream.state import State


class Threshold:
    """A fixed threshold. It holds for the kind of model that it was chosen for, and the budget
    holds for the other kinds.

    A score is a probability, or from a likelihood ratio, or under fixed weights a rank. A threshold
    that suits one kind would make another alert on half of everything, or on nothing.
    """

    def __init__(self, value: float | None) -> None:
        self._value = value
        self._kind: str | None = None
        self._is_edited = False

    def dedicate(self, desired: Model, *, replaying: bool) -> None:
        """It was chosen for the model that is desired when it first applies. One that was edited
        for a restart did not apply to the commits that the restart replays."""
        if self._kind is None and self._value and not (replaying and self._is_edited):
            self._kind = _kind_of(desired)

    def under(self, model: Model) -> float | None:
        return self._value if not self._kind or self._kind == _kind_of(model) else None

    def is_set_aside(self, model: Model) -> bool:
        return self.under(model) != self._value

    def state(self) -> State:
        return {"value": self._value, "kind": self._kind}

    def restore(self, state: State) -> None:
        self._is_edited = state["value"] != self._value
        self._kind = None if self._is_edited else state["kind"]


def _kind_of(model: Model) -> str:
    return "probability" if model.supervised else "ratio" if model.is_self_taught else "rank"
