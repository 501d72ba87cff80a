"""Time and peak memory of each static detector, at its defaults, on one large planted graph."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from sklearn.metrics import roc_auc_score

from benchmarks.static_data import STATIC_DETECTORS, planted
from benchmarks.tables import header, parser, row, spread

FEATURES = 32


def measure(name: str, nodes: int, device: str, seed: int) -> tuple[float, ...]:
    """Seconds to fit and to score, GB on the host and the GPU, and AUC where no label was shown."""
    data = planted(nodes, 5 * nodes, FEATURES, seed).to(device)
    data.train_mask = torch.arange(nodes, device=device) % 5 == 0
    started = time.perf_counter()
    detector = STATIC_DETECTORS[name](seed=seed).fit(data)
    fitted = time.perf_counter()
    scores = detector.score(data)[~data.train_mask].cpu()
    scored = time.perf_counter()
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts KiB
    gpu_bytes = torch.cuda.max_memory_allocated() if data.x.is_cuda else 0
    auc = roc_auc_score(data.y[~data.train_mask].cpu(), scores)
    return fitted - started, scored - fitted, host_bytes / 1e9, gpu_bytes / 1e9, auc


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--nodes", type=int, default=1_000_000, help="with five edges each")
    options.add_argument(
        "--detectors", nargs="+", choices=STATIC_DETECTORS, default=STATIC_DETECTORS
    )
    args = options.parse_args()
    header("", "Fit, s", "Score, s", "Peak memory, GB", "Peak GPU memory, GB", "ROC AUC")
    # A process for each run, so that each peak is its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in args.detectors:
            runs = [
                pool.submit(measure, name, args.nodes, args.device, seed).result()
                for seed in range(args.seeds)
            ]
            row(name, *(spread(column, digits=2) for column in zip(*runs, strict=True)))


if __name__ == "__main__":
    main()
