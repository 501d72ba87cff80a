"""Finds a transaction's parts among a table's columns: CSV or Parquet."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.field_lists import ATTRIBUTE, fold
from eddywatch.stream.fields import LABELS, OPTIONAL, REQUIRED, Fields
from eddywatch.stream.reading.cells import Column, as_list
from eddywatch.stream.reading.debezium import DELETE, NO_ROW
from eddywatch.stream.reading.logical_types import unwrap
from eddywatch.stream.reading.nested import ABSENT, follow, is_number
from eddywatch.stream.reading.profile import Unmapped, lacking
from eddywatch.stream.reading.raw_batch import RawBatch, as_one
from eddywatch.stream.reading.rejects import show, show_names

PARTS = (*REQUIRED, *OPTIONAL, *LABELS)
MAP_THEM = "Map them with --src, --dst, --ts, --amount, --id and --label"
_IN_ADVICE = (*REQUIRED, "amount", "id", *LABELS)


class _ColumnRef(NamedTuple):
    """A reference to a column, counted from 0, and a path into its arrays or JSON.

    If `at` is text, it is the value of every row, as with a partition folder's `day=2026-03-01`.
    """

    at: int | str
    path: Sequence[str] = ()


class ColumnExtractor:
    """An extractor of each part's raw values from the columns of a CSV or Parquet file.

    Args:
        fields: The field mapping.
        names: The header, or the first row if there is none.
        constants: Further columns, which have one value throughout the file.
        has_header: Whether `names` is a header.
        hint: Advice to add to the error about a missing column.

    Raises:
        Unmapped: If a required or explicitly mapped column is missing.
    """

    def __init__(
        self,
        fields: Fields,
        names: list[str],
        constants: dict[str, str],
        has_header: bool = True,
        hint: str = "",
    ) -> None:
        self._hint = hint and f". {hint}"
        self._names = names if has_header else []
        self._width = len(names)
        self._constants = {fold(name): value for name, value in constants.items()}
        shown = show_names([*names, *constants] if has_header else names)
        self._found = f"{'Columns found' if has_header else 'First row'}: {shown}"
        self._places: dict[str, list[_ColumnRef]] = {}
        self._fields, missing = fields, []
        for part in (*PARTS, *fields.columns):
            places = [self._locate(part, source) for source in fields.sources(part)]
            if any(places) and (all(places) or part == "currency"):
                self._places[part] = [place for place in places if place]
            elif places and (part in REQUIRED or fields.is_mapped(part)):
                missing.append(part)
        if missing:
            # A header is found by the required names. Without it, the others were not looked for.
            parts = set(missing) & set(REQUIRED) or missing
            wanted = lacking(fields, missing, [*self._names, *constants])
            advice = self._found if set(missing).isdisjoint(_IN_ADVICE) else self.advice()
            raise Unmapped(f"no column {wanted} {advice}", parts)
        self._check_uses()
        wrapper, in_envelope, _ = fields.src.partition("after.")
        op = f"{wrapper}op" if in_envelope else "__op"
        self._op = next(
            (names.index(each) for each in (op, "__deleted") if each in self._names), None
        )
        self.used = self.of(*self._places) | ({self._op} if self._op is not None else set())
        self.last = max(self.used, default=0)

    def advice(self) -> str:
        return f"{self._found}. {MAP_THEM}, by name or by number from 1{self._hint}"

    def of(self, *parts: str) -> set[int]:
        """The positions of the columns that these parts are read from."""
        places = (place for part in parts for place in self._places.get(part, ()))
        return {place.at for place in places if isinstance(place.at, int)}

    def gather(self, raw: RawBatch, column: Callable[[int], Column]) -> RawBatch:
        """Fills in `raw.columns`. A part that is read from several columns gets tuples."""
        unseen = set()
        for part, places in self._places.items():
            columns = []
            for at, path in places:
                values = [at] * len(raw.found) if isinstance(at, str) else column(at)
                if path:
                    values = [follow(value, path, ABSENT) for value in as_list(values)]
                    if self._fields.is_mapped(part) and all(value is ABSENT for value in values):
                        unseen.add(part)
                    values = [None if value is ABSENT else unwrap(value) for value in values]
                columns.append(values)
            raw.columns[part] = as_one(part, columns)
        raw.unseen, raw.names = frozenset(unseen), tuple(self._names) if unseen else ()
        if self._op is not None:  # a table of Debezium's changes
            operations = list(map(str, as_list(column(self._op))))
            if self._names[self._op] == "__deleted":
                operations = [DELETE if each.lower() == "true" else "c" for each in operations]
            raw.operations = dict(zip(raw.found, operations, strict=True))
            raw.skipped += [index for index, op in raw.operations.items() if op in NO_ROW]
            raw.drop({row for row, op in enumerate(operations) if op in NO_ROW})
        return raw

    def _check_uses(self) -> None:
        """Refuses what `Fields` could not see: one column that is mapped by name and by number."""
        places = self._places
        for part in places.keys() & {"status", *self._fields.columns}:
            for label in LABELS:
                if any(place in places[part] for place in places.get(label, ())):
                    raise EddywatchError(self._fields.label_as_input(part, label))
        for part, other in combinations(self._fields.columns, 2):
            if places[part] == places[other] and part.startswith(ATTRIBUTE) != other.startswith(
                ATTRIBUTE
            ):
                field = show(self._fields.mapping(part))
                raise EddywatchError(f"{field} is in both --attributes and --entities. Keep one")

    def _locate(self, part: str, source: str) -> _ColumnRef | None:
        if is_number(source):
            return _ColumnRef(int(source) - 1) if 1 <= int(source) <= self._width else None
        keys = source.split(".")
        for length in range(len(keys), 0, -1):
            if (at := self._named(part, ".".join(keys[:length]))) is not None:
                return _ColumnRef(at, tuple(keys[length:]))
        constant = self._constants.get(fold(source))
        return None if constant is None or (part, source) == ("id", "id") else _ColumnRef(constant)

    def _named(self, part: str, name: str) -> int | None:
        alike = [at for at, each in enumerate(self._names) if fold(each) == fold(name)]
        matches = [at for at in alike if self._names[at] == name] or alike
        if len(matches) > 1:
            numbers = " and ".join(str(at + 1) for at in matches[:10])
            setting = self._fields.flag_of(part)
            raise EddywatchError(
                f"columns {numbers} are each named {show(name)}; give {setting} a number"
            )
        return matches[0] if matches else None
