"""Sorting by DuckDB, which sees only a private folder, never a name that a user chose."""

from collections.abc import Iterator
from pathlib import Path

import duckdb
import pyarrow as pa

SORT_MEMORY = "512MB"


def _connect(scratch: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": SORT_MEMORY,
            "threads": 2,
            "temp_directory": str(scratch / "spill"),
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def sort(rows: pa.RecordBatchReader, scratch: Path, batch_rows: int) -> Iterator[pa.RecordBatch]:
    """The rows by `ts_us`, and otherwise in the order they came. It spills to `scratch`."""
    query = """
        SELECT * EXCLUDE (nth) FROM (SELECT *, row_number() OVER () AS nth FROM unsorted)
        ORDER BY ts_us, nth
    """
    with _connect(scratch) as connection:
        connection.register("unsorted", rows)
        for batch in connection.sql(query).to_arrow_reader(batch_rows):
            yield batch.cast(rows.schema)
