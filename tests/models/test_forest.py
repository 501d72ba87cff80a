"""The forest against LightGBM, which grew it."""

import re

import lightgbm
import numpy as np
import pytest
import torch

from eddywatch.models import boosting
from eddywatch.models.boosting import Trees
from eddywatch.models.labelled_rows import LabelledRows


def rows_of(seed, *, missing):
    """Column 0 tells most, 1 tells by being missing, 2 is whole numbers, and 3 is noise."""
    rows = np.random.default_rng(seed).normal(size=(3000, 4)).astype(np.float32)
    rows[:, 2] = rows[:, 2].round()
    rows[:, missing] = np.where(rows[:, missing] > 1, np.nan, rows[:, missing])
    return torch.from_numpy(rows)


@pytest.fixture(scope="module")
def trees():
    rows = rows_of(0, missing=[1])
    labels = (2 * rows[:, 0] + rows[:, 1].isnan() + rows[:, 2] / 2 > 2).long()
    return Trees.fit(LabelledRows(rows, labels, torch.ones(len(rows))), 60, 0, feature_fraction=0.7)


def by_lightgbm(trees, rows, **what):
    return torch.from_numpy(lightgbm.Booster(model_str=trees.text).predict(rows.numpy(), **what))


@pytest.mark.parametrize("missing", [[], [1], [0, 1, 2, 3]])
def test_the_scores_are_lightgbms_even_where_no_value_was_missing_in_training(trees, missing):
    rows = rows_of(1, missing=missing)
    rows[:4] = torch.tensor([0, -0.0, torch.inf, -torch.inf])[:, None]
    assert torch.equal(trees(rows), by_lightgbm(trees, rows, raw_score=True).float())


def test_contributions_add_up_as_shapley_values_do_and_follow_them(trees):
    rows = rows_of(1, missing=[1])
    ours, shapley = trees.contributions(rows), by_lightgbm(trees, rows, pred_contrib=True)[:, :-1]
    torch.testing.assert_close(ours.sum(1), shapley.sum(1).float())
    assert np.corrcoef(ours.flatten(), shapley.flatten())[0, 1] > 0.95


def test_a_tree_without_a_split_gives_its_one_leaf():
    rows = torch.zeros(50, 4)
    trees = Trees.fit(LabelledRows(rows, torch.arange(50) // 40, torch.ones(50)), 3, 0)
    assert trees(rows).sigmoid().tolist() == pytest.approx([0.2] * 50)
    assert not trees.contributions(rows).any()


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("split_feature", "4", "a column that it does not have"),
        ("split_feature", "-1", "a column that it does not have"),
        ("split_feature", "65536", "a column that it does not have"),
        ("left_child", "0", "does not lead down"),
        ("right_child", "-999", "does not lead down"),
        ("decision_type", "1", "not on a number's size"),
        ("leaf_value", "nan", "not finite"),
    ],
)
def test_trees_that_cannot_be_walked_are_refused(trees, field, value, message):
    with pytest.raises(ValueError, match=message):
        Trees(re.sub(rf"\n{field}=\S+", f"\n{field}={value}", trees.text, count=1))


def test_no_rows_give_no_scores(trees):
    assert trees(torch.zeros(0, 4)).shape == (0,)


def test_rows_of_another_width_are_refused(trees):
    with pytest.raises(ValueError, match="expected 4 columns, got 3"):
        trees(torch.zeros(1, 3))


def test_trees_that_skip_most_of_the_plainly_clean_rows_still_give_true_odds(monkeypatch):
    monkeypatch.setattr(boosting, "_FEWEST_CLEAN", 1000)
    random = torch.Generator().manual_seed(0)
    rows = torch.randn(40_000, 2, generator=random)
    labels = (2 * rows[:, 0] - 7).sigmoid().bernoulli(generator=random).long()
    trees = Trees.fit(LabelledRows(rows, labels, torch.ones(len(rows))), 100, 0, feature_fraction=1)
    grown_on = sum(map(int, re.search("leaf_count=(.*)", trees.text)[1].split()))
    assert grown_on < len(rows) / 10
    assert float(trees(rows).sigmoid().sum()) == pytest.approx(int(labels.sum()), rel=0.1)
