import pytest
import torch

from eddywatch.stream.graph import adjacency
from eddywatch.stream.graph.adjacency import Graph


def dense(edges, nodes):
    matrix = torch.zeros(nodes, nodes)
    matrix[edges[0], edges[1]] = matrix[edges[1], edges[0]] = 1
    return matrix.fill_diagonal_(0)


def normalised(matrix):
    looped = matrix + torch.eye(len(matrix))
    scale = looped.sum(1).rsqrt()
    return scale[:, None] * looped * scale


@pytest.fixture
def edges():
    return torch.randint(40, (2, 70), generator=torch.Generator().manual_seed(0))


def test_a_path_of_three_by_hand():
    graph = Graph.of(torch.tensor([[0, 1, 2, 2], [1, 0, 1, 2]]), 4)
    side = 6**-0.5
    expected = [[1 / 2, side, 0, 0], [side, 1 / 3, side, 0], [0, side, 1 / 2, 0], [0, 0, 0, 1]]
    torch.testing.assert_close(graph.propagate(torch.eye(4)), torch.tensor(expected))
    assert graph.degrees().tolist() == [1, 2, 1, 0]


def test_a_part_gives_its_targets_what_the_whole_graph_does(edges, device):
    targets, values = torch.tensor([7, 3, 21]), torch.arange(80.0).view(40, 2)
    part = Graph.of(edges.to(device), 40).around(targets.to(device), 2)
    twice = part.propagate(part.propagate(values.to(device)[part.nodes], 1))
    expected = normalised(dense(edges, 40)).matrix_power(2) @ values
    torch.testing.assert_close(twice.cpu(), expected[targets])


@pytest.mark.parametrize("zeros", [0, 1])
def test_long_rows_may_be_summed_in_pieces(monkeypatch, edges, device, zeros):
    monkeypatch.setattr(adjacency, "_MANY_ENTRIES", 0)
    monkeypatch.setattr(adjacency, "_PIECE", 3)
    values = torch.arange(80.0).view(40, 2)
    sums = Graph.of(edges.to(device), 40).sum(values.to(device), zeros=zeros).cpu()
    assert not sums[:zeros].any()
    torch.testing.assert_close(sums[zeros:], normalised(dense(edges, 40)) @ values)


def test_sampled_neighbours_stand_for_the_rest():
    star = Graph.of(torch.stack([torch.zeros(100, dtype=torch.int64), torch.arange(1, 101)]), 101)
    part = star.around(torch.tensor([0]), 1, fanout=8)
    assert part.sizes == (1, 9)
    torch.testing.assert_close(
        part.propagate(torch.ones(9, 1)), star.propagate(torch.ones(101, 1))[:1]
    )


def test_common_neighbours(edges):
    graph, expected = Graph.of(edges, 40), dense(edges, 40).matrix_power(2)[edges[0], edges[1]]
    assert graph.common_neighbours(edges, 40).tolist() == expected.tolist()
    assert graph.common_neighbours(edges, 1).max() == 1
