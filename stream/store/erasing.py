"""Taking accounts out of the store's log and tables, so that no walk or look-up finds them."""

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.store.accounts import forget_counterparty
from eddywatch.stream.store.edge import NONE, follow
from eddywatch.stream.store.log import EdgeLog
from eddywatch.stream.store.pairs import pair_keys
from eddywatch.stream.store.records import Records, room_for, with_room
from eddywatch.stream.store.table import HashTable, Table, claim, find
from eddywatch.stream.times import NEVER


def erase_pairs(
    pairs: HashTable, accounts: HashTable, keys: NDArray[np.int64], in_log: NDArray[np.int64]
) -> None:
    """A pair's key does not tell whose it is. So each of these is tried with every account, and
    with the counterparties `in_log`, which may have lost their rows."""
    others = np.append(accounts.keys(), in_log)
    for key in keys:
        partners = others[pairs.remove(pair_keys(np.stack([np.full_like(others, key), others])))]
        with accounts.open(len(partners)) as table:
            forget_counterparty(table, partners, key)


def erase_edges(log: EdgeLog, accounts: HashTable, is_erased: NDArray[np.bool_]) -> EdgeLog:
    """A copy of the log in which these edges are blank, and every link leads past them.

    They keep their places, since a link is a distance.
    """
    edges = with_room(log.edges, room_for(log.length + 1, log.edges.dtype))
    with accounts.open(2 * int(is_erased.sum())) as table:
        _unlink(edges[: log.length], is_erased, table, log.first)
    blanks, erased = np.zeros(is_erased.sum(), edges.dtype), np.flatnonzero(is_erased)
    blanks["ts_us"] = blanks["clock_us"] = edges["clock_us"][erased]
    blanks["traffic"] = edges["traffic"][erased]  # the whole stream's, which the next edge goes by
    edges[erased] = blanks
    return log.rewritten(edges, is_erased)


@compiled
def _unlink(edges: Records, is_erased: NDArray[np.bool_], accounts: Table, first: int) -> None:
    """Erased edges are mended too, so that one step leads past any run of them."""
    for at in range(len(edges)):
        edge = edges[at]
        for role in range(2):
            edge.previous[role] = _past(edges, is_erased, at, edge.previous[role], role)
            edge.larger[role] = _past(edges, is_erased, at, edge.larger[role], role)
            edge.opposite[role] = _past(edges, is_erased, at, edge.opposite[role], 1 - role)
            if is_erased[at] and find(accounts, edge.ends[role]):
                account = claim(accounts, edge.ends[role], NEVER, NEVER)
                if account.latest[role] == first + at:
                    link = edge.previous[role]
                    account.latest[role] = first + at - link if link else 0
        funding, runner_up = follow(at, edge.funding), follow(at, edge.runner_up)
        if funding != NONE:
            edge.hops = min(edge.hops, edges[funding].hops + 1)
            if is_erased[funding]:
                edge.funding, edge.hop_evidence, edge.hops, edge.trail_start = 0, 0, 1, 0
        if runner_up != NONE and is_erased[runner_up]:
            edge.runner_up, edge.runner_up_evidence = 0, 0


@inlined
def _past(edges: Records, is_erased: NDArray[np.bool_], at: int, link: int, role: int) -> int:
    """A link to one of an account's edges in this role or, if that is erased, to the one before."""
    other = follow(at, link)
    if other == NONE or not is_erased[other]:
        return link
    before = follow(other, edges[other].previous[role])
    return 0 if before == NONE else at - before
