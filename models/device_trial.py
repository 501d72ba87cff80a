"""A trial of a device: a few transactions through every detector, there and on the CPU."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from eddywatch.models.dyngcn import Architecture, DynGCN, ReceptiveField
from eddywatch.models.ensemble.ensemble import Members, Panel, tree_rows
from eddywatch.models.ensemble.zscores import VIEW_COLUMNS, attributed
from eddywatch.models.scaling import FeatureScaler
from eddywatch.models.seeding import seeded
from eddywatch.models.static import DETECTORS, Detector
from eddywatch.stream.features import ACCOUNT_FEATURES
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window

TOLERANCE = 0.02
"""Of a result's length. Sums in another order, even in TF32, differ by far less."""

_NEGLIGIBLE = 1e-3  # a difference that is rounding, where the result itself is nearly zero
_WINDOWS, _TRANSACTIONS, _ACCOUNTS = 3, 80, 40  # enough for cycles and flows to turn up
_REPORTING_THRESHOLD = 1000.0


def try_device(device: torch.device) -> None:
    """Raises whatever the device raises, or ValueError if a result there is not the CPU's."""
    with torch.inference_mode(False), torch.enable_grad():
        expected = dict(_results(torch.device("cpu")))
        for name, result in _results(device):
            error = (result.cpu() - expected[name]).norm()
            if not error <= TOLERANCE * expected[name].norm() + _NEGLIGIBLE:
                raise ValueError(f"{name} differ from the CPU's")


def _results(device: torch.device) -> Iterator[tuple[str, Tensor]]:
    """Each detector's gradients and scores. Its weights are drawn on the CPU, and so the same."""
    snapshot = _snapshot(device)
    scaling = FeatureScaler(len(ACCOUNT_FEATURES)).to(device)
    with seeded(0):
        network = DynGCN(Architecture()).to(device).eval()
    network(ReceptiveField.of(snapshot), network.start())[0].square().sum().backward()
    yield "dyngcn's gradients", _gradients(network)

    static: list[Detector] = []
    for name, kind in DETECTORS.items():
        # One step of no length runs the optimiser, which would magnify rounding if it moved.
        detector = replace(kind.for_stream(VIEW_COLUMNS), steps=1, learning_rate=0.0)
        around = snapshot.graph.around(snapshot.touched, detector.hops)
        part = attributed(snapshot, around, scaling, supervised=detector.supervised)
        part = replace(part, y=torch.arange(part.targets, device=device) % 2)
        static.append(detector.learn([part]))
        with seeded(0):
            detector.requires_grad_().loss(part).backward()
        yield f"{name}'s gradients", _gradients(detector)

    members = Members(scaling, network, tuple(static), None, _REPORTING_THRESHOLD)
    signals = Panel(members, device).examine(snapshot).signals
    yield from ((f"{name}'s scores", scores) for name, scores in signals.items())
    yield "the trees' inputs", tree_rows(snapshot, signals)  # LightGBM itself runs on the CPU


def _snapshot(device: torch.device) -> Snapshot:
    graph, random = LiveGraph(DAY_US, device), np.random.default_rng(0)
    for index in range(_WINDOWS):
        ids = [f"{index}.{number}" for number in range(_TRANSACTIONS)]
        src, dst = random.integers(_ACCOUNTS, size=(2, _TRANSACTIONS)).astype(str).tolist()
        ts_us = index * DAY_US + random.integers(DAY_US, size=_TRANSACTIONS)
        amounts = random.uniform(0.8, 1, _TRANSACTIONS) * _REPORTING_THRESHOLD
        snapshot = graph.advance(Window(index, Transactions.of(ids, src, dst, ts_us, amounts)))
    return snapshot


def _gradients(module: nn.Module) -> Tensor:
    return torch.cat([each.grad.flatten() for each in module.parameters() if each.grad is not None])
