"""One file of a checkpoint: a state as safetensors, then its digest, then the format's name."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from hashlib import file_digest
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from eddywatch.stream.disposable import disposable_bytes
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State, assemble, pack_into

_FORMAT = b"eddywatch checkpoint, format 2\n"
_FORMAT_1 = b"eddywatch checkpoint, format 1\n"
"""Each part of the state that has changed since then migrates its own, in `restore`."""

_DIGEST_BYTES = 16
_LENGTH_BYTES = 8  # safetensors begins with its header's length
_PIECE_BYTES = 8 << 20
_READERS = 4  # most of a read's time is the kernel's, in finding memory for it


class Damaged(EddywatchError):
    """The error for a file that is missing or corrupt. Only this may cost a checkpoint."""


def write_state(path: Path, state: State) -> None:
    pack_into(path, state)
    with path.open("r+b") as written:
        digest = file_digest(written, xxh3_128).digest()
        written.write(digest + _FORMAT)


def read_state(path: Path) -> State:
    """Reads each array straight into its own memory. The state can be restored only once.

    safetensors' readers would either hold the file twice, or leave the state mapped to a file that
    is soon pruned.
    """
    with path.open("rb") as file:
        # Not by its path, since a running instance may prune it meanwhile.
        size = max(os.fstat(file.fileno()).st_size - _DIGEST_BYTES - len(_FORMAT), 0)
        file.seek(size)
        expected, ending = file.read(_DIGEST_BYTES), file.read()
        if ending not in (_FORMAT, _FORMAT_1):
            raise Damaged(f"it is torn, or not an {_FORMAT.decode().strip()!r}")
        file.seek(0)
        length = file.read(_LENGTH_BYTES)
        header = file.read(min(int.from_bytes(length, "little"), size))
        entries, sizes = _layout(header, size - file.tell())
        buffers, digest = [*map(disposable_bytes, sizes)], xxh3_128(length + header)
        pieces = [
            each[start : start + _PIECE_BYTES]
            for each in buffers
            for start in range(0, len(each), _PIECE_BYTES)
        ]
        offsets = accumulate(map(len, pieces), initial=file.tell())
        with ThreadPoolExecutor(_READERS) as readers:
            for piece in readers.map(partial(_filled, file.fileno()), pieces, offsets):
                digest.update(piece.data)
    if digest.digest() != expected:
        raise Damaged("it is corrupt")
    return assemble(
        {
            name: buffer.view(_dtype(entry["dtype"])).reshape(entry["shape"])
            for (name, entry), buffer in zip(entries.items(), buffers, strict=True)
        }
    )


def _layout(header: bytes, data_bytes: int) -> tuple[dict[str, Any], list[int]]:
    """The arrays' entries and sizes, in the file's order, from a header that may be corrupt."""
    try:
        entries = dict(sorted(json.loads(header).items(), key=lambda each: each[1]["data_offsets"]))
        ends = [0, *(each["data_offsets"][1] for each in entries.values())]
        if ends == sorted(map(int, ends)) and ends[-1] == data_bytes:
            return entries, [int(end - start) for start, end in pairwise(ends)]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        pass
    raise Damaged("it is corrupt")


def _filled(descriptor: int, piece: NDArray[np.uint8], offset: int) -> NDArray[np.uint8]:
    """A network's file system may give less than was asked for, which is no damage."""
    rest = piece.data
    while rest and (count := os.preadv(descriptor, [rest], offset)):
        rest, offset = rest[count:], offset + count
    return piece


def _dtype(name: str) -> str:
    """NumPy's name for one of safetensors', such as `f4` for `F32`."""
    return "?" if name == "BOOL" else f"{name[0].lower()}{int(name[1:]) // 8}"
