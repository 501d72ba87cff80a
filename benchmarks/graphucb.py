"""Anomalies found on inj_cora in 250 queries, with an analyst's verdicts and without them."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from benchmarks.static_data import STATIC_DETECTORS, bond
from benchmarks.tables import header, parser, row, spread
from eddywatch.models.graphucb import GraphUCB, contexts, normal_scores

QUERIES = 250


def detector_scores(data: Data, seed: int) -> Tensor:
    kinds = [kind for kind in STATIC_DETECTORS.values() if not kind.supervised]
    return torch.stack([kind(seed=seed).fit(data).score(data) for kind in kinds], dim=1)


def found(data: Data, scores: Tensor, seed: int) -> dict[str, int]:
    x, y = contexts(data, scores)
    blind = GraphUCB(seed=seed).fit(x, scores.shape[1]).score(x, y)
    choices = {
        "GraphUCB": GraphUCB(seed=seed).explore(data, data.y.__getitem__, QUERIES, scores),
        "the same, with no verdicts": blind.topk(QUERIES).indices,
        "the detectors' mean normal score": normal_scores(scores).mean(1).topk(QUERIES).indices,
    }
    return {name: int(data.y[nodes].sum()) for name, nodes in choices.items()}


def main() -> None:
    args = parser(__doc__).parse_args()
    data = bond(args.data, "inj_cora").to(args.device)
    runs = [found(data, detector_scores(data, seed), seed) for seed in range(args.seeds)]
    header("Order", f"Anomalies found, of {int(data.y.sum())}")
    for name in runs[0]:
        row(name, spread([run[name] for run in runs], digits=1))


if __name__ == "__main__":
    main()
