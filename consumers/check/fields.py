"""Lists the fields that records have, and suggests the flags that would map them."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from eddywatch.consumers.check.findings import Finding
from eddywatch.stream.field_lists import fold
from eddywatch.stream.fields import Fields, flag
from eddywatch.stream.reading import TransactionDecoder
from eddywatch.stream.reading.contents import looks_like_currency, unread_currency
from eddywatch.stream.reading.nested import ABSENT, JsonObject, paths_in, values_at
from eddywatch.stream.reading.records import PUBLISHED
from eddywatch.stream.reading.rejects import UnusableRecord, show, show_names
from eddywatch.stream.reading.topics import parser_for

MAX_FIELDS = 200
MAX_PATH_CHARS = 100

_USUAL_WORDS = {
    "src": "src source sender from payer debtor orig origin originator customer user",
    "dst": "dst dest destination receiver recipient to payee creditor beneficiary target merchant",
    "ts": "ts timestamp time datetime created booked at date",
    "amount": "amount amt value sum total",
    "id": "transaction txn tx payment transfer uuid id",
}
_FILLERS = {
    "id",
    "account",
    "acct",
    "iban",
    "number",
    "no",
    "key",
    "event",
    "at",
    "payload",
    "after",
}


def advise_mapping(fields: Fields, values: Sequence[bytes | None]) -> Iterator[Finding]:
    records = _records(fields, values)
    found = _fields_in(records)
    if not found or PUBLISHED in found:
        return
    absent = [part for part in _USUAL_WORDS if not _has(records, fields.sources(part))]
    if fields.kafka_time and "ts" in absent:
        absent.remove("ts")
    text = f"Found {show_names(found)}."
    yield from _unread(fields, records, found)
    if not absent:
        yield Finding("ok", "fields", text)
        return
    details = [f"nothing is found for {', '.join(map(flag, absent))}"]
    if guesses := _guesses(fields, absent, found):
        flags = shlex.join(word for part, path in guesses.items() for word in (flag(part), path))
        mapped = TransactionDecoder(fields.model_copy(update=guesses))
        usable = len(mapped.decode(values, ["-"] * len(values), [0] * len(values)).kept)
        details.append(f"going by the names, try {flags}")
        details.append(f"with that, {usable:,} of {len(values):,} can be read")
    is_harmless = absent == ["id"] and not guesses
    yield Finding("ok" if is_harmless else "warn", "fields", text, tuple(details))


def _unread(fields: Fields, records: list[JsonObject], found: list[str]) -> Iterator[Finding]:
    """Points out a field that looks like a currency or a status, and is not read as one."""
    has_currency = any(_has(records, [source]) for source in fields.sources("currency"))
    if fields.is_default("currency") and not has_currency:
        for path in [each for each in found if looks_like_currency(each)][:1]:
            yield Finding("warn", "currency", unread_currency(path))
    if not fields.mapping("status"):
        for path in [each for each in found if fold(each).endswith("status")][:1]:
            text = (
                f"{show(path)} is not read. If some of its values mean that no money moved, give"
                f" {shlex.join(['--status', path])} and --failed with those values."
            )
            yield Finding("ok", "status", text)


def _records(fields: Fields, values: Sequence[bytes | None]) -> list[JsonObject]:
    parse, records = parser_for(fields), []
    for value in filter(None, values):
        with suppress(UnusableRecord):
            records.append(parse(value))
    return [record for record in records if type(record) is dict]


def _has(records: list[JsonObject], sources: list[str]) -> bool:
    columns = (values_at(records, source, ABSENT) for source in sources)
    return all(any(value is not ABSENT for value in column) for column in columns)


def _fields_in(records: list[JsonObject]) -> list[str]:
    """The dotted paths that the records have, the commonest first."""
    seen = Counter(path for each in records for path in islice(paths_in(each), MAX_FIELDS))
    return [path for path, _ in seen.most_common(MAX_FIELDS) if len(path) <= MAX_PATH_CHARS]


def _guesses(fields: Fields, absent: Sequence[str], found: Sequence[str]) -> dict[str, str]:
    taken = {source for part in _USUAL_WORDS for source in fields.sources(part)}
    guesses = {}
    for part in absent:
        ranks = {path: rank for path in found if path not in taken and (rank := _rank(part, path))}
        if ranks:
            guesses[part] = min(ranks, key=ranks.__getitem__)
            taken.add(guesses[part])
    return guesses


def _rank(part: str, path: str) -> tuple[int, int] | None:
    """How well a path's name fits a part, or None if it does not. Lower is better.

    It counts the words that mean something else, and then prefers a word early in `_USUAL_WORDS`.
    """
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path)}
    usual = _USUAL_WORDS[part].split()
    others = len(words - {*usual, *_FILLERS})
    if words.isdisjoint(usual) or (part == "id" and (others or words.isdisjoint({"id", "uuid"}))):
        return None
    return others, min(usual.index(word) for word in words.intersection(usual))
