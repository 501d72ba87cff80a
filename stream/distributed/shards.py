"""Which of the graph's workers owns which virtual shards. Each owns a run, so key order is also
owner order. They are numbered from 0, without the leader."""

from torch import Tensor

from eddywatch.stream.keys import SHARD_BITS, SHARDS, shard_of


def owner_of(keys: Tensor, workers: int) -> Tensor:
    return shard_of(keys) * workers >> SHARD_BITS


def shards_of(rank: int, workers: int) -> range:
    return range(-(-rank * SHARDS // workers), -(-(rank + 1) * SHARDS // workers))
