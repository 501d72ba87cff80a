"""Arrow tables as bytes, which can be saved beside tensors."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def to_ipc(table: pa.Table) -> NDArray[np.uint8]:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8).copy()


def from_ipc(data: NDArray[np.uint8] | bytes) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()
