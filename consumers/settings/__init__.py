"""Every setting. Each field is a flag, an `EDDYWATCH_*` variable and a key of the TOML file."""

import re
import tomllib
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from pydantic import SecretStr, ValidationError

from eddywatch.consumers.settings.engine import (
    DETECTOR_NAMES,
    AlertSettings,
    EngineSettings,
    ModelSettings,
)
from eddywatch.consumers.settings.kafka import ClusterSettings, ServiceSettings
from eddywatch.consumers.settings.workers import WorkerSettings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields, flag
from eddywatch.stream.simulator.settings import SimulationSettings

__all__ = ["DETECTOR_NAMES", "AlertSettings", "EngineSettings", "ModelSettings", "Settings"]

MAX_SECRET_CHARS = 64 * 1024

_PREFIX = "EDDYWATCH_"
_FROM_KUBERNETES = re.compile(r"(\w+_)?(SERVICE_(HOST|PORT\w*)|PORT_\d+_(TCP|UDP|SCTP)\w*)")
_SERVICE_LINK = re.compile(r"(tcp|udp|sctp)://([\d.]+|\[[\da-f:]+\]):\d+")


class Settings(
    Fields,
    WorkerSettings,
    EngineSettings,
    ClusterSettings,
    ServiceSettings,
    SimulationSettings,
    frozen=True,
):
    @classmethod
    def gather(
        cls, flags: Mapping[str, Any], environment: Mapping[str, str], config: Path | None = None
    ) -> Self:
        """Flags come before the environment, and that before the file."""
        given = _with_secrets(_from_file(config)) | _with_secrets(_from_environment(environment))
        given |= {name: (value, flag(name)) for name, value in flags.items() if value is not None}
        try:
            return cls(**{name: value for name, (value, _) in given.items()})
        except ValidationError as invalid:
            error = invalid.errors()[0]
            source = given[str(error["loc"][0])][1] if error["loc"] else "Settings"
            cause = error["msg"].removeprefix("Value error, ")
            raise EddywatchError(f"{source}: {cause}") from None


_SECRETS = [
    name for name, field in Settings.model_fields.items() if field.annotation == SecretStr | None
]
_KEYS = [*Settings.model_fields, *(f"{name}_file" for name in _SECRETS)]


def read_secret(path: Path, source: str) -> str:
    """A file's text, less the line break that ends it. No error quotes any of it."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_SECRET_CHARS + 1)
    except (OSError, ValueError) as error:
        # Nor the path, in case the secret itself was put in its place.
        cause = error.strerror if isinstance(error, OSError) else "expected UTF-8 text"
        raise EddywatchError(f"{source}: cannot read the file that it names: {cause}") from None
    if len(text) > MAX_SECRET_CHARS or not text.strip():
        raise EddywatchError(f"{source}: expected a file of 1 to {MAX_SECRET_CHARS:,} characters")
    return text.rstrip("\n")


def _with_secrets(given: dict[str, tuple[Any, str]]) -> dict[str, tuple[Any, str]]:
    """Each secret NAME may be given as NAME_file instead, the path of a file that holds it."""
    for name in _SECRETS:
        if f"{name}_file" in given:
            path, source = given.pop(f"{name}_file")
            if name in given:
                raise EddywatchError(f"{given[name][1]} and {source} are both set. Keep one.")
            given[name] = read_secret(Path(str(path)), source), source
    return given


def _from_file(path: Path | None) -> dict[str, tuple[Any, str]]:
    """Each setting's value, and where it was found."""
    if path is None:
        return {}
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise EddywatchError(f"Cannot read the settings in {path}: {cause}") from None
    given: dict[str, tuple[Any, str]] = {}
    for key, value in table.items():
        name, source = key.replace("-", "_"), f"{key} in {path}"
        if name not in _KEYS:
            raise EddywatchError(f"{source} is not a setting.{_hint(name, _KEYS)}")
        if name in given:
            raise EddywatchError(f"{given[name][1]} and {key} are the same setting. Keep one.")
        given[name] = value, source
    return given


def _from_environment(environment: Mapping[str, str]) -> dict[str, tuple[Any, str]]:
    known = {_PREFIX + name.upper(): name for name in _KEYS}
    given = {}
    for variable, value in environment.items():
        if not variable.startswith(_PREFIX) or variable == f"{_PREFIX}CONFIG" or not value:
            continue
        if _is_from_kubernetes(variable, value):
            continue
        if variable not in known:
            raise EddywatchError(f"{variable} is not a setting.{_hint(variable, known)}")
        given[known[variable]] = value, variable
    return given


def _is_from_kubernetes(variable: str, value: str) -> bool:
    """Kubernetes describes any service named eddywatch-something in variables of our prefix. For
    one named eddywatch-metrics, that includes EDDYWATCH_METRICS_PORT=tcp://10.0.0.2:9464."""
    is_link = variable.endswith("_PORT") and _SERVICE_LINK.fullmatch(value)
    return bool(is_link or _FROM_KUBERNETES.fullmatch(variable))


def _hint(name: str, known: Collection[str]) -> str:
    return f" The nearest is {get_close_matches(name, known, 1, 0)[0]}."
