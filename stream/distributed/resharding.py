"""From the states that some workers saved to the state of a worker with other shards."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from eddywatch.stream.edges import Edges
from eddywatch.stream.keys import shard_of
from eddywatch.stream.state import State
from eddywatch.stream.tensors import run_starts, which


def reshard(states: Sequence[Any], shards: range) -> Any:
    """`states` have one shape, and between them cover these shards.

    A table, known by its `keys`, keeps the rows of those shards, and so do the live transactions.
    Anything else is the same on every worker, as is all that stands under `replicated`.
    """
    match first := states[0]:
        case {"padded": _}:
            return _frame(states, shards)
        case {"keys": _}:
            return _rows(states, shards)
        case {"ends": _}:
            return _live(states, shards)
        case dict():
            return first | {
                name: reshard([each[name] for each in states], shards)
                for name in first.keys() - {"replicated"}
            }
        case [dict(), *_]:
            return [reshard(each, shards) for each in zip(*states, strict=True)]
    return first


def _rows(tables: Sequence[State], shards: range) -> State:
    wanted = [_among(each["keys"], shards) for each in tables]
    rows = {
        name: torch.cat([each[name][mask] for each, mask in zip(tables, wanted, strict=True)])
        for name in tables[0]
    }
    order = rows["keys"].argsort()
    return {name: column[order] for name, column in rows.items()}


def _frame(frames: Sequence[State], shards: range) -> State:
    """A table whose values come after a row of zeros."""
    frame = _rows([each | {"padded": each["padded"][1:]} for each in frames], shards)
    return frame | {"padded": pad(frame["padded"], (0, 0, 1, 0))}


def _live(states: Sequence[State], shards: range) -> State:
    """An edge is wanted by the owner of either end, and so may have been saved twice."""
    edges = Edges.concat([Edges(**each) for each in states])
    wanted = which(_among(edges.ends, shards).any(0))
    wanted = wanted[_once(edges.payment_keys[wanted])]
    return edges[wanted[edges[wanted].in_live_order()]].state()


def _among(keys: Tensor, shards: range) -> Tensor:
    return (shard_of(keys) >= shards.start) & (shard_of(keys) < shards.stop)


def _once(keys: Tensor) -> Tensor:
    """One position for each key, in the keys' order."""
    keys, order = keys.sort()
    return order[run_starts(keys)]
