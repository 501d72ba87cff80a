"""The supervised detectors on the Sichuan telecom graph, split at random 20/20/60 for each seed."""

from functools import partial

import torch
from sklearn.metrics import recall_score, roc_auc_score
from torch import Tensor
from torch_geometric.data import Data

from benchmarks.static_data import sichuan
from benchmarks.tables import header, parser, row, spread
from eddywatch.models.static import CSGNN, FdGars

MODELS = {
    "CS-GNN": CSGNN,
    "CS-GNN without sampling": partial(CSGNN, sampling=False),
    "CS-GNN without costs": partial(CSGNN, cost_sensitive=False),
    "FdGars": FdGars,
}


def split(data: Data, seed: int) -> Data:
    """What a model may see: the test labels are gone."""
    fifth = torch.randperm(len(data.y), generator=torch.Generator().manual_seed(seed)) % 5
    y = data.y.where(fifth < 2, -1)
    return Data(data.x, data.edge_index, y=y, train_mask=fifth == 0, val_mask=fifth == 1)


def quality(y: Tensor, log_odds: Tensor) -> tuple[float, float]:
    """ROC AUC, and the geometric mean of the two classes' recalls at even odds."""
    recalls = recall_score(y, log_odds > 0, average=None)
    return roc_auc_score(y, log_odds), recalls.prod() ** 0.5


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    args = options.parse_args()
    data = sichuan(args.data)
    header("", "ROC AUC", "G-mean")
    for name in args.models:
        runs = []
        for seed in range(args.seeds):
            seen = split(data, seed)
            test, seen = seen.y < 0, seen.to(args.device)
            scores = MODELS[name](seed=seed).fit(seen).score(seen).cpu()
            runs.append(quality(data.y[test], scores[test]))
        row(name, *map(spread, zip(*runs, strict=True)))


if __name__ == "__main__":
    main()
