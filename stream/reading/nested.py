"""Dotted paths into nested values. A number in a path picks from an array, counting from 0."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from operator import contains, itemgetter
from typing import Any

JsonObject = dict[str, Any]

ABSENT: Any = object()

_SHOWN_ITEMS = 2  # of an array, in a list of paths


def follow(value: Any, path: Sequence[str], default: Any = None) -> Any:
    """The value at the path, which may lead on into JSON that is held as text."""
    for key in path:
        if type(value) is not dict:
            value = parse_embedded(value)
            if type(value) is list and is_number(key) and int(key) < len(value):
                value = value[int(key)]
                continue
            if type(value) is not dict:
                return default
        if key not in value:
            return default
        value = value[key]
    return value


def values_at(records: list[JsonObject], source: str, default: Any) -> list[Any]:
    """Each record's value for a field. A key spelled `a.b` is preferred to the path a, b."""
    if "." not in source:
        return list(map(dict.get, records, repeat(source), repeat(default)))
    path = source.split(".")
    if any(map(contains, records, repeat(source))):
        return [each[source] if source in each else follow(each, path, default) for each in records]
    return values_along(records, path, default)


def values_along(records: list[JsonObject], path: Sequence[str], default: Any) -> list[Any]:
    """`follow` for each record."""
    # The quick way, where every record has the object that the field would be in.
    with suppress(KeyError, TypeError):
        values: Iterable[Any] = records
        for key in path[:-1]:
            values = map(itemgetter(key), values)
        return list(map(dict.get, values, repeat(path[-1]), repeat(default)))
    return [follow(each, path, default) for each in records]


def paths_in(value: JsonObject | list[Any], depth: int = 12) -> Iterator[str]:
    """The dotted paths that a user could map."""
    members = value.items() if isinstance(value, dict) else enumerate(value[:_SHOWN_ITEMS])
    for key, member in members:
        if key in ("schema", "before") and type(member) is dict:
            continue
        member = parse_embedded(member)
        if depth == 1 or _is_one_value(member):
            yield str(key)
        else:
            yield from (f"{key}.{path}" for path in paths_in(member, depth - 1))


def is_number(source: str) -> bool:
    return source.isascii() and source.isdigit() and len(source) < 10


def _is_one_value(value: Any) -> bool:
    """Whether a user would map this value whole.

    A time may be an array of numbers, and a decimal or any of MongoDB's types may be an object.
    """
    if type(value) is dict:
        return value.keys() == {"scale", "value"} or all(key[:1] == "$" for key in value)
    return type(value) is not list or all(type(each) is int for each in value)


def parse_embedded(value: Any) -> Any:
    """Parses text that holds a JSON object or array, and returns any other value as it is.

    MongoDB's documents and JSON columns reach a topic as such text.
    """
    if type(value) is not str or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        return json.loads(value)  # orjson would round a long integer
    except (ValueError, RecursionError):
        return value
