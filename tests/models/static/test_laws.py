"""What holds for every detector, at its paper's depth and as the stream runs it."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close
from torch_geometric.data import Data

from benchmarks.static_data import STATIC_DETECTORS, planted
from eddywatch.models.static import Detector, SubgraphBatch, base
from tests.models.static.graphs import VIEWS, random_graph

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def make(name, preset, seed=0):
    if preset == "stream":
        return replace(STATIC_DETECTORS[name].for_stream(VIEWS, seed), steps=4)
    return STATIC_DETECTORS[name](width=12, steps=4, seed=seed)


@cache
def fit(name, preset):
    return make(name, preset).fit(random_graph())


@pytest.fixture(params=STATIC_DETECTORS)
def name(request):
    return request.param


@pytest.fixture(params=["paper", "stream"])
def preset(request):
    return request.param


@pytest.fixture
def fitted(name, preset):
    return fit(name, preset)


def test_a_part_scores_as_the_whole_graph_does(fitted):
    whole, targets = fitted.read(random_graph(seed=1)), torch.tensor([119, 3, 50, 7])
    for hops in (fitted.hops, fitted.hops + 1):
        part = whole.around(targets, hops)
        assert len(part.x) < len(whole.x)
        assert_close(fitted(part), fitted(whole)[targets], **CLOSE)


def test_no_targets_give_no_scores(fitted):
    part = fitted.read(random_graph()).around(torch.arange(0), fitted.hops)
    assert fitted(part).shape == (0,)


def test_node_numbers_and_the_order_direction_and_repeats_of_edges_do_not_matter(fitted):
    data = random_graph()
    old = torch.randperm(120, generator=torch.Generator().manual_seed(1))
    edges = old.argsort()[data.edge_index]
    edges = torch.cat([edges.flip(0, 1), edges[:, :9], torch.tensor([[5], [5]])], dim=1)
    renumbered = Data(data.x[old], edges, n_id=old)
    assert_close(fitted.score(renumbered), fitted.score(data)[old], **CLOSE)


def test_saving_round_trips(fitted, tmp_path):
    fitted.save(tmp_path / "detector")
    loaded = Detector.load(tmp_path / "detector")
    assert repr(loaded) == repr(fitted)
    assert torch.equal(loaded.score(random_graph(seed=1)), fitted.score(random_graph(seed=1)))


def test_scoring_changes_nothing(fitted):
    whole = fitted.read(random_graph())
    before = [each.clone() for each in (whole.x, whole.smoothed, *fitted.state_dict().values())]
    assert torch.equal(fitted(whole), fitted(whole))
    assert not fitted(whole).requires_grad
    after = [whole.x, whole.smoothed, *fitted.state_dict().values()]
    assert_close(after, before, rtol=0, atol=0)


def test_the_seed_alone_decides_a_fit(name, preset, fitted):
    data, randomness = random_graph(), torch.get_rng_state()
    refitted = make(name, preset).fit(random_graph(seed=2)).fit(data)
    Detector.from_state(refitted.state())
    assert torch.equal(refitted.score(data), fitted.score(data))
    assert not torch.equal(make(name, preset, seed=1).fit(data).score(data), fitted.score(data))
    assert torch.equal(torch.get_rng_state(), randomness)


def test_test_labels_change_no_score(name, preset, fitted):
    data = random_graph()
    data.y = data.y.where(data.train_mask | data.val_mask, 1 - data.y)
    assert torch.equal(make(name, preset).fit(data).score(data), fitted.score(random_graph()))


def test_the_units_of_features_do_not_matter(name, fitted, preset):
    data = random_graph()
    data.x = data.x.double() * torch.tensor([1e-6, 1e9, 1, 1, 1, 1]) + 7
    scores = make(name, preset).fit(data).score(data)
    assert_close(scores, fitted.score(random_graph()), rtol=1e-2, atol=1e-2)


def test_its_size_does_not_follow_the_graph(name):
    small, large = (make(name, "paper").fit(random_graph(nodes)) for nodes in (200, 400))
    shapes = [{key: t.shape for key, t in each.state_dict().items()} for each in (small, large)]
    assert shapes[0] == shapes[1]


def star(leaves):
    return torch.stack([torch.zeros(leaves, dtype=torch.int64), torch.arange(1, leaves + 1)])


AWKWARD = {
    "no edges": Data(random_graph().x, star(0)),
    "one node": Data(torch.ones(1, 6), star(0)),
    "constant features": Data(torch.full((120, 6), 0.1), random_graph().edge_index),
    "a huge value": Data(random_graph().x.index_fill(0, torch.tensor(3), 3e38), star(50)),
    "a hub": Data(random_graph(2001).x, star(2000)),
    "every edge": Data(random_graph(8).x, torch.combinations(torch.arange(8)).T),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_graphs_give_finite_scores(name, preset, fitted, case):
    data = AWKWARD[case].clone()
    data.y = torch.arange(len(data.x)) % 2
    assert fitted.score(data).isfinite().all()
    if len(data.x) > 1 or not fitted.supervised:
        assert make(name, preset).fit(data).score(data).isfinite().all()


def test_it_learns_from_sampled_parts_even_of_one_class_or_none(name):
    data = planted(1200, 3000, 6)
    if STATIC_DETECTORS[name].supervised:
        data.x[data.y == 1] += 2
    whole = replace(SubgraphBatch.of(data), y=data.y)
    detector = replace(STATIC_DETECTORS[name].for_stream(VIEWS), steps=80)
    groups = [*torch.arange(1200).split(400), (data.y == 0).nonzero()[:50, 0], torch.arange(0)]
    parts = [whole.around(group, detector.hops, fanout=4) for group in groups]
    detector.learn([*parts, replace(parts[0], y=torch.full((400,), -1))])
    assert detector.hops <= 2
    assert roc_auc_score(data.y, detector(whole)) > (0.9 if detector.supervised else 0.6)


def test_a_large_graph_is_learned_in_batches(name, fitted, preset, monkeypatch):
    monkeypatch.setattr(base, "MAX_FULL_BATCH_ENTRIES", 100)
    monkeypatch.setattr(base, "BATCH_TARGETS", 30)
    scores = make(name, preset).fit(random_graph()).score(random_graph())
    assert scores.isfinite().all()
    assert not torch.equal(scores, fitted.score(random_graph()))


@pytest.mark.cuda
def test_a_detector_moves_between_cpu_and_gpu(name, preset, fitted):
    on_cpu, on_gpu = random_graph(), random_graph().to("cuda")
    moved = Detector.from_state(fitted.state()).to("cuda")
    assert_close(moved.score(on_gpu).cpu(), fitted.score(on_cpu), rtol=1e-3, atol=1e-3)
    native = make(name, preset).fit(on_gpu)
    back = Detector.from_state(native.state())
    assert_close(back.score(on_cpu), native.score(on_gpu).cpu(), rtol=1e-3, atol=1e-3)
