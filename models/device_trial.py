"""A trial of a device: a few transactions through the window pass, there and on the CPU."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from eddywatch.models.dyngcn import Architecture, DynGCN, ReceptiveField
from eddywatch.models.dyngcn.detector import DynGCNDetector
from eddywatch.models.ensemble.ensemble import Ensemble
from eddywatch.models.registry import DETECTOR_NAMES
from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.seeding import seeded
from eddywatch.models.static.adapter import StaticAdapter
from eddywatch.models.training.recipe import Recipe
from eddywatch.models.trees import TreesDetector
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window

TOLERANCE = 0.02
"""Of a result's length. Sums in another order, even in TF32, differ by far less."""

_NEGLIGIBLE = 1e-3  # a difference that is rounding, where the result itself is nearly zero
_WINDOWS, _TRANSACTIONS, _ACCOUNTS = 3, 80, 40


def try_device(device: torch.device) -> None:
    """Raises whatever the device raises, or ValueError if a result there is not the CPU's."""
    with torch.inference_mode(False), torch.enable_grad():
        expected = dict(_results(torch.device("cpu")))
        for name, result in _results(device):
            error = (result.cpu() - expected[name]).norm()
            if not error <= TOLERANCE * expected[name].norm() + _NEGLIGIBLE:
                raise ValueError(f"{name} differ from the CPU's")


def _results(device: torch.device) -> Iterator[tuple[str, Tensor]]:
    """Each built-in detector's gradients and scores. Its weights are drawn on the CPU, and so are
    the same on any device."""
    snapshot, scaler = _snapshot(device), FeatureScaler().to(device)
    detectors = Ensemble(Recipe(DAY_US, 0, DETECTOR_NAMES).new_detectors()).of_window
    inputs = Ensemble(detectors, scaler).inputs(snapshot)
    for each in detectors:
        if isinstance(each, DynGCNDetector):
            with seeded(0):
                each.network = network = DynGCN(Architecture()).to(device).eval()
            network(ReceptiveField.of(snapshot), network.start())[0].square().sum().backward()
            yield "dyngcn's gradients", _gradients(network)
        elif isinstance(each, StaticAdapter):
            part = each.read(inputs, snapshot.graph.around(snapshot.touched, each.hops))
            part = replace(part, y=torch.arange(part.targets, device=device) % 2)
            # One step of no length runs the optimiser, which would magnify rounding if it moved.
            each.network = replace(each.network, steps=1, learning_rate=0.0).learn([part])
            with seeded(0):
                each.network.requires_grad_().loss(part).backward()
            yield f"{each.name}'s gradients", _gradients(each.network)
        elif isinstance(each, TreesDetector):  # the trees themselves run on the CPU
            yield "the trees' inputs", each.rows(inputs, inputs.patterns)
    on_device = [each for each in detectors if isinstance(each, DynGCNDetector | StaticAdapter)]
    signals = Ensemble(on_device, scaler).score(snapshot).signals
    yield from ((f"{name}'s scores", scores) for name, scores in signals.items())


def _snapshot(device: torch.device) -> Snapshot:
    store, graph, random = GraphStore(DAY_US), LiveGraph(DAY_US, device), np.random.default_rng(0)
    for index in range(_WINDOWS):
        ids = [f"{index}.{number}" for number in range(_TRANSACTIONS)]
        src, dst = random.integers(_ACCOUNTS, size=(2, _TRANSACTIONS)).astype(str).tolist()
        ts_us = index * DAY_US + random.integers(DAY_US, size=_TRANSACTIONS)
        amounts = random.uniform(800, 1000, _TRANSACTIONS)
        window = Window(index, Transactions.of(ids, src, dst, ts_us, amounts))
        snapshot = graph.advance(store.push(window))
    return snapshot


def _gradients(module: nn.Module) -> Tensor:
    return torch.cat([each.grad.flatten() for each in module.parameters() if each.grad is not None])
