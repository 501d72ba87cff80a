"""Gradient-boosted trees, from LightGBM."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from eddywatch.models.forest import Forest
from eddywatch.models.labelled_rows import LabelledRows
from eddywatch.models.threads import openmp_threads

if TYPE_CHECKING:
    from lightgbm import Dataset

_PARAMETERS: dict[str, Any] = {
    "objective": "binary",
    "learning_rate": 0.04,
    "num_leaves": 15,
    "feature_fraction": 0.3,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 10.0,
    "max_delta_step": 2.0,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_MOST_ROUNDS, _PATIENCE = 600, 60

# On a simulated town, so many well-chosen clean rows taught as much as 4 to 7 times as many.
_FEWEST_CLEAN, _CLEAN_FOR_EACH_FRAUD = 10_000, 10


class Trees(Forest):
    """A forest that LightGBM grows."""

    @classmethod
    def fit(
        cls,
        examples: LabelledRows,
        until: LabelledRows | int,
        seed: int,
        rising: Sequence[bool] = (),
        **settings: Any,
    ) -> Self:
        """For so many rounds, or for as long as they rank these other examples better.

        `rising` says of each column whether a higher value must never lower the score. `settings`
        are LightGBM's.
        """
        import lightgbm

        examples = _informative(examples, seed)
        with openmp_threads() as threads:
            parameters = _parameters(seed, threads, rising) | settings
            if isinstance(until, int):
                return cls(lightgbm.train(parameters, _dataset(examples), until).model_to_string())
            booster = lightgbm.train(
                parameters | {"metric": "binary_logloss"},
                _dataset(examples),
                _MOST_ROUNDS,
                valid_sets=[_dataset(until)],
                callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
            )
            return cls(booster.model_to_string())

    @classmethod
    def boosted(
        cls,
        examples: LabelledRows,
        start: Tensor,
        seed: int,
        rising: Sequence[bool],
        **settings: Any,
    ) -> Self:
        """To correct these log-odds. The rest is as in `fit`."""
        import lightgbm

        with openmp_threads() as threads:
            parameters = _parameters(seed, threads, rising) | settings
            dataset = _dataset(examples).set_init_score(start.numpy())
            return cls(lightgbm.train(parameters, dataset).model_to_string())


def _informative(examples: LabelledRows, seed: int) -> LabelledRows:
    """Without most of the plainly clean rows, if there are many. They take time and teach little.

    A few pilot trees give each row a probability of fraud p. It stays with a chance in proportion
    to √p, and its weight makes up for that, so the log-odds that are learned stay true.
    """
    fraud = int(examples.labels.sum())
    clean = max(_FEWEST_CLEAN, _CLEAN_FOR_EACH_FRAUD * fraud)
    if not fraud or len(examples.labels) - fraud < 2 * clean:
        return examples
    random = torch.Generator().manual_seed(seed)
    few = examples.thinned(torch.ones(()), _FEWEST_CLEAN, random)
    pilot = Trees.fit(few, 30, seed, learning_rate=0.25, max_bin=63)
    return examples.thinned(pilot(examples.rows).sigmoid().sqrt(), clean, random)


def _parameters(seed: int, threads: int, rising: Sequence[bool]) -> dict[str, Any]:
    constraints = {"monotone_constraints": [*map(int, rising)]} if any(rising) else {}
    return _PARAMETERS | constraints | {"seed": seed, "num_threads": threads}


def _dataset(examples: LabelledRows) -> "Dataset":
    from lightgbm import Dataset

    return Dataset(examples.rows.numpy(), examples.labels.numpy(), weight=examples.weights.numpy())
