"""Parses messages in a Schema Registry's wire format: a zero byte, a schema id, then the data."""

import io
from collections.abc import Callable
from functools import lru_cache, partial
from time import monotonic
from typing import Any
from urllib.parse import quote

import fastavro
import orjson
import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from urllib3 import Retry

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.debezium import ENVELOPE_KEYS
from eddywatch.stream.reading.logical_types import is_known, of_type
from eddywatch.stream.reading.nested import follow
from eddywatch.stream.reading.parsing import REGISTRY_MAGIC, parse_json
from eddywatch.stream.reading.rejects import MAX_RECORD_BYTES, UnusableRecord, show, too_large

TIMEOUT_S = 5
CACHED_SCHEMAS = 1000
MAX_REFERENCES = 100

_HEADER_BYTES = 5
_OURS = "eddywatch"  # a logical type that cannot fail, which replaces every other
_NOT_FOUND = (40401, 40402, 40403)  # the registry's codes for a subject, a version and a schema
_RETRY = Retry(
    2, backoff_factor=0.2, status_forcelist=(429, 500, 502, 503), respect_retry_after_header=False
)


class SchemaRegistryDeserializer:
    """A deserializer for Avro and JSON Schema messages, which fetches and caches their schemas.

    It reads a message that is not in the registry's wire format as plain JSON.
    """

    def __init__(self, fields: Fields) -> None:
        self._url = str(fields.schema_registry).rstrip("/")
        self._verify = fields.schema_registry_ca or True
        self._session = requests.Session()
        self._session.mount(self._url, HTTPAdapter(max_retries=_RETRY))
        if fields.schema_registry_user:
            password = fields.schema_registry_password
            secret = password.get_secret_value() if password else ""
            self._session.auth = HTTPBasicAuth(
                fields.schema_registry_user.encode(), secret.encode()
            )
        self._parser = lru_cache(CACHED_SCHEMAS)(self._fetch_parser)
        self._parser_during = lru_cache(CACHED_SCHEMAS)(self._parser_for_second)

    def parse(self, data: bytes) -> Any:
        if not data.startswith(REGISTRY_MAGIC):
            return parse_json(data)
        if len(data) > MAX_RECORD_BYTES:
            raise too_large()
        if len(data) < _HEADER_BYTES or data[1] >= 0x80:  # a registry's numbers are positive
            raise UnusableRecord("bad_avro", "expected a schema's number after the first byte")
        number = int.from_bytes(data[1:_HEADER_BYTES])
        return self._parser_during(number, int(monotonic()))(data[_HEADER_BYTES:])

    def _parser_for_second(self, number: int, _second: int) -> Callable[[bytes], Any]:
        """The schema's parser, or one that rejects its messages if the schema is missing.

        `_second` is part of the cache's key, so a missing schema is asked for again a second later.
        It may have been registered by then.
        """
        try:
            return self._parser(number)
        except UnusableRecord as problem:
            return partial(_refuse, problem.message)

    def _fetch_parser(self, number: int) -> Callable[[bytes], Any]:
        entry = self._get(f"/schemas/ids/{number}")
        kind = entry.get("schemaType", "AVRO")
        if kind == "JSON":
            return parse_json
        if kind != "AVRO":
            return partial(_refuse, f"expected Avro or JSON, but schema {number} is {show(kind)}")
        try:
            return partial(_parse_avro, self._schema(entry, named={}, seen=set()), number)
        except (fastavro.schema.SchemaParseException, ValueError, KeyError, TypeError) as error:
            return partial(_refuse, f"schema {number} cannot be used: {show(str(error))}")

    def _schema(self, entry: dict[str, Any], named: dict[str, Any], seen: set[str]) -> Any:
        for reference in entry.get("references") or []:
            subject = quote(reference["subject"], safe="")
            path = f"/subjects/{subject}/versions/{int(reference['version'])}"
            if len(seen) == MAX_REFERENCES:
                raise ValueError(f"it has over {MAX_REFERENCES} references")
            if path not in seen:
                seen.add(path)
                self._schema(self._get(path), named, seen)
        # fastavro finds referenced types only from a record, and the top may be a union of them.
        # A record of one field is written just as that field is.
        field = {"name": "value", "type": orjson.loads(entry["schema"])}
        wrapper = {"type": "record", "name": f"_Eddywatch{len(named)}", "fields": [field]}
        schema = fastavro.parse_schema(wrapper, named)
        _make_safe(schema, named, {})
        return schema

    def _get(self, path: str) -> dict[str, Any]:
        """Fetches a schema's entry.

        Raises:
            Unusable: If the registry has no such schema, which rejects only this record.
            EddywatchError: On any other failure, which is not the record's fault.
        """
        try:
            response = self._session.get(self._url + path, timeout=TIMEOUT_S, verify=self._verify)
        except OSError as error:
            raise EddywatchError(
                f"The Schema Registry at {self._url} did not answer; "
                f"check --schema-registry and --schema-registry-ca. {error}"
            ) from None
        match _json_or_none(response.content):
            case {"schema": str()} as entry if response.ok:
                return dict(entry)
            case {"error_code": code} if code in _NOT_FOUND:
                raise UnusableRecord("unknown_schema", f"the Schema Registry has no {path}")
        denied = response.status_code in (401, 403)
        flags = "--schema-registry" + (
            "-user and EDDYWATCH_SCHEMA_REGISTRY_PASSWORD" if denied else ""
        )
        raise EddywatchError(
            f"The Schema Registry at {self._url} answered {path} with HTTP "
            f"{response.status_code} and no schema; check {flags}."
        )


def _json_or_none(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return None


def _refuse(message: str, _: bytes) -> None:
    raise UnusableRecord("unknown_schema", message)


def _parse_avro(schema: Any, number: int, data: bytes) -> Any:
    stream = io.BytesIO(data)
    try:
        wrapper: Any = fastavro.schemaless_reader(
            stream, schema, None, handle_unicode_errors="surrogateescape"
        )
    except Exception as error:  # fastavro has no one exception for bad data
        cause = type(error).__name__
        raise UnusableRecord(
            "bad_avro", f"the data does not fit schema {number} ({cause})"
        ) from None
    if stream.read(1):
        raise UnusableRecord("bad_avro", f"the data goes on after the end of schema {number}")
    if type(record := wrapper["value"]) is dict and not ENVELOPE_KEYS.isdisjoint(record):
        record.setdefault("schema", {})  # its values have their types, as with Connect's envelope
    return record


def _make_safe(schema: Any, named: dict[str, Any], known: dict[str, bool | None]) -> bool:
    """Makes a schema safe to read untrusted data with. Returns whether its values take a byte.

    A message must cost time in proportion to its size, so this refuses a type that contains itself,
    and an array whose items take no bytes. It also replaces each logical type with one that cannot
    fail, so that a bad value rejects its record only if the field is mapped.
    """
    if isinstance(schema, list):
        for branch in schema:
            _make_safe(branch, named, known)
        return True
    if isinstance(schema, str):
        if schema in named and schema not in known:
            known[schema] = None
            known[schema] = _make_safe(named[schema], named, known)
        if known.get(schema, True) is None:
            raise ValueError(f"{schema} contains itself")
        return bool(known.get(schema, schema != "null"))
    name = schema.get("logicalType") or schema.get("connect.name")
    if scale := follow(schema, ["connect.parameters", "scale"]):
        schema.setdefault("scale", scale)
    if is_known(name):
        schema |= {"logicalType": _OURS, _OURS: name}
    elif name != _OURS:
        schema.pop("logicalType", None)
    match schema["type"]:
        case "record" | "error":
            return sum(_make_safe(each["type"], named, known) for each in schema["fields"]) > 0
        case "array" if not _make_safe(schema["items"], named, known):
            raise ValueError("an array's items are empty")
        case "map":
            _make_safe(schema["values"], named, known)
    return bool(schema["type"] != "null" and schema.get("size") != 0)


def _logical(data: Any, schema: Any, _: object) -> Any:
    return of_type(schema[_OURS], data, schema.get("scale", 0))


for _kind in ("int", "long", "string", "bytes", "fixed"):
    fastavro.read.LOGICAL_READERS[f"{_kind}-{_OURS}"] = _logical
