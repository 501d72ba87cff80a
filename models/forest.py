"""Scoring with boosted trees, and telling which columns gave a score."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.stream.compiled import compiled, inlined
from eddywatch.stream.store.records import Record, Records

_NODE = np.dtype(
    [
        ("threshold", "f8"),
        ("mean", "f8"),  # of the leaves under it, over the rows that it was grown on
        ("column", "u4"),
        ("children", "u4", 3),  # for a value up to the threshold, one above it, and NaN
        ("is_leaf", "?"),
    ],
    align=True,
)
_DEFAULT_LEFT, _HAS_SEEN_NAN = 2, 8  # bits of LightGBM's `decision_type`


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

    def __call__(self, rows: Tensor) -> Tensor:
        """Each row's log-odds."""
        return torch.from_numpy(_scores(self._nodes, self._roots, self._checked(rows))).to(rows)

    def contributions(self, rows: Tensor) -> Tensor:
        """[rows, columns]: what each column adds to the mean log-odds, by Saabas's method.

        Each split on a row's way to a leaf moves the expected score, and its column gets the
        difference.
        """
        found = _contributions(self._nodes, self._roots, self._checked(rows))
        return torch.from_numpy(found).to(rows)

    def _checked(self, rows: Tensor) -> NDArray[np.float32]:
        if rows.shape[1] != self._width:
            raise ValueError(f"rows: expected {self._width} columns, got {rows.shape[1]}")
        return np.ascontiguousarray(rows.cpu().numpy(), np.float32)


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
        nodes["children"] = root  # each walk takes at least one step
        return nodes
    sides = np.stack([numbers("left_child"), numbers("right_child")])
    left, right = np.where(sides < 0, splits + ~sides, sides)
    threshold, kind = numbers("threshold", float), numbers("decision_type")
    if (kind & ~(_DEFAULT_LEFT | _HAS_SEEN_NAN)).any():
        raise ValueError("a tree has a split that is not on a number's size")
    if not all(((np.arange(splits) < side) & (side < len(nodes))).all() for side in (left, right)):
        raise ValueError("a tree has a branch that does not lead down it")
    nan_is_left = np.where(kind & _HAS_SEEN_NAN, kind & _DEFAULT_LEFT, threshold >= 0)  # or as 0
    nodes["column"][:splits], nodes["threshold"][:splits] = numbers("split_feature"), threshold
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


@compiled
def _scores(
    nodes: Records, roots: NDArray[np.uint32], rows: NDArray[np.float32]
) -> NDArray[np.float64]:
    """A row goes down all the trees a level at a time. No step then waits for the one before, and
    there is no branch to mispredict."""
    scores, reached = np.zeros(len(rows)), np.empty_like(roots)
    walking = np.empty(len(roots), np.uint32)
    for row in range(len(rows)):
        values, count = rows[row], len(roots)
        for tree in range(count):
            reached[tree], walking[tree] = roots[tree], tree
        while count:
            before, count = count, 0
            for place in range(before):
                tree = walking[count] = walking[place]
                reached[tree] = _child(nodes[reached[tree]], values)
                count += not nodes[reached[tree]].is_leaf
        for at in reached:
            scores[row] += nodes[at].mean
    return scores


@compiled
def _contributions(
    nodes: Records, roots: NDArray[np.uint32], rows: NDArray[np.float32]
) -> NDArray[np.float64]:
    parts = np.zeros(rows.shape)
    for row in range(len(rows)):
        for at in roots:
            while not nodes[at].is_leaf:
                split, at = nodes[at], _child(nodes[at], rows[row])
                parts[row, split.column] += nodes[at].mean - split.mean
    return parts


@inlined
def _child(node: Record, values: NDArray[np.float32]) -> int:
    value = values[node.column]
    return node.children[np.uint8((value > node.threshold) + 2 * np.isnan(value))]
