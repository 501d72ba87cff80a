"""Finds the records in record batches.

The format is at kafka.apache.org/documentation/#record. Each number is a zigzag varint:

    length, attributes (a byte), time delta, offset delta, key length, key, value length, value, ...

A length of -1 is null. Headers follow the value, and are passed over.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from kafka.errors import CorruptRecordError
from numpy.typing import NDArray

from eddywatch.consumers.kafka.batch import Batch
from eddywatch.consumers.kafka.record_batches import RecordBatch
from eddywatch.stream.compiled import compiled, inlined

_LEAST_RECORD_BYTES = 7
_MOST_VARINT_BITS = 70


def unpack_in_bulk(partition: str, batches: Sequence[RecordBatch]) -> Batch:
    """All their records.

    Raises:
        CorruptRecordError: If a batch's records do not fill it exactly.
    """
    bodies = [each.body() for each in batches]
    headers = [
        (end, each.records_count, each.base_offset, *_clock(each))
        for each, end in zip(batches, accumulate(map(len, bodies)), strict=True)
    ]
    data = b"".join(bodies)
    is_sound, columns = _locate(
        np.frombuffer(data, np.uint8), np.array(headers, np.int64).reshape(-1, 5)
    )
    if not is_sound:
        raise CorruptRecordError(f"A batch of {partition} has malformed records")
    return Batch(partition, columns[0], columns[1] * 1000, data, columns[2:])


def _clock(batch: RecordBatch) -> tuple[int, bool]:
    """The time of its first record, and whether the others have their own."""
    if batch.timestamp_type == batch.LOG_APPEND_TIME:
        return batch.max_timestamp, False
    return batch.first_timestamp, True


@compiled
def _locate(data: NDArray[np.uint8], headers: NDArray[np.int64]) -> tuple[bool, NDArray[np.int64]]:
    """Gives whether the data is sound, and the rows offset, time, value's start and value's end."""
    most = min(np.maximum(headers[:, 1], 0).sum(), len(data) // _LEAST_RECORD_BYTES)
    found, row, at = np.empty((4, most), np.int64), 0, 0
    for batch_end, count, base_offset, first_ms, has_own_times in headers:
        for _ in range(count):
            length, at = _varint(data, at, batch_end)
            if not 0 < length <= batch_end - at or row == most:
                return False, found
            end = at + length
            delta_ms, at = _varint(data, at + 1, end)
            offset_delta, at = _varint(data, at, end)
            key_length, at = _varint(data, at, end)
            value_length, at = _varint(data, at + min(max(key_length, 0), length), end)
            if max(value_length, 0) >= end - at:
                return False, found
            found[0, row] = base_offset + offset_delta
            found[1, row] = first_ms + delta_ms * has_own_times
            found[2, row], found[3, row] = at, at + max(value_length, -1)
            row, at = row + 1, end
        if at != batch_end:
            return False, found
    return True, found


@inlined
def _varint(data: NDArray[np.uint8], at: int, end: int) -> tuple[int, int]:
    """The number at this place, and the place after it. It reads nothing from `end` on."""
    bits, shift, goes_on = np.int64(0), 0, True
    while goes_on and at < end and shift < _MOST_VARINT_BITS:
        bits, goes_on = bits | (np.int64(data[at]) & 0x7F) << shift, data[at] > 0x7F
        at, shift = at + 1, shift + 7
    return int((bits >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(bits & 1)), at
