"""Virtual shards: fixed ranges of keys, of which each worker owns a run.

So whatever is sorted by key is also sorted by owner.
"""

from torch import Tensor

_BITS = 10
SHARDS = 1 << _BITS


def shard_of(keys: Tensor) -> Tensor:
    return (keys >> 64 - _BITS) + SHARDS // 2


def owner_of(keys: Tensor, workers: int) -> Tensor:
    return shard_of(keys) * workers >> _BITS


def shards_of(rank: int, workers: int) -> range:
    return range(-(-rank * SHARDS // workers), -(-(rank + 1) * SHARDS // workers))
