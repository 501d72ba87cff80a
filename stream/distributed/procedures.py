"""The methods that the leader may call on the other workers, and their errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import GenericAlias
from typing import Any, Self, TypeVar, get_type_hints

from eddywatch.stream.errors import EddywatchError

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class Procedure:
    """A method under the name by which it is called, with the types that cross the wire."""

    name: str
    function: Callable[..., Any]

    @cached_property
    def arguments(self) -> Any:
        """The type of the tuple of its arguments."""
        hints = get_type_hints(self.function)
        del hints["return"]
        return GenericAlias(tuple, (*hints.values(),))

    @cached_property
    def result(self) -> Any:
        return get_type_hints(self.function)["return"]


_PROCEDURES: dict[Callable[..., Any], Procedure] = {}


def remote(name: str) -> Callable[[Method], Method]:
    """Lets the leader call this method on the other workers, by this name. Its annotations say how
    its arguments and its result are decoded. No other method can be called."""

    def register(function: Method) -> Method:
        if any(each.name == name for each in _PROCEDURES.values()):
            raise ValueError(f"there is a procedure {name!r} already")
        _PROCEDURES[function] = Procedure(name, function)
        return function

    return register


def procedure_of(method: Any) -> Procedure:
    """For a bound method that is marked `remote`."""
    return _PROCEDURES[method.__func__]


def procedures_of(kind: type) -> list[Procedure]:
    """Those that this class defines or inherits."""
    return [each for f, each in _PROCEDURES.items() if getattr(kind, f.__name__, None) is f]


@dataclass(frozen=True)
class Failure:
    """An `EddywatchError` as data. Its type matters: a lost cluster, for one, is waited out."""

    kind: str
    text: str

    @classmethod
    def of(cls, error: EddywatchError) -> Self:
        return cls(type(error).__name__, str(error))

    def error(self) -> EddywatchError:
        kinds = [EddywatchError]
        for kind in kinds:
            kinds += kind.__subclasses__()
        return next((k for k in kinds if k.__name__ == self.kind), EddywatchError)(self.text)
