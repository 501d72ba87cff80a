"""Parses a transaction's details: its status, its attributes and its entities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from eddywatch.stream.field_lists import fold_status, group_and_name
from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.cells import Column, Mask, map_distinct
from eddywatch.stream.reading.conventions import Convention
from eddywatch.stream.reading.texts import AttributeParser, EntityParser, TextParser


class DetailParser:
    """A parser of the parts whose values never reject a record.

    Args:
        fields: The field mapping.
        marks: The amounts' decimal mark, which attributes follow.
    """

    def __init__(self, fields: Fields, marks: Convention) -> None:
        self._columns = {column: group_and_name(column) for column in fields.columns}
        self._parsers = {"attributes": AttributeParser(marks), "entities": EntityParser()}
        self._failing = fields.failed_statuses

    def read(self, raw: Mapping[str, Column]) -> dict[str, Any]:
        """From a `RawBatch`'s columns, the keyword arguments of `Transactions.of`."""
        details: dict[str, Any] = {}
        for column, (group, name) in self._columns.items():
            details.setdefault(group, {})[name] = self._parsers[group].read_column(raw[column])
        if "status" in raw:
            details["status"] = statuses = TextParser().read_column(raw["status"])
            if self._failing or "failed" in raw:
                details["failed"] = self._failed(statuses, raw.get("failed"))
        return details

    def _failed(self, statuses: Column, as_published: Column | None) -> Mask:
        failed = np.array(map_distinct(self._is_failure, statuses, pa.bool_()), bool)
        if as_published is not None:
            failed |= np.array([each is True for each in as_published], bool)
        return failed

    def _is_failure(self, status: str | None) -> bool:
        return bool(status and fold_status(status) in self._failing)
