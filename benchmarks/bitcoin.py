"""DynGCN against its paper's comparison models, on Bitcoin OTC and Alpha, under both protocols.

python -m benchmarks.bitcoin DATA_FOLDER --jobs 16 --json results.jsonl
"""

import argparse
import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from statistics import mean

from benchmarks.bitcoin_data import NAMES, PROTOCOLS
from benchmarks.bitcoin_runs import CONTENDERS, USUAL, Run, perform
from benchmarks.tables import header, row, spread

TITLES = {"otc": "Bitcoin OTC", "alpha": "Bitcoin Alpha"}
COLUMNS = {
    "average_precision": "Average precision",
    "roc_auc": "ROC AUC",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "weighted_f1": "Weighted F1",
    "accuracy": "Accuracy",
}


def main(arguments: list[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    grid = product(range(options.seeds), options.sets, options.protocols, options.models)
    runs = [
        Run(data, protocol, model, seed, options.epochs) for seed, data, protocol, model in grid
    ]
    results = _saved(options.json)
    for result in _performed([run for run in runs if run.key not in results], options):
        results[result["key"]] = result
        if options.json:
            with options.json.open("a") as file:
                print(json.dumps(result), file=file)
    for protocol, data in product(options.protocols, options.sets):
        chosen = [results[run.key] for run in runs if (run.protocol, run.data) == (protocol, data)]
        _table(f"{TITLES[data]}, {protocol} protocol", chosen)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("data", type=Path, help="the folder that holds bitcoin/")
    option("--seeds", type=int, default=5, help="runs to average")
    option("--device", default="cpu", help="cpu or cuda")
    option("--jobs", type=int, default=1, help="processes, of one thread each")
    option("--json", type=Path, help="gains a line as each run ends; a rerun skips those runs")
    option("--sets", nargs="+", choices=NAMES, default=NAMES)
    option("--protocols", nargs="+", choices=PROTOCOLS, default=PROTOCOLS)
    option("--models", nargs="+", choices=CONTENDERS, default=USUAL)
    option("--epochs", type=int, help="the most epochs for any model, for a quick look")
    return parser


def _saved(path: Path | None) -> dict[str, dict]:
    lines = path.read_text().splitlines() if path and path.exists() else []
    return {result["key"]: result for result in map(json.loads, lines)}


def _performed(runs: list[Run], options: argparse.Namespace) -> Iterator[dict]:
    """The results, as they come."""
    os.environ["OMP_NUM_THREADS"] = "1"  # for the workers
    pool = ProcessPoolExecutor(options.jobs, get_context("spawn"))
    try:
        futures = [pool.submit(perform, run, options.data, options.device) for run in runs]
        for done, future in enumerate(as_completed(futures), 1):
            result = future.result()
            what = "{data} {protocol} {model}, seed {seed}: {epochs} epochs, {cpu_s} s"
            print(f"{done}/{len(runs)}", what.format_map(result), file=sys.stderr, flush=True)
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def _table(title: str, results: list[dict]) -> None:
    rows = defaultdict(lambda: defaultdict(list))
    for result in results:
        rows[CONTENDERS[result["model"]].title][result["model"]].append(result)
    ratings, negatives = results[0]["ratings"], results[0]["negatives"]
    print(f"\n### {title}\n")
    print(f"{ratings:,} test ratings, {negatives} negative ({negatives / ratings:.3f}).\n")
    header("Model", *COLUMNS.values())
    for name, ways in rows.items():
        best = max(ways, key=lambda model: mean(each["validation_ap"] for each in ways[model]))
        way = f" ({best.rpartition('-')[2]})" if len(ways) > 1 else ""
        row(name + way, *(spread([each[column] for each in ways[best]]) for column in COLUMNS))


if __name__ == "__main__":
    main()
