"""Which of the graph's workers owns which virtual shards. Each owns a run, so key order is also
owner order. They are numbered from 0, without the leader."""

import torch
from torch import Tensor

from eddywatch.stream.keys import SHARD_BITS, SHARDS, shard_of


def owner_of(keys: Tensor, workers: int) -> Tensor:
    return shard_of(keys) * workers >> SHARD_BITS


def runs_of(ordered: Tensor, workers: int) -> list[int]:
    """Where each worker's run of these ordered keys starts, and where the last one ends."""
    firsts = [shards_of(rank, workers).start - SHARDS // 2 for rank in range(1, workers)]
    inner = torch.searchsorted(ordered, ordered.new_tensor(firsts) << 64 - SHARD_BITS)
    return [0, *inner.tolist(), len(ordered)]


def shards_of(rank: int, workers: int) -> range:
    return range(-(-rank * SHARDS // workers), -(-(rank + 1) * SHARDS // workers))
