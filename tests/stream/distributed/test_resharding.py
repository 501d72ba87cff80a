import pytest
import torch

from eddywatch.stream.distributed.resharding import reshard
from eddywatch.stream.distributed.shards import shards_of
from eddywatch.stream.edges import Edges
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US
from tests.streams import Graph, random_days, window_of

LOW, HIGH = -(2**62), 2**62  # keys of the first and of the second of two workers


def split(states, workers):
    return [reshard(states, shards_of(rank, workers)) for rank in range(workers)]


def plain(state):
    """Something that == compares."""
    match state:
        case dict():
            return {name: plain(each) for name, each in state.items()}
        case list():
            return [plain(each) for each in state]
        case torch.Tensor():
            return state.nan_to_num(-1).tolist()
    return state


@pytest.fixture(scope="module")
def saved():
    """With expired edges, stragglers that are older than their window, and known fraud."""
    graph = Graph()
    graph.store.wait_for_labels(DAY_US)
    for index, rows in random_days(0, [1, 1, 9, 1, 1], [25] * 5, accounts=40).items():
        for window in window_of(index, rows[5:]), window_of(index, rows[:5], stragglers=True):
            graph.advance(window)
    return unpack(pack(graph.live.state()))


def test_a_row_goes_to_the_owner_of_its_key():
    table = {"keys": torch.tensor([LOW, HIGH]), "value": torch.tensor([1, 2])}
    parts = split([{"tables": [table]}], 2)
    assert [part["tables"][0]["value"].tolist() for part in parts] == [[1], [2]]


def test_an_edge_goes_to_the_owners_of_both_its_ends_and_comes_back_once():
    ends, numbers = torch.tensor([[LOW, LOW, HIGH], [LOW + 1, HIGH, HIGH]]), torch.tensor([1, 2, 3])
    edges = Edges(numbers, ends, numbers, numbers.double(), *[torch.zeros_like(numbers)] * 2)
    parts = split([edges.state()], 2)
    assert [part["ids"].tolist() for part in parts] == [[1, 2], [2, 3]]
    assert split(parts, 1)[0]["ids"].tolist() == [1, 2, 3]


def test_all_workers_keep_what_is_replicated_or_is_no_table():
    state = {"replicated": {"keys": torch.tensor([LOW, HIGH])}, "weights": [torch.ones(2)], "n": 3}
    assert plain(split([state], 3)) == plain([state] * 3)


@pytest.mark.parametrize("workers", [2, 3, 64])
def test_a_graph_split_and_joined_is_what_it_was(saved, workers):
    parts = split([saved], workers)
    assert sum(len(part["accounts"]["keys"]) for part in parts) == len(saved["accounts"]["keys"])
    assert plain(split(parts, 1)) == plain([saved])


def test_a_part_does_not_depend_on_who_had_it_before(saved):
    assert plain(split(split([saved], 3), 4)) == plain(split([saved], 4))


def test_a_worker_needs_only_the_parts_that_overlap_its_shards(saved):
    halves = split([saved], 2)
    assert plain(reshard(halves[1:], shards_of(2, 3))) == plain(split([saved], 3)[2])
