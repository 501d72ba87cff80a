"""Scoring with boosted trees, and telling which columns gave a score."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.stream.compiled import in_place, inlined
from eddywatch.stream.store.records import Records

_NODE = np.dtype(
    [
        ("mean", "f8"),  # of the leaves under it, over the rows that it was grown on
        ("threshold", "f4"),
        ("column", "u4"),
        ("children", "u4", 3),  # for a value up to the threshold, one above it, and NaN
        ("is_leaf", "?"),
    ],
    align=True,
)
_DEFAULT_LEFT, _HAS_SEEN_NAN = 2, 8  # bits of LightGBM's `decision_type`
_TILE = 256  # rows that go down the trees together. Their values stay in the cache.
_LANES = 64  # rows in one step of the widest vector loop
_PADDING = 16  # or the same row of every column would compete for one place there


class Forest:
    """Regression trees on numeric columns, read from LightGBM's text format.

    It gives the scores that LightGBM would. LightGBM itself takes 0.1 ms to begin each call, and
    2 ms to explain a row, which an arrival would have to wait for.

    Raises:
        ValueError: If the trees are of another kind, or could not be walked.
    """

    def __init__(self, text: str) -> None:
        header, *trees = map(_fields, text.partition("end of trees")[0].split("\nTree="))
        sizes = [2 * int(tree["num_leaves"]) - 1 for tree in trees]
        roots = [0, *accumulate(sizes[:-1])]
        self.text, self.rounds, self._width = text, len(trees), int(header["max_feature_idx"]) + 1
        self._nodes = np.concatenate([*map(_nodes, trees, roots)])
        self._roots = np.array(roots, np.uint32)
        if (self._nodes["column"] >= self._width).any():
            raise ValueError("a tree splits on a column that it does not have")
        if not np.isfinite(self._nodes["mean"]).all():
            raise ValueError("some of its weights are not finite")
        self._columns = np.unique(self._nodes["column"])

    def __call__(self, rows: Tensor) -> Tensor:
        """Each row's log-odds."""
        return torch.from_numpy(self.scores(rows.cpu().numpy(), np.arange(len(rows)))).to(rows)

    def scores(self, rows: NDArray[np.float32], chosen: NDArray[np.int64]) -> NDArray[np.float32]:
        """The same for the rows at these places."""
        scores = np.zeros(len(chosen))
        room = np.empty((self._width, _TILE + _PADDING), np.float32), np.empty(_TILE, np.uint32)
        _score(self._nodes, self._roots, self._columns, self._checked(rows), chosen, *room, scores)
        return scores.astype(np.float32)

    def contributions(self, rows: Tensor) -> Tensor:
        """[rows, columns]: what each column adds to the mean log-odds, by Saabas's method.

        Each split on a row's way to a leaf moves the expected score, and its column gets the
        difference.
        """
        found = np.zeros(rows.shape)
        _contribute(self._nodes, self._roots, self._checked(rows.cpu().numpy()), found)
        return torch.from_numpy(found).to(rows)

    def _checked(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        if rows.shape[1] != self._width:
            raise ValueError(f"rows: expected {self._width} columns, got {rows.shape[1]}")
        return np.ascontiguousarray(rows, np.float32)


def _fields(section: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in section.splitlines())


def _nodes(tree: dict[str, str], root: int) -> Records:
    """Its splits and then its leaves, numbered from `root`."""

    def numbers(name: str, kind: type = int) -> NDArray[Any]:
        return np.array(tree[name].split(), kind)

    splits = int(tree["num_leaves"]) - 1
    nodes = np.zeros(2 * splits + 1, _NODE)
    nodes["is_leaf"][splits:], nodes["mean"][splits:] = True, numbers("leaf_value", float)
    if not splits:
        return nodes
    sides = np.stack([numbers("left_child"), numbers("right_child")])
    left, right = np.where(sides < 0, splits + ~sides, sides)
    threshold, kind = numbers("threshold", float), numbers("decision_type")
    if (kind & ~(_DEFAULT_LEFT | _HAS_SEEN_NAN)).any():
        raise ValueError("a tree has a split that is not on a number's size")
    if not all(((np.arange(splits) < side) & (side < len(nodes))).all() for side in (left, right)):
        raise ValueError("a tree has a branch that does not lead down it")
    nan_is_left = np.where(kind & _HAS_SEEN_NAN, kind & _DEFAULT_LEFT, threshold >= 0)  # or as 0
    nodes["column"][:splits] = numbers("split_feature")
    nodes["threshold"][:splits] = _rounded_down(threshold)
    nodes["children"][:splits].T[:] = root + np.stack(
        [left, right, np.where(nan_is_left, left, right)]
    )

    counts = [0] * splits + numbers("leaf_count").tolist()
    totals = (nodes["mean"] * counts).tolist()
    for at, one, other in reversed(
        [*zip(range(splits), left.tolist(), right.tolist(), strict=True)]
    ):
        counts[at], totals[at] = counts[one] + counts[other], totals[one] + totals[other]
        nodes["mean"][at] = totals[at] / counts[at]
    return nodes


def _rounded_down(thresholds: NDArray[np.float64]) -> NDArray[np.float32]:
    """So that a value in single precision falls on the same side."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)


@in_place
def _score(
    nodes: Records,
    roots: NDArray[np.uint32],
    columns: NDArray[np.uint32],
    rows: NDArray[np.float32],
    chosen: NDArray[np.int64],
    tile: NDArray[np.float32],
    reached: NDArray[np.uint32],
    scores: NDArray[np.float64],
) -> None:
    """Each split in turn moves on the rows that have reached it, and looks at all the others too.

    That is several times the steps of a walk, but a processor takes 8 or 16 rows in each.
    Spare lanes hold any value, and nothing reads where they end.
    """
    for start in range(0, len(chosen), _TILE):
        count, sums = min(len(chosen) - start, _TILE), scores[start:]
        for row in range(count):
            given = rows[chosen[start + row]]
            for column in columns:
                tile[column, row] = given[column]
        lanes = (count + _LANES - 1) // _LANES * _LANES
        for root in roots:
            for row in range(lanes):
                reached[row] = root
            at = root
            while not nodes[at].is_leaf:
                values, split = tile[nodes[at].column], _split(nodes, at)
                for row in range(lanes):
                    child = _child(split, values[row])
                    reached[row] = child if reached[row] == np.uint32(at) else reached[row]
                at += 1
            for row in range(count):
                sums[row] += nodes[reached[row]].mean


@in_place
def _contribute(
    nodes: Records, roots: NDArray[np.uint32], rows: NDArray[np.float32], parts: NDArray[np.float64]
) -> None:
    for row in range(len(rows)):
        for at in roots:
            while not nodes[at].is_leaf:
                node, at = nodes[at], _child(_split(nodes, at), rows[row, nodes[at].column])
                parts[row, node.column] += nodes[at].mean - node.mean


@inlined
def _split(nodes: Records, at: int) -> tuple[float, int, int, int]:
    """As plain numbers, which a loop need not read again at each step."""
    node = nodes[at]
    return node.threshold, node.children[0], node.children[1], node.children[2]


@inlined
def _child(split: tuple[float, int, int, int], value: float) -> int:
    threshold, low, high, unknown = split
    return high if value > threshold else low if value <= threshold else unknown
