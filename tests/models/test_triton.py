"""On CUDA, torch 2.14 and 2.15 send one operation to Triton, which needs a C compiler: a batched
product [b, n, 1] @ [b, 1, m]. The shapes are the same on a CPU, so these tests look there."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.static_data import STATIC_DETECTORS
from eddywatch.models.device_trial import try_device
from eddywatch.models.dyngcn import Architecture, DynGCN, ReceptiveField
from eddywatch.models.graphucb import GraphUCB
from eddywatch.models.static import SubgraphBatch
from eddywatch.models.temporal import Scene
from tests.models.static.graphs import VIEWS, random_graph
from tests.models.temporal.test_networks import MODELS, built
from tests.streams import CPU, day, snapshots
from tests.trained import engine_for, run

DAYS = [day(0, "A>A 5"), day(1, "A>B 5"), day(2, "A>B 5", "B>C 4", "C>A 3")]
"""The first has one account, which makes a matrix a vector."""


class WithoutTriton(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten.bmm.default and all(each.numel() for each in args):
            assert args[0].shape[2] != 1, "this would go to Triton"
        if operation is torch.ops.aten.matmul.default:  # which inference mode leaves whole
            with self:
                return operation.decompose(*args)
        return operation(*args, **kwargs or {})


def test_torch_sends_nothing_else_to_triton():
    """If this fails on a newer torch, teach `WithoutTriton` the new operation."""
    overrides = Path(torch.__file__).parent / "_native" / "ops"
    sources = {path: path.read_text() for path in overrides.rglob("*.py")}
    assert {path.parent.name for path in sources if "triton" in sources[path]} <= {
        "bmm_outer_product"
    }


def test_the_search_sees_a_gradient_and_an_inference():
    matrices, vectors = torch.ones(2, 3, 3, requires_grad=True), torch.ones(2, 3, 1)
    with WithoutTriton():
        total = (matrices @ vectors).sum()
        with pytest.raises(AssertionError, match="Triton"):
            total.backward()
        with pytest.raises(AssertionError, match="Triton"), torch.inference_mode():
            vectors @ vectors.mT


@pytest.mark.parametrize("targets", [1, 120])
@pytest.mark.parametrize("name", STATIC_DETECTORS)
def test_static_detectors(name, targets):
    detector, data = replace(STATIC_DETECTORS[name].for_stream(VIEWS), steps=1), random_graph()
    whole = replace(SubgraphBatch.of(data), y=data.y)
    parts = [whole.around(torch.arange(count), detector.hops) for count in (targets, 2)]
    with WithoutTriton():
        assert detector.learn(parts)(parts[0]).isfinite().all()


@pytest.mark.parametrize("architecture", [Architecture(), Architecture.paper(), Architecture(1)])
def test_dyngcn(architecture):
    network = DynGCN(architecture)
    with WithoutTriton():
        for snapshot in snapshots(DAYS):
            network(ReceptiveField.of(snapshot), network.start())[0].sum().backward()
    assert network.first.initial.grad.isfinite().all()


@pytest.mark.parametrize("name", MODELS)
def test_comparison_models(name):
    network = built(name)
    with WithoutTriton():
        for snapshot in snapshots(DAYS):
            (logits := network(Scene.of(snapshot), network.start())[0]).sum().backward()
    assert logits.isfinite().all()


def test_the_bandit():
    with WithoutTriton():
        assert len(GraphUCB().explore(random_graph(), lambda _: 1, queries=2)) == 2


def test_the_trial_and_the_engine(model):
    with WithoutTriton():
        try_device(CPU)
        results = run(engine_for(model, alert_threshold=1e-9), DAYS)
    assert all(result.alerts for result in results)
