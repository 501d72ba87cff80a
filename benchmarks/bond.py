"""ROC AUC of the unsupervised detectors on BOND's graphs, each at its default settings."""

from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch_geometric.data import Data

from benchmarks.static_data import BOND, STATIC_DETECTORS, bond
from benchmarks.tables import header, parser, row, spread
from eddywatch.models.static import SubgraphBatch

BASELINES = {
    "degree alone": lambda whole: whole.graph.degrees(),
    "length of x alone": lambda whole: whole.x.norm(dim=1),
}


def auc(data: Data, scores: Tensor) -> float:
    return roc_auc_score(data.y.cpu(), scores.cpu())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--graphs", nargs="+", choices=BOND, default=BOND)
    args = options.parse_args()
    graphs = [bond(args.data, name).to(args.device) for name in args.graphs]
    header("", *args.graphs)
    for name, baseline in BASELINES.items():
        row(name, *(spread([auc(data, baseline(SubgraphBatch.of(data)))]) for data in graphs))
    for name, kind in STATIC_DETECTORS.items():
        if not kind.supervised:
            runs = [
                [auc(data, kind(seed=seed).fit(data).score(data)) for seed in range(args.seeds)]
                for data in graphs
            ]
            row(name, *map(spread, runs))


if __name__ == "__main__":
    main()
