"""Erasing accounts from the store."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddywatch.stream.erasure import ErasureFilter
from eddywatch.stream.state import pack
from eddywatch.stream.store.edge import NONE
from eddywatch.stream.store.profiles.features import as_records
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US
from tests.stream.store.test_profiles import paid
from tests.streams import arrive, day, random_days, transactions_of


def walks(store):
    """For each edge's id, the ids that its links to its accounts' earlier edges lead to."""
    edges, ids = store.log.edges, store.log.text["id"].to_pylist()
    links = np.hstack([edges["previous"], edges["opposite"]])
    places = np.where(links > 0, np.arange(len(edges))[:, None] - links, NONE)
    return {id: [at != NONE and ids[at] for at in places[n]] for n, id in enumerate(ids) if id}


def restored(state):
    """The bytes of its state once it has been restored, which links each table's rows afresh."""
    (store := GraphStore(DAY_US)).restore(state)
    return pack(store.begin_state()())


@given(st.integers(0, 2**32), st.sets(st.integers(0, 7), max_size=3))
def test_the_links_are_those_of_a_store_that_never_saw_them(seed, erased):
    first, second = map(transactions_of, random_days(seed, [1, 1], [40, 20], accounts=8).values())
    erased = ErasureFilter([f"a{n}" for n in erased])
    store, other = GraphStore(DAY_US), GraphStore(DAY_US)
    arrive(store, first)
    store.erase(erased)
    arrive(other, erased.remove_from(first))
    for each in store, other:
        arrive(each, second)
    assert walks(store) == walks(other)
    edges = store.log.edges
    for links in edges["funding"], edges["runner_up"], *edges["larger"].T:
        assert edges["ends"][np.arange(len(edges)) - links][links > 0].all()


def test_an_account_that_comes_again_is_new_and_so_are_its_pairs():
    store = GraphStore(DAY_US)
    for number in range(3):
        store.push(day(number, "A>B 50", "B>A 20", "B>C 5"))
    store.erase(ErasureFilter(["A"]))
    again, kept = store.push(day(3, "A>B 50", "B>C 5")).batch.features
    assert (again["sender"]["age_s"], again["pair_count"], again["reverse_count"]) == (0, 0, 0)
    assert kept["pair_count"] == 3


def test_a_state_that_was_begun_before_is_whole():
    store = GraphStore(DAY_US)
    arrive(store, paid([*"ABAC"], entities={"device": [*"xxyz"]}))
    before, finish = restored(store.begin_state()()), store.begin_state()
    store.erase(ErasureFilter(["A"]))
    assert restored(finish()) == before != restored(store.begin_state()())


@pytest.mark.parametrize(("device", "accounts"), [("shared", 4), ("own", 1)])
def test_an_entity_goes_with_it_unless_others_use_that(device, accounts):
    store = GraphStore(DAY_US)
    arrive(store, paid([*"ABCA"], entities={"device": [*["shared"] * 3, "own"]}))
    store.erase(ErasureFilter(["A"]))
    newcomer = paid(["D"], entities={"device": [device]}).with_columns(
        ts_us=[store.log.edges["ts_us"][-1]]
    )
    own = as_records("entity.device", arrive(store, newcomer).profiles["entity.device"])
    assert own["new_accounts"].tolist() == [accounts]
    assert (own["stream_share"] > 0).tolist() == [device == "shared"]
