"""Arrow tables: joined, and as bytes that can be saved beside tensors."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def concat_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """One after another. A column that only some have is null for the others."""
    schema = tables[0].schema
    is_alike = all(each.schema.equals(schema) for each in tables[1:])  # which is five times faster
    return pa.concat_tables(tables, promote_options="none" if is_alike else "default")


def copied(table: pa.Table) -> pa.Table:
    """In one chunk of its own, so that it holds on to no larger table."""
    columns = [pa.concat_arrays(each.chunks) for each in table.columns]
    return pa.Table.from_arrays(columns, schema=table.schema)


def to_ipc(table: pa.Table) -> NDArray[np.uint8]:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8).copy()


def from_ipc(data: NDArray[np.uint8] | bytes) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()
