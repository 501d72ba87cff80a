"""The watch-list: accounts and entities whose every transaction alerts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.field_lists import ENTITY
from eddywatch.stream.fields import Fields
from eddywatch.stream.keys import mix
from eddywatch.stream.reading.identifiers import IdentifierParser
from eddywatch.stream.reading.rejects import UnusableRecord
from eddywatch.stream.reading.texts import EntityParser
from eddywatch.stream.transactions import Transactions, keys_of

ACCOUNT = "account"

MOST_WATCHED = 1_000_000
"""Entries, as in the allow-list. The file's text goes into the journal and each checkpoint."""


class Sighting(NamedTuple):
    """The watched values in one column of a batch."""

    column: str
    """`src`, `dst` or an entity's."""

    rows: NDArray[np.int64]
    keys: NDArray[np.int64]
    """The value's hash, for each of the rows. An entity's differs from that of an account, or of
    another kind of entity, with the same name."""

    entries: NDArray[np.int64]
    """Likewise, its place in `WatchList.reasons`."""

    def only(self, kept: NDArray[np.bool_]) -> "Sighting":
        """By a mask over its `rows`."""
        return Sighting(self.column, self.rows[kept], self.keys[kept], self.entries[kept])


@dataclass(frozen=True)
class _Index:
    """Keys in order, each with its entry. Where one is listed twice, the first is found."""

    keys: NDArray[np.int64]
    entries: NDArray[np.int64]

    @classmethod
    def of(cls, names: Sequence[str], entries: Sequence[int]) -> "_Index":
        order = (keys := keys_of(names)).argsort(kind="stable")
        return cls(keys[order], np.array(entries, np.int64)[order])

    def find(self, column: str, keys: NDArray[np.int64]) -> Sighting:
        places = self.keys.searchsorted(keys)
        rows = np.flatnonzero(self.keys.take(places, mode="clip") == keys)
        return Sighting(column, rows, keys[rows], self.entries[places[rows]])


class WatchList:
    """The `[[watch]]` tables of a rules file, indexed by hash.

    Raises:
        ValueError: With the number of the first bad table, and what is wrong with it.
    """

    def __init__(self, tables: Sequence[Mapping[str, Any]], fields: Fields) -> None:
        entities = (each for each in fields.columns if each.startswith(ENTITY))
        self._columns = {each.removeprefix(ENTITY): each for each in entities} | {ACCOUNT: ACCOUNT}
        listed: dict[str, tuple[list[Any], list[int]]] = {name: ([], []) for name in self._columns}
        for entry, table in enumerate(tables):
            name = self._subject(entry, table)
            given = table[name] if isinstance(table[name], list) else [table[name]]
            listed[name][0].extend(given)
            listed[name][1].extend([entry] * len(given))
        self.reasons: list[str] = [table["reason"] for table in tables]
        self._count = sum(len(values) for values, _ in listed.values())
        if self._count > MOST_WATCHED:
            raise ValueError(f"the watch-list has over {MOST_WATCHED:,} entries")
        self._indexes: dict[str, _Index] = {}
        for name, (values, entries) in listed.items():
            if values and name == ACCOUNT:
                accounts = _in_namespaces(_accounts(values, entries), entries, fields)
                self._indexes[ACCOUNT] = _Index.of(*accounts)
            elif values:
                self._indexes[self._columns[name]] = _Index.of(_entities(values, entries), entries)

    def __len__(self) -> int:
        return self._count

    def find(self, transactions: Transactions) -> list[Sighting]:
        """For each column that has a watched value: senders, receivers and then entities."""
        return [each for each in self._sightings(transactions) if len(each.rows)]

    def _sightings(self, transactions: Transactions) -> Iterator[Sighting]:
        if accounts := self._indexes.get(ACCOUNT):
            yield from (accounts.find(end, transactions[f"{end}_key"]) for end in ("src", "dst"))
        for column in transactions.fields:
            if index := self._indexes.get(column):
                values = transactions.table[column].fill_null("").to_pylist()
                found = index.find(column, keys_of(values))
                yield found._replace(
                    keys=mix(found.keys, keys_of([column]).repeat(len(found.keys)))
                )

    def _subject(self, entry: int, table: Mapping[str, Any]) -> str:
        """The key that says what a table watches."""
        names, reason = [name for name in table if name != "reason"], table.get("reason")
        if unknown := [name for name in names if name not in self._columns]:
            (near,) = get_close_matches(unknown[0], [*self._columns, "reason"], 1, 0)
            problem = f"{unknown[0]!r} is not account, reason or one of --entities."
            problem += f" The nearest is {near}"
        elif len(names) != 1:
            problem = f"expected exactly one of {', '.join(self._columns)}"
        elif not (isinstance(reason, str) and reason.strip()):
            problem = "expected a reason, as text"
        else:
            return names[0]
        raise ValueError(f"watch entry {entry + 1}: {problem}")


def _entities(values: list[Any], entries: Sequence[int]) -> list[str]:
    """The values as they would be read from a record."""
    names = EntityParser().read_all(values)
    if None in names:
        at = names.index(None)
        raise ValueError(
            f"watch entry {entries[at] + 1}: {values[at]!r} is read as a missing value"
        )
    return [*filter(None, names)]


def _accounts(values: list[Any], entries: Sequence[int]) -> list[str]:
    """Likewise, so that 17 and " 17" are "17"."""
    parser, names = IdentifierParser("bad_account"), []
    if parser.leaves_as_is(values):
        return values
    for value, entry in zip(values, entries, strict=True):
        try:
            names.append(parser.read(value))
        except UnusableRecord as error:
            raise ValueError(f"watch entry {entry + 1}: {error.message}") from None
    return names


def _in_namespaces(
    names: list[str], entries: list[int], fields: Fields
) -> tuple[list[str], list[int]]:
    """An account that names no namespace is watched in both."""
    prefixes = {each and f"{each}:" for each in (fields.src_namespace, fields.dst_namespace)}
    if not (named := tuple(filter(None, prefixes))):
        return names, entries
    both = [
        (prefix + name, entry)
        for name, entry in zip(names, entries, strict=True)
        for prefix in ([""] if name.startswith(named) else prefixes)
    ]
    return [name for name, _ in both], [entry for _, entry in both]
