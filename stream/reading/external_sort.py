"""Sorts more rows than fit in memory, with DuckDB, which is never given a user's path."""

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
    """Sorts the rows stably by `ts_us`, spilling to the folder `scratch`."""
    query = """
        SELECT * EXCLUDE (nth) FROM (SELECT *, row_number() OVER () AS nth FROM unsorted)
        ORDER BY ts_us, nth
    """
    with _connect(scratch) as connection:
        connection.register("unsorted", rows)
        for batch in connection.sql(query).to_arrow_reader(batch_rows):
            yield batch.cast(rows.schema)
