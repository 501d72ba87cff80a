"""Virtual shards: fixed ranges of keys, of which each worker owns a run.

So whatever is sorted by key is also sorted by owner.
"""

from torch import Tensor

SHARDS = 1024
_SHIFT = 64 - SHARDS.bit_length() + 1


def shard_of(keys: Tensor) -> Tensor:
    return (keys >> _SHIFT) + SHARDS // 2


def owner_of(keys: Tensor, workers: int) -> Tensor:
    return shard_of(keys) * workers // SHARDS


def shards_of(rank: int, workers: int) -> range:
    return range(-(-rank * SHARDS // workers), -(-(rank + 1) * SHARDS // workers))
