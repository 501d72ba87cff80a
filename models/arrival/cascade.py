"""Boosted trees in two stages, of which most transactions need only the first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from eddywatch.models.boosting import Trees
from eddywatch.models.labelled_rows import LabelledRows
from eddywatch.stream.state import State

# These were chosen on simulated towns, and on Sarafu's honest transfers with schemes of our own.
_FRAUD_SHARE = 0.25
_PASSED_SHARE = 0.15  # of the clean rows
_SUSPECT_SHARE, _SUSPECT_WEIGHT = 0.025, 0.03
_BOTH = {"max_bin": 63, "feature_fraction": 0.4, "min_data_in_leaf": 40, "lambda_l2": 3}
_BOTH |= {"bin_construct_sample_cnt": 10_000}  # sorting every row for the bins took 30% of the time
_FIRST = _BOTH | {"num_iterations": 20, "num_leaves": 12, "learning_rate": 0.3}
_SECOND = _BOTH | {"num_iterations": 150, "num_leaves": 40, "learning_rate": 0.08}


@dataclass(frozen=True)
class Cascade:
    """A few trees that score every row, and many that correct them where they reach `cutoff`.

    It learns to tell planted rows from real ones, among which there is real fraud. The first trees
    are too coarse to learn that as clean. The second would, so the real rows that the first rank
    highest count for little.
    """

    first: Trees
    cutoff: float
    second: Trees

    @classmethod
    def fit(cls, examples: LabelledRows, seed: int, rising: Sequence[bool]) -> Self:
        """`rising` is as in `Trees.fit`."""
        examples = examples.with_fraud_share(_FRAUD_SHARE)
        prior = torch.full_like(examples.weights, _FRAUD_SHARE).logit()
        first = Trees.boosted(examples, prior, seed, rising, **_FIRST)
        odds = first(examples.rows)
        is_real = examples.labels == 0
        cutoff, suspect_from = (
            float((odds[is_real] if is_real.any() else odds).quantile(1 - share))
            for share in (_PASSED_SHARE, _SUSPECT_SHARE)
        )
        passed, is_suspect = odds >= cutoff, is_real & (odds > suspect_from)
        examples = replace(examples, weights=examples.weights * _SUSPECT_WEIGHT**is_suspect)
        second = Trees.boosted(examples[passed], (prior + odds)[passed], seed, rising, **_SECOND)
        return cls(first, cutoff, second)

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(Trees(state["first"]), state["cutoff"], Trees(state["second"]))

    def state(self) -> State:
        return {"first": self.first.text, "cutoff": self.cutoff, "second": self.second.text}

    def __call__(self, rows: Tensor) -> Tensor:
        """Each row's log-likelihood ratio."""
        odds = self.first.scores(values := rows.numpy(), np.arange(len(rows)))
        if len(passed := (odds >= self.cutoff).nonzero()[0]):
            odds[passed] += self.second.scores(values, passed)
        return torch.from_numpy(odds)

    def contributions(self, rows: Tensor) -> Tensor:
        """As in `Trees`."""
        passed = self.first(rows) >= self.cutoff
        return self.first.contributions(rows) + self.second.contributions(rows) * passed[:, None]
