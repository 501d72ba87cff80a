"""Validates the tensors of a PyG graph. Each error names what is wrong."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from eddywatch.stream.errors import EddywatchError

if TYPE_CHECKING:
    from torch_geometric.data import Data

UNKNOWN = -1
"""The label of a node that has none."""

LARGEST = 1e150
"""The largest feature that is accepted, so that sums of squares stay finite in float64."""


def features(data: "Data") -> Tensor:
    """`x`: finite, [nodes, features]."""
    x = getattr(data, "x", None)
    if not isinstance(x, Tensor) or x.dim() != 2 or not x.numel():
        raise _unexpected("x", "a tensor [nodes, features] with at least one of each", x)
    if x.is_complex():
        raise _unexpected("x", "real features", x)
    x = x.detach().to_dense()
    usable = x.abs() <= LARGEST if x.dtype == torch.float64 else x.isfinite()
    if not usable.all():
        node, column = usable.logical_not().nonzero()[0].tolist()
        raise EddywatchError(
            f"x: expected finite features within ±{LARGEST:g}, got {x[node, column].item()} at "
            f"node {node}, column {column}. Fill in or drop such values."
        )
    return x.float() if x.dtype == torch.bool else x


def edges(data: "Data") -> Tensor:
    """`edge_index`: int64 [2, edges], between rows of `x`."""
    index, nodes = getattr(data, "edge_index", None), len(data.x)
    if isinstance(index, Tensor) and index.layout != torch.strided:
        raise EddywatchError(
            "edge_index: expected a dense tensor [2, edges], got a sparse one. "
            "torch_geometric.utils.to_edge_index converts an adjacency matrix."
        )
    if not _is_whole(index) or data.edge_index.dim() != 2 or len(data.edge_index) != 2:
        raise _unexpected("edge_index", "an integer tensor [2, edges]", index)
    ends = data.edge_index.to(data.x.device, torch.int64)
    if len(outside := ends[(ends < 0) | (ends >= nodes)]):
        raise EddywatchError(
            f"edge_index: node {int(outside[0])} is out of range. "
            f"x has {nodes} rows, so number the nodes from 0 to {nodes - 1}."
        )
    return ends


def keys(data: "Data") -> Tensor:
    """`n_id`, or else each node's number."""
    given = getattr(data, "n_id", None)
    if given is None:
        return torch.arange(len(data.x), device=data.x.device)
    if not _is_whole(given) or given.shape != (len(data.x),):
        raise _unexpected("n_id", f"an integer tensor [{len(data.x)}]", given)
    return given.to(data.x.device, torch.int64)


def labels(data: "Data") -> tuple[Tensor, Tensor]:
    """`y` where `train_mask` or `val_mask` shows it, and which of those are for validation."""
    y = getattr(data, "y", None)
    if not isinstance(y, Tensor) or y.shape != (len(data.x),):
        raise _unexpected("y", f"a tensor [{len(data.x)}] of labels to learn from", y)
    held_out = _mask(data, "val_mask", torch.zeros_like(y, dtype=torch.bool))
    training = _mask(data, "train_mask", ~held_out)
    if len(both := (training & held_out).nonzero()):
        raise EddywatchError(
            f"node {int(both[0])} is in both train_mask and val_mask. Take it out of one."
        )
    y = y.float().where(training | held_out, UNKNOWN)
    if len(odd := y[(y != 0) & (y != 1) & (y != UNKNOWN)]):
        raise EddywatchError(
            f"y: expected 0 (normal), 1 (anomalous) or -1 (unknown), got {odd[0].item():g}."
        )
    return y.to(data.x.device, torch.int64), held_out.to(data.x.device)


def _mask(data: "Data", name: str, default: Tensor) -> Tensor:
    mask = getattr(data, name, None)
    if mask is None:
        return default
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.shape != default.shape:
        raise _unexpected(name, f"a boolean tensor [{len(default)}]", mask)
    return mask.to(default.device)


def _is_whole(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.int32, torch.int64)


def _unexpected(name: str, expected: str, value: object) -> EddywatchError:
    came = (
        f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
    )
    return EddywatchError(f"{name}: expected {expected}, got {came}.")
