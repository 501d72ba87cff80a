"""The two jobs that DuckDB does. It sees only a private folder, never a name that a user chose."""

import re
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


def sniff_separator(lines: list[str], scratch: Path) -> str:
    """DuckDB gives up at a stray quote, so it is shown the lines with quoted text taken out."""
    sample = scratch / "sample.csv"
    text = "".join(re.sub('"[^"]*"', "text", line) for line in lines)
    sample.write_text(text, "utf-8", errors="replace")
    query = """
        SELECT Delimiter FROM sniff_csv(
            ?, quote = '', escape = '', comment = '',
            null_padding = true, ignore_errors = true, strict_mode = false
        )
    """
    with _connect(scratch) as connection:
        [(separator,)] = connection.execute(query, [str(sample)]).fetchall()
    return str(separator)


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
