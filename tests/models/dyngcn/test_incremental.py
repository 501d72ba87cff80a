"""The incremental DynGCN against a dense one that recomputes everything, in double precision."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eddywatch.models.dyngcn import Architecture, DynGCN, ReceptiveField, network
from eddywatch.models.seeding import seeded
from eddywatch.stream.features import ACCOUNT_FEATURES, ALL_FEATURES, columns
from tests.stream.reference import MEMORY, Reference
from tests.streams import random_days, snapshots, streams, window_of

ARCHITECTURES = [
    Architecture(width=64),  # as in models of release 0.1.0
    Architecture(width=8),
    Architecture.paper(width=8),
    Architecture(width=8, tcn=False),
    Architecture(width=8, gru=False),
    Architecture(width=8, monotone=True),
]


def shaken(architecture):
    """Untrained, but with every parameter away from its start and the GRUs' gates open."""
    with seeded(0), torch.no_grad():
        model = DynGCN(architecture).eval()
        for name, tensor in model.state_dict().items():
            tensor.copy_(
                torch.randn_like(tensor) * architecture.width**-0.5 + name.endswith("scale") * 0.5
            )
    return model


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def relu(values):
    return np.maximum(values, 0)


class DenseDynGCN:
    def __init__(self, model):
        self.shape = model.architecture
        self.p = {name: value.double().cpu().numpy() for name, value in model.state_dict().items()}
        self.weights = {layer: self.p[f"{layer}.initial"].T for layer in ("first", "second")}
        self.history = []

    def step(self, reference, now, batch):
        """Takes every window in turn, empty ones too."""
        rows = [row for index, row in reference.rows if index == now]
        ends = [
            [reference.accounts.index(getattr(row, end)) for row in rows] for end in ("src", "dst")
        ]
        touched = sorted({*ends[0], *ends[1]})
        looped = reference.adjacency(now) + np.eye(len(reference.accounts))
        a_hat = looped / np.sqrt(np.outer(looped.sum(1), looped.sum(1)))
        raw = reference.features(now)
        edges, known = reference.edge_features(now, batch), 0
        if self.shape.monotone:
            of_accounts = columns(ALL_FEATURES.account_fraud)
            of_pair = columns(ALL_FEATURES.edge_fraud, ALL_FEATURES.edges)
            around = (a_hat @ raw)[:, of_accounts] / np.maximum(a_hat @ raw[:, :1], 1e-30)
            account = np.hstack([raw[:, of_accounts], around])
            fraud = np.hstack([account[ends[0]], account[ends[1]], edges[:, of_pair]])
            raw[:, of_accounts], edges[:, of_pair] = 0, 0
        x = (raw - self.p["account_scaling.mean"]) * self.p["account_scaling.scale"] * raw[:, :1]
        x[:, 0] = raw[:, 0]
        x = x[:, [ACCOUNT_FEATURES.index(name) for name in self.shape.inputs]]

        self.history.append(relu(a_hat @ x @ self.evolve("first", x[touched])))
        temporal = self.convolve() if self.shape.tcn else self.history[-1]
        z = relu(a_hat @ temporal @ self.evolve("second", temporal[touched]))
        if self.shape.linear_head:
            return (
                np.hstack([z[ends[0]], z[ends[1]]]) @ self.p["head.weight"][0] + self.p["head.bias"]
            )
        damped = [each / np.sqrt((each**2).mean(1, keepdims=True) + 1) for each in (z, temporal)]
        account = np.hstack([*damped, x])
        edge = (edges - self.p["edge_scaling.mean"]) * self.p["edge_scaling.scale"]
        joined = np.hstack([account[ends[0]], account[ends[1]], edge])
        hidden = relu(joined @ self.p["head.first.weight"].T + self.p["head.first.bias"])
        if self.shape.monotone:
            gates = hidden @ self.p["known_fraud.gate.weight"].T + self.p["known_fraud.gate.bias"]
            known = (np.logaddexp(0, gates) * np.hstack([fraud, np.tanh(4 * fraud)])).sum(1)
        return hidden @ self.p["head.second.weight"][0] + self.p["head.second.bias"] + known

    def evolve(self, layer, inputs):
        if not (len(inputs) and self.shape.gru):
            return self.weights[layer]
        attention = np.exp(inputs @ self.p[f"{layer}.attention.weight"].T)
        summary = (attention / attention.sum(0)).T @ inputs
        anchor = self.p[f"{layer}.initial"].T * self.shape.anchored
        columns = []
        for state, heard in zip((self.weights[layer] - anchor).T, summary, strict=True):
            gru = {
                name: self.p[f"{layer}.gru.{name}"]
                for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
            }
            outer = np.split(gru["weight_ih"] @ heard + gru["bias_ih"], 3)
            inner = np.split(gru["weight_hh"] @ state + gru["bias_hh"], 3)
            reset, keep = sigmoid(outer[0] + inner[0]), sigmoid(outer[1] + inner[1])
            columns.append(keep * state + (1 - keep) * np.tanh(outer[2] + reset * inner[2]))
        self.weights[layer] = np.array(columns).T + anchor
        return self.weights[layer]

    def convolve(self):
        zeros = np.zeros_like(self.history[-1])
        steps = ([zeros] * 10 + self.history)[-10:]
        for level, dilation in enumerate([1, 2, 4, 2]):
            past, present = self.p["tcn.kernels"][level].transpose(1, 2, 0)
            bias = self.p["tcn.biases"][level]
            steps = [
                now + relu(before @ past + now @ present + bias)
                for before, now in zip([zeros] * dilation + steps, steps, strict=False)
            ]
        return steps[-1]


def check(days, architecture, device):
    model, reference = shaken(architecture).to(device), Reference(days)
    dense, gru_state = DenseDynGCN(model), model.start()
    last = min(days) - 1
    for snapshot in snapshots((window_of(*each) for each in days.items()), device, MEMORY):
        for now in range(last + 1, (last := snapshot.index) + 1):
            expected = dense.step(reference, now, snapshot.batch)
        with torch.no_grad():
            logits, gru_state = model(ReceptiveField.of(snapshot), gru_state)
        np.testing.assert_allclose(logits.cpu(), expected, atol=1e-4)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(streams.filter(lambda days: any(days.values())), st.sampled_from(ARCHITECTURES))
def test_incremental_scores_equal_a_dense_recomputation(device, days, architecture):
    check(days, architecture, device)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_so_they_do_in_chunks_and_over_every_kind_of_gap(monkeypatch, device, architecture):
    monkeypatch.setitem(network._CHUNK_NODES, device.type, 5)
    gaps, sizes = [1] * 12 + [4, 10, 1, 25, 1], [14, 3, 0, 9] * 5
    check(random_days(0, gaps, sizes, accounts=25), architecture, device)
