"""The batch that an extractor hands to `TransactionParser`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from eddywatch.stream.reading.cells import Column, as_list, take
from eddywatch.stream.reading.debezium import UPDATE
from eddywatch.stream.reading.identifiers import is_blank
from eddywatch.stream.reading.rejects import UnusableRecord


def as_one(part: str, columns: Sequence[Column]) -> Column:
    """A part's column from those of its fields: tuples, or for the currency the first value."""
    if len(columns) == 1:
        return columns[0]
    columns = [*map(as_list, columns)]
    if part != "currency":
        return list(zip(*columns, strict=True))
    first, *others = [each for each in columns if any(each)] or columns[:1]
    for other in others:
        first = [value or fallback for value, fallback in zip(first, other, strict=True)]
    return list(first)


@dataclass
class RawBatch:
    """A batch of inputs (messages or rows), with each part's values extracted but not parsed.

    Each input's index is in one of `found`, `skipped` and `unusable`, unless it is a comment.
    """

    columns: dict[str, Column] = field(default_factory=dict)
    """For each part that the input has, one value for each index in `found`."""

    found: list[int] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)
    unusable: dict[int, UnusableRecord] = field(default_factory=dict)

    published: list[int] = field(default_factory=list)
    """The inputs that `eddywatch publish` wrote. --negative has been applied to them already."""

    operations: dict[int, str] = field(default_factory=dict)
    """Debezium's `op`, for each input that has one."""

    before: "RawBatch | None" = None
    """For Debezium updates that have no id, the rows as they were before, where the events say."""

    unseen: frozenset[str] | None = None
    names: tuple[str, ...] = ()
    """`unseen` and `names` are passed on to the batch's `InputProfile`."""

    def updates_without_id(self) -> list[int]:
        if UPDATE not in self.operations.values():
            return []
        ids = as_list(self.columns.get("id", ())) or [None] * len(self.found)
        return [
            index
            for index, id in zip(self.found, ids, strict=True)
            if self.operations.get(index) == UPDATE and is_blank(id)
        ]

    def drop(self, rows: Collection[int]) -> None:
        """Takes these rows out of `found` and the columns."""
        if rows:
            kept = [row for row in range(len(self.found)) if row not in rows]
            self.found = [self.found[row] for row in kept]
            self.columns = {part: take(column, kept) for part, column in self.columns.items()}
