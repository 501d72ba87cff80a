"""One training of one model on the Bitcoin ratings, and how well it then scores the test period."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from sklearn import metrics

from benchmarks import bitcoin_data
from eddywatch.models.dyngcn import Architecture, DynGCN, ReceptiveField
from eddywatch.models.dyngcn.batches import TrainingBatch
from eddywatch.models.dyngcn.optimiser import descend
from eddywatch.models.quality import best_threshold, quality
from eddywatch.models.seeding import seeded
from eddywatch.models.temporal import GCN, GCNGRU, ComparisonModel, EvolveGCN, Scene
from eddywatch.models.training.descent import Descent
from eddywatch.models.training.recipe import Recipe

PAPER_WIDTHS = {"otc": 110, "alpha": 90}
PAPER_PATIENCE = 40
"""In its paper's settings DynGCN can stay at chance for over thirty epochs before it learns."""


@dataclass(frozen=True)
class Contender:
    title: str
    """Contenders with one title share a row, which goes to the best on validation."""

    build: Callable[[Architecture], DynGCN | ComparisonModel]
    paper_settings: bool = True
    changes: dict[str, bool] = field(default_factory=dict)
    """To the architecture."""


CONTENDERS = {
    "gcn": Contender("GCN", GCN),
    "gcn-gru": Contender("GCN-GRU", GCNGRU),
    **{
        f"evolvegcn-{variant.lower()}-{way}": Contender(
            f"EvolveGCN-{variant}", partial(EvolveGCN, variant=variant, carried=way == "carried")
        )
        for variant in "HO"
        for way in ("carried", "restarted")
    },
    "dyngcn-paper": Contender("DynGCN, paper's settings", DynGCN),
    "dyngcn": Contender("DynGCN, product's settings", DynGCN, paper_settings=False),
    "dyngcn-no-tcn": Contender(
        "… without its TCN", DynGCN, paper_settings=False, changes={"tcn": False}
    ),
    "dyngcn-no-gru": Contender(
        "… without its GRU", DynGCN, paper_settings=False, changes={"gru": False}
    ),
}
USUAL = [name for name in CONTENDERS if not name.endswith("-carried")]
"""Restarted, both EvolveGCNs validate better on each data set under each protocol."""


@dataclass(frozen=True)
class Run:
    data: str
    protocol: str
    model: str
    seed: int
    most_epochs: int | None = None

    def settings(self) -> tuple[Architecture, Descent]:
        contender = CONTENDERS[self.model]
        architecture, descent = Architecture(monotone=True), Descent()
        if contender.paper_settings:
            architecture = Architecture.paper(PAPER_WIDTHS[self.data])
            descent = replace(Descent.paper(), patience=PAPER_PATIENCE)
        architecture = replace(architecture, **contender.changes)
        return architecture, replace(descent, epochs=self.most_epochs or descent.epochs)

    @property
    def key(self) -> str:
        """Names the settings too, so that a result under other settings never stands for it."""
        return repr((self.data, self.protocol, self.model, self.seed, *self.settings()))


def perform(run: Run, folder: Path, device: str) -> dict:
    """Every model goes through the product's own training loop, which never sees a test window."""
    torch.set_num_threads(1)
    architecture, descent = run.settings()
    with seeded(run.seed):
        network = CONTENDERS[run.model].build(architecture)
    splits, batches = _batches(folder, run.data, device)
    batches = batches[ReceptiveField if isinstance(network, DynGCN) else Scene]
    trained, seen = np.searchsorted([each.index for each in batches], splits[run.protocol])

    began, epochs = time.process_time(), []
    network.to(device).fit_scaling([each.field for each in batches[:trained]])
    with seeded(run.seed):
        network = descend(
            network, [batches[:trained]], batches[trained:seen], descent, partial(_noted, epochs)
        )
    scored = list(_scored(network, batches))
    validation, test = (np.hstack(part) for part in (scored[trained:seen], scored[seen:]))
    return {
        **asdict(run),
        "validation_ap": metrics.average_precision_score(*validation),
        **quality(*test, threshold=best_threshold(*validation)),
        "ratings": test.shape[1],
        "negatives": int(test[0].sum()),
        "epochs": len(epochs),
        "cpu_s": round(time.process_time() - began, 1),
        "device": device,
        "key": run.key,
    }


@cache
def _batches(folder: Path, name: str, device: str) -> tuple[dict, dict[type, list[TrainingBatch]]]:
    """The splits, and every window unsampled, in the form that each kind of model reads."""
    ratings = bitcoin_data.load(folder, name)
    recipe = Recipe(bitcoin_data.WINDOW_US, 0, ("dyngcn",), device=torch.device(device))
    batches = {ReceptiveField: [], Scene: []}
    for snapshot in recipe.snapshots(ratings.windows, labelled=True):
        labels = torch.tensor(snapshot.transactions["label"], device=device).float()
        for form, in_form in batches.items():
            in_form.append(
                TrainingBatch(snapshot.index, form.of(snapshot), labels, torch.ones_like(labels))
            )
    return ratings.splits, batches


def _noted(begun: list[int], epochs: range) -> Iterator[int]:
    for epoch in epochs:
        begun.append(epoch)
        yield epoch


def _scored(network: DynGCN, batches: list[TrainingBatch]) -> Iterator[np.ndarray]:
    """Each window's labels and scores [2, ratings], from one pass through the whole stream."""
    state = network.start()
    for batch in batches:
        logits, state = network(batch.field, state)
        yield torch.stack([batch.labels, logits]).numpy(force=True)
