import math

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from eddywatch.models.static import CSGNN, SubgraphBatch
from eddywatch.models.static.csgnn import cost_target
from eddywatch.models.static.sampling import NeighbourSampler
from eddywatch.models.static.supervised import Predictions
from tests.models.static.graphs import random_graph


def share_after(similarities):
    sampler = NeighbourSampler(features=1, share=0.5)
    for similarity in similarities:
        sampler.reinforce(similarity)
    return sampler.share.item()


def test_the_share_follows_the_rewards_and_stays_a_share():
    assert share_after([0, 1, 2, 3, 2]) == pytest.approx(0.54)
    assert share_after(range(99)) == 1
    assert share_after(range(99, 0, -1)) == pytest.approx(0.02)


def test_the_share_freezes_once_fifteen_rewards_cancel():
    assert share_after([0, 1] * 8 + list(range(2, 30))) == pytest.approx(0.52)


def test_neighbours_that_tie_are_all_kept():
    x = torch.tensor([[0.0], [1], [1], [1], [9]])
    whole = SubgraphBatch.of(Data(x, torch.tensor([[0, 0, 0, 0], [1, 2, 3, 4]])))
    weights = NeighbourSampler(features=1, share=0.5)(whole, hops=0)
    assert weights[:5].tolist() == [0.25, 0.25, 0.25, 0.25, 0]


def test_costs_start_from_the_class_sizes():
    costs = CSGNN(width=4, steps=1, cost_rate=0.0).fit(random_graph()).costs  # 30 against 10
    assert_close(costs, torch.tensor([[2, 4 / 3], [4, 2]]).log())


def test_the_target_of_the_costs_worked_by_hand():
    # Class 0 has mean -2 and variance 1. Class 1 has mean 1 and variance 4, and one miss.
    logits = torch.tensor([[0.0, -3], [0, -1], [0, -1], [0, 3]])
    target = cost_target(Predictions(logits, torch.tensor([0, 0, 1, 1])), torch.tensor([9.0, 1]))
    assert_close(target, torch.tensor([[0.9 * 1 * 0.5, 0], [0.9 * 4 / 3 * 0.25, 0.1 * 4 * 0.25]]))


def test_costs_reach_no_score():
    detector = CSGNN(width=4, steps=3).fit(random_graph())
    before = detector.score(random_graph())
    detector.costs.fill_(math.nan)
    assert torch.equal(detector.score(random_graph()), before)
