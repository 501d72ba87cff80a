"""Flags, made from the settings' own fields."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args, get_origin

import click
from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from eddywatch.consumers.settings import AlertSettings, EngineSettings, Settings
from eddywatch.consumers.settings.kafka import ClusterSettings, ServiceSettings
from eddywatch.consumers.settings.security import SecuritySettings
from eddywatch.consumers.settings.workers import WorkerSettings
from eddywatch.stream.fields import Fields, flag
from eddywatch.stream.times import Duration

Command: TypeAlias = Callable[..., None]

_HEADINGS = {
    "Cluster": ClusterSettings.model_fields.keys() - SecuritySettings.model_fields,
    "Window and model": EngineSettings.model_fields.keys() - AlertSettings.model_fields,
    "Budget and allow-list": AlertSettings.model_fields.keys(),
    "Fields and files": Fields.model_fields.keys(),
    "Service": ServiceSettings.model_fields.keys() | WorkerSettings.model_fields,
    "TLS and signing in": SecuritySettings.model_fields.keys(),
}


class CommandWithHeadings(click.Command):
    """Its --help sorts the flags by subject, since `run` has dozens."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {each: [] for each in ("Options", *_HEADINGS)}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                headings = (each for each, names in _HEADINGS.items() if option.name in names)
                sections[next(headings, "Options")].append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def settings_from(*sections: type[BaseModel] | str) -> Callable[[Command], Command]:
    """Gives a command a flag for each of these fields, and passes it the `Settings` that result.

    Secrets get no flag: anyone on the machine can read a command line.
    """
    listed = ([each] if isinstance(each, str) else each.model_fields for each in sections)
    names = [name for section in listed for name in section if not is_secret(name)]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_settings(config: Path | None, **arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in names}
            command(Settings.gather(flags, os.environ, config), **arguments)

        decorated: Command = with_settings
        for name in reversed(names):
            decorated = _option(name, Settings.model_fields[name])(decorated)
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


def is_secret(name: str) -> bool:
    return SecretStr in _types(Settings.model_fields[name])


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
