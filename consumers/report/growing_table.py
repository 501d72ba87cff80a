"""An Arrow table that grows by many small parts."""

import pyarrow as pa

_MOST_LOOSE = 256  # parts; each has an overhead of a few kilobytes until they are joined


class GrowingTable:
    """A table to which rows are added, at a cost that does not depend on how many it has."""

    def __init__(self) -> None:
        self._joined: list[pa.Table] = []
        self._loose: list[pa.Table] = []

    def __bool__(self) -> bool:
        return bool(self._joined or self._loose)

    def add(self, rows: pa.Table) -> None:
        self._loose.append(rows)
        if len(self._loose) == _MOST_LOOSE:
            self._joined.append(pa.concat_tables(self._loose).combine_chunks())
            self._loose = []

    def whole(self) -> pa.Table:
        """Something must have been added, if only an empty table."""
        return pa.concat_tables([*self._joined, *self._loose])
