"""From the states that some workers saved to the state of a worker with other shards."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eddywatch.stream.edges import Edges
from eddywatch.stream.keys import shard_of
from eddywatch.stream.state import State
from eddywatch.stream.tensors import run_starts, which
from eddywatch.stream.transactions import Transactions


def reshard(states: Sequence[Any], shards: range) -> Any:
    """`states` have one shape, and between them cover these shards.

    A table, known by its `keys`, keeps the rows of those shards, and so do the live transactions.
    Anything else is the same on every worker, as is all that stands under `replicated`.
    """
    match first := states[0]:
        case {"keys": _}:
            return _rows(states, shards)
        case {"transactions": _, "edges": _}:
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
    """A row that has `shards` is wanted by the owner of any of them, and so may come twice."""
    wanted = [
        _among(each["shards"].T if "shards" in each else shard_of(each["keys"])[None], shards)
        for each in tables
    ]
    rows = {
        name: torch.cat([each[name][mask] for each, mask in zip(tables, wanted, strict=True)])
        for name in tables[0]
    }
    once = _once(rows["keys"])
    return {name: column[once] for name, column in rows.items()}


def _live(states: Sequence[State], shards: range) -> State:
    edges = Edges.concat([Edges(**each["edges"]) for each in states])
    wanted = which(_among(shard_of(edges.ends), shards))
    wanted = wanted[_once(edges.payment_keys[wanted])]
    wanted = wanted[edges[wanted].in_live_order()]
    live = Transactions.concat([Transactions.from_bytes(each["transactions"]) for each in states])
    return {"transactions": live.take(wanted.numpy()).to_bytes(), "edges": edges[wanted].state()}


def _among(of_rows: Tensor, shards: range) -> Tensor:
    return ((of_rows >= shards.start) & (of_rows < shards.stop)).any(0)


def _once(keys: Tensor) -> Tensor:
    """One position for each key, in the keys' order."""
    keys, order = keys.sort()
    return order[run_starts(keys)]
