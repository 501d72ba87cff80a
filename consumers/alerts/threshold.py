"""--alert-threshold, across changes of model."""

from eddywatch.models.model import Model
from eddywatch.stream.state import State


class Threshold:
    """A fixed threshold. It holds for the kind of model that it was chosen for, and the budget
    holds for the other kind.

    With labels a score is a probability, and without them a rank. So a threshold that suits one
    kind would make the other alert on half of everything, or on nothing.
    """

    def __init__(self, value: float | None) -> None:
        self._value = value
        self._supervised: bool | None = None
        self._is_edited = False

    def dedicate(self, desired: Model, *, replaying: bool) -> None:
        """It was chosen for the model that is desired when it first applies. One that was edited
        for a restart did not apply to the commits that the restart replays."""
        if self._supervised is None and self._value and not (replaying and self._is_edited):
            self._supervised = desired.supervised

    def under(self, model: Model) -> float | None:
        return self._value if self._supervised in (None, model.supervised) else None

    def is_set_aside(self, model: Model) -> bool:
        return self.under(model) != self._value

    def state(self) -> State:
        return {"value": self._value, "supervised": self._supervised}

    def restore(self, state: State) -> None:
        self._is_edited = state["value"] != self._value
        self._supervised = None if self._is_edited else state["supervised"]
