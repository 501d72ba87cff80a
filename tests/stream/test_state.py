"""Arrays of records, through `pack` and `unpack`."""

import numpy as np
import pytest

from eddywatch.stream.state import pack, unpack
from eddywatch.stream.store.edge import EDGE
from eddywatch.stream.store.features import FEATURES

PADDED = np.dtype([("flag", "?"), ("sums", "f8", (2, 3)), ("last", "u1")], align=True)


@pytest.mark.parametrize("dtype", [EDGE, FEATURES, PADDED], ids=["edges", "features", "padded"])
@pytest.mark.parametrize("part", [slice(None), slice(2, 4), slice(0)], ids=["all", "some", "none"])
def test_records_keep_their_fields_and_every_bit(dtype, part):
    records = np.frombuffer(np.random.default_rng(0).bytes(5 * dtype.itemsize), dtype)[part]
    back = unpack(pack({"nested": [records]}))["nested"][0]
    assert (back.dtype, back.shape) == (dtype, records.shape)
    assert back.view(np.uint8).tobytes() == records.view(np.uint8).tobytes()


def test_records_that_hold_objects_are_refused():
    with pytest.raises(TypeError, match="arrays of numbers"):
        pack({"records": np.zeros(1, [("name", "O")])})
