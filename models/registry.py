"""The detectors by name: the built-in ones, and those that other packages install.

A package registers one as an entry point in the group `eddywatch.detectors`. Nothing is imported
until a detector is loaded, so checking a name does not wait for torch.
"""

import re
from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from eddywatch.stream.errors import EddywatchError

GROUP = "eddywatch.detectors"

_DETECTORS = {
    "dyngcn": "dyngcn.detector:DynGCNDetector",
    "dominant": "static.dominant:Dominant",
    "done": "static.done:Done",
    "alarm": "static.alarm:Alarm",
    "specae": "static.specae:SpecAE",
    "fdgars": "static.fdgars:FdGars",
    "csgnn": "static.csgnn:CSGNN",
    "trees": "trees:TreesDetector",
    "association": "association:Association",
    "arrival": "arrival.model:ArrivalModel",
    "schemes": "arrival.model:SchemeModel",
}
_PATTERNS = {
    "cycle": "patterns.cycle:Cycle",
    "chain": "patterns.chain:Chain",
    "scatter_gather": "patterns.scatter_gather:ScatterGather",
    "fan_in": "patterns.fan_in:FanIn",
    "fan_out": "patterns.fan_out:FanOut",
    "structuring": "patterns.structuring:Structuring",
    "pass_through": "patterns.pass_through:PassThrough",
    "gather_scatter": "patterns.gather_scatter:GatherScatter",
    "shared_entity": "patterns.shared_entity:SharedEntity",
}
_BUILT_IN = _DETECTORS | _PATTERNS

PATTERNS = "patterns"
"""As a setting, all the built-in patterns. As a score, that of the strongest pattern."""

DETECTOR_NAMES = (*_DETECTORS, PATTERNS)
"""The built-in detectors, which are the default."""

# A name is a column of --scores, a row of `evaluate` and a word in --detectors.
_TAKEN = "id|window|score|arrival_score|blend|degree|lightgbm|default|patterns"
_NAME = re.compile(rf"(?!({_TAKEN})$)[a-z][a-z0-9_]*")


def available() -> list[str]:
    """Every name that --detectors takes."""
    return [*DETECTOR_NAMES, *_PATTERNS, *installed()]


def installed() -> list[str]:
    """The names of other packages' detectors."""
    return sorted(name for name in entry_points(group=GROUP).names if not is_built_in(name))


def is_built_in(name: str) -> bool:
    return name in _BUILT_IN or name == PATTERNS


def expand(names: Iterable[str]) -> list[str]:
    """Each single detector that these names stand for, in the order in which a model has them."""
    chosen = set(names)
    if PATTERNS in chosen:
        chosen = chosen - {PATTERNS} | set(_PATTERNS)
    return [name for name in _BUILT_IN if name in chosen] + sorted(chosen - set(_BUILT_IN))


def load(name: str) -> type[Any]:
    """The class: a `StreamDetector`, an `ArrivalDetector` or a `static.Detector`."""
    if name in _BUILT_IN:
        return EntryPoint(name, f"eddywatch.models.{_BUILT_IN[name]}", GROUP).load()
    found = {each.value: each for each in entry_points(group=GROUP, name=name)}
    if not found:
        raise EddywatchError(f"There is no detector {name!r}. Install the package that has it.")
    if len(found) > 1:
        raise EddywatchError(f"Both {' and '.join(found)} are the detector {name!r}. Remove one.")
    ((path, entry_point),) = found.items()
    try:
        kind = entry_point.load()
    except (ImportError, AttributeError) as error:
        raise EddywatchError(f"Cannot load the detector {name!r} from {path}: {error}.") from error
    if getattr(kind, "name", None) != name or not _NAME.fullmatch(name):
        raise EddywatchError(
            f"{path} cannot be the detector {name!r}. Its class and its entry point need the same"
            " name, of small letters, digits and _, which eddywatch does not use itself."
        )
    return kind
