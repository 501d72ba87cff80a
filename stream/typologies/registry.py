"""The typologies by name: the built-in ones, and those that other packages install.

A package registers one as an entry point in the group `eddywatch.typologies`.
"""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pkgutil import iter_modules

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.typologies import library
from eddywatch.stream.typologies.scene import Typology

GROUP = "eddywatch.typologies"


def built_in() -> dict[str, Typology]:
    names = sorted(each.name for each in iter_modules(library.__path__))
    found = (EntryPoint(name, f"{library.__name__}.{name}:{name}", GROUP) for name in names)
    return {each.name: _load(each) for each in found}


@cache
def typologies() -> dict[str, Typology]:
    """An installed one takes the place of a built-in one of the same name."""
    return built_in() | {each.name: _load(each) for each in sorted(entry_points(group=GROUP))}


def _load(entry_point: EntryPoint) -> Typology:
    try:
        return entry_point.load()
    except Exception as error:  # it is another package's code
        raise EddywatchError(
            f"Cannot load the typology {entry_point.name!r} from {entry_point.value}: {error}."
        ) from error
