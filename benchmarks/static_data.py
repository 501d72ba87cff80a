"""The static detectors, and the graphs that they are measured on."""

import io
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import scipy.sparse
import torch
from torch_geometric.data import Data
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage

from eddywatch.models import registry
from eddywatch.models.static import Detector

STATIC_DETECTORS: dict[str, type[Detector]] = {
    name: kind
    for name in registry.expand(registry.DETECTOR_NAMES)
    if issubclass(kind := registry.load(name), Detector)
}
BOND = ("inj_cora", "reddit", "books", "disney", "enron")
CLIQUE = 10
CANDIDATES = 10


def bond(folder: Path, name: str) -> Data:
    """One of BOND's graphs, with y = 1 for an anomaly of any kind."""
    saved = ZipFile(folder / "bond" / f"{name}.pt.zip").read(f"{name}.pt")
    with torch.serialization.safe_globals([Data, DataEdgeAttr, DataTensorAttr, GlobalStorage]):
        data = torch.load(io.BytesIO(saved), weights_only=True)
    return Data(x=data.x, edge_index=data.edge_index, y=(data.y > 0).long())


def sichuan(folder: Path) -> Data:
    """The Sichuan subscribers. Empty cells are 0, and features go on a signed log scale."""
    archive = ZipFile(folder / "sichuan" / "Sichuan.zip")
    table = np.genfromtxt(archive.open("all_feat_with_label.csv"), delimiter=",", skip_header=1)
    calls = scipy.sparse.load_npz(io.BytesIO(archive.read("node_adj_sparse.npz")))
    x, y = torch.from_numpy(table[:, 1:-1]).nan_to_num(), torch.from_numpy(table[:, -1]).long()
    edge_index = torch.from_numpy(np.stack(calls.nonzero())).long()
    return Data(x=(x.sign() * x.abs().log1p()).float(), edge_index=edge_index, y=y)


def planted(nodes: int, edges: int, features: int, seed: int = 0, words: bool = False) -> Data:
    """Eight communities, with 5% of the nodes made anomalous in the two ways that BOND does it.

    Half join cliques (`kind` 1), and half take the farthest of a few other nodes' features
    (`kind` 2). Features are Gaussian around the community's own, or else word frequencies.
    """
    random = np.random.default_rng(seed)
    ends = (nodes * random.random((2, edges)) ** 1.5).astype(np.int64)
    at_home = random.random(edges) < 0.85
    ends[1, at_home] = (ends[1] - ends[1] % 8 + ends[0] % 8)[at_home].clip(max=nodes - 1)
    tastes = random.standard_normal((8, features), np.float32)[np.arange(nodes) % 8]
    x = _words(tastes, random) if words else tastes + random.standard_normal(tastes.shape, "f")

    odd = random.permutation(nodes)[: nodes // (40 * CLIQUE) * 2 * CLIQUE]
    cliques, impostors = odd.reshape(2, -1)
    links = cliques.reshape(-1, CLIQUE)[:, np.triu_indices(CLIQUE, 1)].swapaxes(0, 1)
    others = x[random.integers(nodes, size=(len(impostors), CANDIDATES))]
    farthest = np.linalg.norm(others - x[impostors, None], axis=2).argmax(1)
    x[impostors] = others[np.arange(len(impostors)), farthest]

    kind = torch.zeros(nodes, dtype=torch.int64)
    kind[cliques], kind[impostors] = 1, 2
    edge_index = torch.from_numpy(np.hstack([ends, links.reshape(2, -1)]))
    return Data(x=torch.from_numpy(x), edge_index=edge_index, y=(kind > 0).long(), kind=kind)


def _words(tastes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """About 18 words a node, by Zipf's law and its community's taste. Each row sums to 1."""
    odds = np.exp(tastes) / np.arange(10, 10 + tastes.shape[1])
    lengths = random.normal(18, 6, (len(tastes), 1)).clip(min=2)
    used = random.random(tastes.shape) < lengths * odds / odds.sum(1, keepdims=True)
    return (used / used.sum(1, keepdims=True).clip(min=1)).astype(np.float32)
