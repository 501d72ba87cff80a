"""Boosted trees in two stages, of which most transactions need only the first."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from eddywatch.models.boosting import Trees
from eddywatch.models.labelled_rows import LabelledRows
from eddywatch.stream.state import State

# These were chosen on simulated towns, and on Sarafu's honest transfers with schemes of our own.
_FRAUD_SHARE = 0.25
_PASSED_SHARE = 0.15  # of the clean rows
_BOTH = {"max_bin": 63, "feature_fraction": 0.4, "num_leaves": 40, "min_data_in_leaf": 40}
_FIRST = _BOTH | {"num_iterations": 20, "learning_rate": 0.3, "lambda_l2": 3}
_SECOND = _BOTH | {"num_iterations": 150, "learning_rate": 0.08, "lambda_l2": 3}


@dataclass(frozen=True)
class Cascade:
    """A few trees that score every row, and many that correct them where they reach `cutoff`."""

    first: Trees
    cutoff: float
    second: Trees

    @classmethod
    def fit(cls, examples: LabelledRows, seed: int) -> Self:
        examples = examples.with_fraud_share(_FRAUD_SHARE)
        prior = torch.full_like(examples.weights, _FRAUD_SHARE).logit()
        first = Trees.boosted(examples, prior, seed, **_FIRST)
        odds = first(examples.rows)
        clean = odds[examples.labels == 0].sort().values
        cutoff = float(clean[int((1 - _PASSED_SHARE) * len(clean))] if len(clean) else odds.min())
        passed = odds >= cutoff
        second = Trees.boosted(examples[passed], (prior + odds)[passed], seed, **_SECOND)
        return cls(first, cutoff, second)

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(Trees(state["first"]), state["cutoff"], Trees(state["second"]))

    def state(self) -> State:
        return {"first": self.first.text, "cutoff": self.cutoff, "second": self.second.text}

    def __call__(self, rows: Tensor) -> Tensor:
        """Each row's log-likelihood ratio."""
        odds = self.first(rows)
        passed = odds >= self.cutoff
        odds[passed] += self.second(rows[passed])
        return odds

    def contributions(self, rows: Tensor) -> Tensor:
        """As in `Trees`."""
        passed = self.first(rows) >= self.cutoff
        return self.first.contributions(rows) + self.second.contributions(rows) * passed[:, None]
