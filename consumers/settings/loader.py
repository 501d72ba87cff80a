"""Loads settings from flags, `EDDYWATCH_*` variables and a TOML file.

pydantic-settings (2.16) does not keep what docs/settings.md promises. It ignores a misspelt
variable and a missing TOML file, does not say where a bad value came from, has no NAME_FILE
secrets, fails on the variables that Kubernetes sets, and reads variables into settings that are
built in Python. Custom sources could mend that, but they would be this file, and all that the
library would replace is the merging of three dicts.
"""

import re
import tomllib
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, SecretStr, ValidationError
from pydantic.fields import FieldInfo

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import flag

MAX_SECRET_CHARS = 64 * 1024
"""Ample for a token, and a wrong path to a huge file is not read into memory."""

SettingsT = TypeVar("SettingsT", bound=BaseModel)

_PREFIX = "EDDYWATCH_"
_FROM_KUBERNETES = re.compile(r"(\w+_)?(SERVICE_(HOST|PORT\w*)|PORT_\d+_(TCP|UDP|SCTP)\w*)")
_SERVICE_LINK = re.compile(r"(tcp|udp|sctp)://([\d.]+|\[[\da-f:]+\]):\d+")


class _GivenValue(NamedTuple):
    """A setting's value, and the flag, variable or key that gave it."""

    value: Any
    source: str


def load(
    kind: type[SettingsT],
    flags: Mapping[str, Any],
    environment: Mapping[str, str],
    config: Path | None,
) -> SettingsT:
    """Flags win over the environment, and that over the file. An error names its source."""
    secrets = [name for name, field in kind.model_fields.items() if is_secret(field)]
    keys = [*kind.model_fields, *(f"{name}_file" for name in secrets)]
    given = _read_secret_files(_from_file(config, keys), secrets)
    given |= _read_secret_files(_from_environment(environment, keys), secrets)
    given |= _from_flags(flags)
    try:
        return kind(**{name: each.value for name, each in given.items()})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        source = given[str(error["loc"][0])].source if error["loc"] else "Settings"
        cause = error["ctx"]["error"] if error["type"] == "value_error" else error["msg"]
        raise EddywatchError(f"{source}: {cause}") from None


def is_secret(field: FieldInfo) -> bool:
    return field.annotation == SecretStr | None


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


def _read_secret_files(
    given: dict[str, _GivenValue], secrets: Collection[str]
) -> dict[str, _GivenValue]:
    """Each secret NAME may be given as NAME_file instead, the path of a file that holds it."""
    for name in secrets:
        if f"{name}_file" in given:
            path, source = given.pop(f"{name}_file")
            if name in given:
                raise EddywatchError(f"{given[name].source} and {source} are both set. Keep one.")
            given[name] = _GivenValue(read_secret(Path(str(path)), source), source)
    return given


def _from_flags(flags: Mapping[str, Any]) -> dict[str, _GivenValue]:
    """A flag that was left out is None."""
    return {
        name: _GivenValue(value, flag(name)) for name, value in flags.items() if value is not None
    }


def _from_file(path: Path | None, keys: Collection[str]) -> dict[str, _GivenValue]:
    if path is None:
        return {}
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise EddywatchError(f"Cannot read the settings in {path}: {cause}") from None
    given: dict[str, _GivenValue] = {}
    for key, value in table.items():
        name, source = key.replace("-", "_"), f"{key} in {path}"
        if name not in keys:
            raise EddywatchError(f"{source} is not a setting.{_hint(name, keys)}")
        if name in given:
            raise EddywatchError(f"{given[name].source} and {key} are the same setting. Keep one.")
        given[name] = _GivenValue(value, source)
    return given


def _from_environment(
    environment: Mapping[str, str], keys: Collection[str]
) -> dict[str, _GivenValue]:
    known = {_PREFIX + name.upper(): name for name in keys}
    given = {}
    for variable, value in environment.items():
        if not variable.startswith(_PREFIX) or variable == f"{_PREFIX}CONFIG" or not value:
            continue
        if _is_from_kubernetes(variable, value):
            continue
        if variable not in known:
            raise EddywatchError(f"{variable} is not a setting.{_hint(variable, known)}")
        given[known[variable]] = _GivenValue(value, variable)
    return given


def _is_from_kubernetes(variable: str, value: str) -> bool:
    """Kubernetes describes any service named eddywatch-something in variables of our prefix. For
    one named eddywatch-metrics, that includes EDDYWATCH_METRICS_PORT=tcp://10.0.0.2:9464."""
    is_link = variable.endswith("_PORT") and _SERVICE_LINK.fullmatch(value)
    return bool(is_link or _FROM_KUBERNETES.fullmatch(variable))


def _hint(name: str, known: Collection[str]) -> str:
    return f" The nearest is {get_close_matches(name, known, 1, 0)[0]}."
