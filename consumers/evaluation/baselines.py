"""The baselines that the detectors must beat: degree alone, and LightGBM on the same features."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import itemgetter

from torch import Tensor

from eddywatch.models.boosting import Trees
from eddywatch.models.labelled_rows import ROWS_KEPT, LabelledRows
from eddywatch.models.quality import Column, average_precision, has_both_classes
from eddywatch.models.seeding import seeded
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.models.trees import tabulate
from eddywatch.stream.features import ON_ARRIVAL
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.transactions import Window


def train_lightgbm(
    windows: Iterable[Window], recipe: Recipe, plan: Plan
) -> Callable[[Snapshot], Tensor]:
    """Trains LightGBM as the ensemble's trees are trained, but without the patterns' evidence.

    It reads the snapshot's arrival features only if it validates better with them.
    """
    parts: dict[bool, list[LabelledRows]] = {False: [], True: []}
    limit = ROWS_KEPT // len(plan.studied)
    with seeded(recipe.seed):
        for snapshot in recipe.snapshots(windows, labelled=True, start=plan.studied[0]):
            examples = LabelledRows.drawn(tabulate(snapshot), plan.labels_of(snapshot), limit)
            parts[snapshot.index >= plan.validation_from].append(examples)
    both = LabelledRows.join(parts[False]), LabelledRows.join(parts[True])
    trials = []
    for columns in slice(None), slice(-len(ON_ARRIVAL)):
        teaching, validation = (replace(each, rows=each.rows[:, columns]) for each in both)
        trees = Trees.fit(teaching, validation, recipe.seed)
        quality = average_precision(validation.labels, trees(validation.rows), validation.weights)
        trials.append((quality, columns, trees.rounds, [teaching, validation]))
    _, columns, rounds, chosen = max(trials, key=itemgetter(0))
    trees = Trees.fit(LabelledRows.join(chosen), rounds, recipe.seed)
    return lambda snapshot: trees(tabulate(snapshot)[:, columns])


def degree_of(snapshot: Snapshot) -> Column:
    """For each new transaction, the larger degree of its two accounts."""
    return snapshot.graph.degrees()[snapshot.touched[snapshot.new_ends]].amax(0).cpu().numpy()


def degree_sign(labels: Column, degrees: Column) -> int:
    """-1 if these labels put fraud at the lower degrees, else 1."""
    from sklearn.metrics import roc_auc_score

    return -1 if has_both_classes(labels) and roc_auc_score(labels, degrees) < 0.5 else 1
