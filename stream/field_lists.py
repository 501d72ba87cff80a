"""The lists of a field mapping: its attributes, its entities and its failed statuses."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType

ATTRIBUTE, ENTITY = "attribute.", "entity."
"""Before a field's name, these make the name of its column, which holds text or nulls."""

GROUPS = {"attributes": ATTRIBUTE, "entities": ENTITY}

MAX_FIELDS = {"attributes": 16, "entities": 8}
"""Each field has features of its own, and state for every account."""

MAX_FIELD_NAME_CHARS = 100

_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")
_WHOLE = re.compile(r"0*([0-9]+)(?:\.0+)?")


def fold(name: str) -> str:
    """Normalises a column's name, so that "Account ID", "account_id" and "accountid" match."""
    return _BETWEEN_WORDS.sub("", unicodedata.normalize("NFKC", name).strip().casefold())


def fold_status(status: str) -> str:
    """Normalises a status, so that case, spaces, a full stop and leading zeros do not matter."""
    text = "".join(unicodedata.normalize("NFKC", status).casefold().split()).rstrip(".")
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def items_of(given: object) -> list[str]:
    """The items of a list, or of text with commas between them."""
    listed = given if isinstance(given, list | tuple | set | frozenset) else [given]
    if not all(isinstance(each, str | int | float) for each in listed):
        raise ValueError(f"expected a list such as a,b, got {given!r}")
    return [item for each in listed for text in str(each).split(",") if (item := text.strip())]


def field_list(setting: str, given: object) -> str:
    """Checks the fields of --attributes or --entities, and writes them in one way and order."""
    items = [] if given in ("none", "None", "NONE") else items_of(given)
    entries = sorted(set(map(_name_and_field, items)))
    if len(entries) > MAX_FIELDS[setting]:
        raise ValueError(f"expected at most {MAX_FIELDS[setting]} fields, got {len(entries):,}")
    names = [fold(name) for name, _ in entries]
    for name, field in entries:
        if not (name and all(source.strip() for source in field.split("+"))):
            raise ValueError(f"expected FIELD or NAME=FIELD, got {name!r} for {field!r}")
        if len(name) > MAX_FIELD_NAME_CHARS or not name.isprintable():
            raise ValueError(
                f"expected a name of at most {MAX_FIELD_NAME_CHARS} printable characters; "
                "give the field one, as in NAME=FIELD"
            )
        if names.count(fold(name)) > 1:
            raise ValueError(f"expected each name once, got two like {name!r}")
    return ",".join(name if name == field else f"{name}={field}" for name, field in entries)


@lru_cache(32)
def fields_by_column(attributes: str, entities: str) -> Mapping[str, str]:
    """For each attribute's and entity's column, the field that it is read from."""
    columns = {
        prefix + name: field
        for prefix, listed in ((ATTRIBUTE, attributes), (ENTITY, entities))
        for name, field in map(_name_and_field, items_of(listed))
    }
    return MappingProxyType(dict(sorted(columns.items())))


def group_and_name(column: str) -> tuple[str, str]:
    """`entity.device` gives the setting "entities" and the name "device"."""
    group = "attributes" if column.startswith(ATTRIBUTE) else "entities"
    return group, column.removeprefix(GROUPS[group])


def _name_and_field(item: str) -> tuple[str, str]:
    name, is_renamed, field = item.partition("=")
    return name.strip(), (field if is_renamed else name).strip()
