"""Flags, made from the settings' own fields."""

import os
from collections.abc import Callable
from functools import wraps
from inspect import get_annotations
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from eddywatch.consumers.settings import AlertSettings, EngineSettings, ModelSettings, Settings
from eddywatch.consumers.settings.kafka import ClusterSettings, TopicSettings
from eddywatch.consumers.settings.loader import is_secret
from eddywatch.consumers.settings.security import SecuritySettings
from eddywatch.consumers.settings.service import (
    EventTimeSettings,
    InputSettings,
    MetricsSettings,
    RecoverySettings,
    RolloutSettings,
)
from eddywatch.consumers.settings.workers import WorkerSettings
from eddywatch.stream.fields import Fields, flag
from eddywatch.stream.times import Duration

Command: TypeAlias = Callable[..., None]

_HEADINGS: dict[type, str] = {
    ClusterSettings: "Cluster",
    TopicSettings: "Cluster",
    ModelSettings: "Window and model",
    EngineSettings: "Window and model",
    AlertSettings: "Budget and allow-list",
    Fields: "Fields and files",
    InputSettings: "Reading",
    EventTimeSettings: "Event time",
    RolloutSettings: "Model changes",
    RecoverySettings: "Recovery",
    MetricsSettings: "Metrics and health",
    WorkerSettings: "Workers",
    SecuritySettings: "TLS and signing in",
}
"""In the order of --help. A flag goes under the heading of the class that declares its field."""


class CommandWithHeadings(click.Command):
    """A command whose --help sorts the flags by subject, since `run` has dozens."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            heading: [] for heading in ("Options", *_HEADINGS.values())
        }
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                sections[_heading_of(option)].append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def _heading_of(option: click.Option) -> str:
    for subject, heading in _HEADINGS.items():
        if option.name in get_annotations(subject):  # which leaves out inherited fields
            return heading
    return "Options"


def settings_from(*sections: type[BaseModel] | str) -> Callable[[Command], Command]:
    """Gives a command a flag for each of these fields, and passes it the `Settings` that result.

    Secrets get no flag: anyone on the machine can read a command line.
    """
    fields = Settings.model_fields
    listed = ([each] if isinstance(each, str) else each.model_fields for each in sections)
    names = [name for section in listed for name in section if not is_secret(fields[name])]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_settings(config: Path | None, **arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in names}
            command(Settings.gather(flags, os.environ, config), **arguments)

        decorated: Command = with_settings
        for name in reversed(names):
            decorated = _option(name, fields[name])(decorated)
        return click.option(
            "--config",
            type=click.Path(path_type=Path),
            envvar="EDDYWATCH_CONFIG",
            help="A TOML file of settings.",
        )(decorated)

    return decorate


def files_named(settings: Settings) -> list[Path]:
    """The settings file, and the files of this command's settings, however each was given."""
    given = click.get_current_context().params
    values = [given["config"], *(value for name, value in settings if name in given)]
    return [value for value in values if isinstance(value, Path)]


def _option(name: str, field: FieldInfo) -> Callable[[Command], Command]:
    if field.annotation is bool:
        both = f"{flag(name)}/{flag(f'no_{name}')}"
        return click.option(both, name, default=None, help=field.description)
    default = "" if field.default in (None, "") else f"  [default: {field.default}]"
    return click.option(flag(name), metavar=_metavar(field), help=f"{field.description}{default}")


def _metavar(field: FieldInfo) -> str:
    types = _types(field)
    if get_origin(field.annotation) is Literal:
        return "|".join(types)
    if Duration in types or get_args(Duration)[1] in field.metadata:
        return "DURATION"
    return "PATH" if Path in types else "N" if {int, float} & set(types) else "TEXT"


def _types(field: FieldInfo) -> tuple[Any, ...]:
    return get_args(field.annotation) or (field.annotation,)
