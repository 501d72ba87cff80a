"""The types of a field mapping's settings. Each checks its value, and writes it in one way."""

import io
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator

from eddywatch.stream.field_lists import field_list, fold_status, items_of
from eddywatch.stream.times import Duration


def refuse_pem_text(path: object) -> object:
    """Refuses PEM text given in place of a path, since an error would quote it, key and all."""
    if any(sign in str(path) for sign in ("-----BEGIN", "LS0tLS1CRUdJTi", "\n")):  # also in base64
        raise ValueError("expected the path of a PEM file, got what looks like its content")
    return path


def _column_number(mapping: object) -> object:
    return str(mapping) if type(mapping) is int else mapping


def _no_empty_source(mapping: str) -> str:
    if not all(source.strip() for source in mapping.split("+")):
        raise ValueError(f"expected a field, or several as bank+account, got {mapping!r}")
    return mapping


def _no_empty_term(mapping: str) -> str:
    if "+" in mapping and not all(source.strip(" -") for source in mapping.split("+")):
        raise ValueError(f"expected a field, or several as in+out, got {mapping!r}")
    return mapping


def _one_source(mapping: str) -> str:
    if "+" in mapping:
        raise ValueError(f"expected one field, got {mapping!r}")
    return mapping


def _list_of_statuses(given: object) -> str:
    return ",".join(sorted(set(map(fold_status, items_of(given))) - {""}))


def _plain_word(namespace: str) -> str:
    if namespace and not (namespace.isascii() and namespace.replace("-", "_").isidentifier()):
        raise ValueError(f"expected a word such as user or merchant, got {namespace!r}")
    return namespace


def _known_zone(name: str) -> str:
    try:
        return name if name == "UTC" else ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"expected a zone such as Europe/Berlin, got {name!r}") from None


def _whole_format(format: str | None) -> str | None:
    if not format:
        return None
    if "%Z" in format:  # strptime reads it by the machine's own zone, and then drops it
        raise ValueError("expected %z, or the zone's letters as they are and --timezone, not %Z")
    moment, is_whole = datetime(2026, 11, 23, 14, tzinfo=UTC), False
    with suppress(ValueError, re.error):
        back = datetime.strptime(moment.strftime(format), format)  # noqa: DTZ007
        is_whole = (back.year, back.month) == (2026, 11) and back.hour in (0, 14)
    if not is_whole:
        raise ValueError(
            "expected a strptime format with a year and a month, and %p with any %I, "
            f"such as %y%m%d%H%M%S, got {format!r}"
        )
    return format.strip()


def _positive_step(step_us: int | None) -> int | None:
    if step_us == 0:
        raise ValueError("expected a step longer than 0s")
    return step_us


def _one_character(separator: str | None) -> str | None:
    if separator in ("tab", "\\t"):
        return "\t"
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"expected one character such as ; or the word tab, got {separator!r}")
    return separator


def _known_encoding(name: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), name).encoding
    except LookupError:
        raise ValueError(f"expected an encoding such as cp1252, got {name!r}") from None


def _url_without_secrets(url: str | None) -> str | None:
    if url is not None and (not url.startswith(("http://", "https://")) or "@" in url):
        raise ValueError(
            "expected an http:// or https:// URL with no password in it; "
            "use --schema-registry-user and EDDYWATCH_SCHEMA_REGISTRY_PASSWORD"
        )
    return url


_Source = Annotated[str, BeforeValidator(_column_number)]

Single = Annotated[_Source, AfterValidator(_one_source)]
Joined = Annotated[_Source, AfterValidator(_no_empty_source)]
Sum = Annotated[_Source, AfterValidator(_no_empty_term)]
Statuses = Annotated[str, BeforeValidator(_list_of_statuses)]
Attributes = Annotated[str, BeforeValidator(lambda given: field_list("attributes", given))]
Entities = Annotated[str, BeforeValidator(lambda given: field_list("entities", given))]
Namespace = Annotated[str, AfterValidator(_plain_word)]
Zone = Annotated[str, AfterValidator(_known_zone)]
TimeFormat = Annotated[str | None, AfterValidator(_whole_format)]
Step = Annotated[Duration | None, AfterValidator(_positive_step)]
Separator = Annotated[str | None, AfterValidator(_one_character)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Url = Annotated[str | None, AfterValidator(_url_without_secrets)]
PemPath = Annotated[str | None, BeforeValidator(refuse_pem_text)]
