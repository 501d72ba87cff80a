"""64-bit keys made from other keys, for NumPy arrays and tensors alike."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Keys = TypeVar("Keys", NDArray[np.int64], "Tensor")

SHARD_BITS = 10
SHARDS = 1 << SHARD_BITS


def mix(first: Keys, second: Keys) -> Keys:
    """One key from two, in which their order matters."""
    mixed = (first ^ (first >> 29)) * 0x5851F42D4C957F2D + second
    return (mixed ^ (mixed >> 32)) * 0x2545F4914F6CDD1D


def payment_key(id_key: Keys, src_key: Keys, dst_key: Keys) -> Keys:
    """What tells one payment from another. The id alone does not: two producers' counters overlap,
    and a fraudster may choose the id."""
    return mix(mix(src_key, dst_key), id_key)


def involve(ends: Iterable[NDArray[np.int64]], accounts: NDArray[np.int64]) -> NDArray[np.bool_]:
    """For the keys of some senders and of their receivers, whether either is among these."""
    senders, receivers = ends
    return np.isin(senders, accounts) | np.isin(receivers, accounts)


def shard_of(keys: Keys) -> Keys:
    """Each key's virtual shard: one of `SHARDS` fixed ranges, by which saved state is divided."""
    return (keys >> 64 - SHARD_BITS) + SHARDS // 2
