"""The baselines that the detectors must beat: degree alone, and LightGBM on the same features."""

from collections.abc import Iterable

from eddywatch.models.boosting import Trees
from eddywatch.models.labelled_rows import ROWS_KEPT, LabelledRows
from eddywatch.models.quality import Column, has_both_classes
from eddywatch.models.seeding import seeded
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.models.trees import tabulate
from eddywatch.stream.graph.snapshot import Snapshot
from eddywatch.stream.transactions import Window


def train_lightgbm(windows: Iterable[Window], recipe: Recipe, plan: Plan) -> Trees:
    """Trains LightGBM as the ensemble's trees are trained, but without the patterns' evidence."""
    parts: dict[bool, list[LabelledRows]] = {False: [], True: []}
    limit = ROWS_KEPT // len(plan.studied)
    with seeded(recipe.seed):
        for snapshot in recipe.snapshots(windows, labelled=True, start=plan.studied[0]):
            examples = LabelledRows.drawn(tabulate(snapshot), plan.labels_of(snapshot), limit)
            parts[snapshot.index >= plan.validation_from].append(examples)
    teaching, validation = LabelledRows.join(parts[False]), LabelledRows.join(parts[True])
    rounds = Trees.fit(teaching, validation, recipe.seed).rounds
    return Trees.fit(LabelledRows.join([teaching, validation]), rounds, recipe.seed)


def degree_of(snapshot: Snapshot) -> Column:
    """For each new transaction, the larger degree of its two accounts."""
    return snapshot.graph.degrees()[snapshot.touched[snapshot.new_ends]].amax(0).cpu().numpy()


def degree_sign(labels: Column, degrees: Column) -> int:
    """-1 if these labels put fraud at the lower degrees, else 1."""
    from sklearn.metrics import roc_auc_score

    return -1 if has_both_classes(labels) and roc_auc_score(labels, degrees) < 0.5 else 1
