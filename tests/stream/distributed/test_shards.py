import pytest
import torch

from eddywatch.stream.distributed.shards import SHARDS, owner_of, shard_of, shards_of

FIRST_KEYS = torch.arange(-SHARDS // 2, SHARDS // 2) * (2**64 // SHARDS)
LAST_KEYS = FIRST_KEYS + (2**64 // SHARDS - 1)


def test_the_shards_divide_all_keys_evenly_and_in_order():
    assert (FIRST_KEYS[0], LAST_KEYS[-1]) == (-(2**63), 2**63 - 1)
    assert shard_of(FIRST_KEYS).tolist() == shard_of(LAST_KEYS).tolist() == [*range(SHARDS)]


@pytest.mark.parametrize("workers", [1, 2, 3, 7, 1000, SHARDS])
def test_each_worker_owns_the_keys_of_its_own_run_of_shards(workers):
    runs = [shards_of(rank, workers) for rank in range(workers)]
    assert [shard for run in runs for shard in run] == [*range(SHARDS)]
    assert max(map(len, runs)) - min(map(len, runs)) <= 1
    owners = [rank for rank, run in enumerate(runs) for _ in run]
    assert owner_of(FIRST_KEYS, workers).tolist() == owner_of(LAST_KEYS, workers).tolist() == owners
