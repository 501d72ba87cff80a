"""Detection without labels: a cold start with default settings and a budget of 0.5%.

Average precision is over the last 60% of the transactions, and alerts are counted over all.

python -m benchmarks.unlabelled DATA_FOLDER [--sets sarafu tide] [--windows 1d 1h] [--no-refits]
    [--detectors arrival,patterns]
"""

import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.csv
import torch
from sklearn.metrics import average_precision_score

from benchmarks import amlsim_data
from benchmarks.tables import header, parser, row, spread
from benchmarks.towns import town
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.evaluation.baselines import degree_of
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.times import DAY_US, parse_duration
from eddywatch.stream.transactions import Transactions, Window

SETS = ["sarafu", "tide", *amlsim_data.SETS, "simulator", "simulator-clean"]
BUDGET, UNMEASURED_SHARE = 0.005, 0.4


def history(folder: Path, name: str, seed: int) -> tuple[Transactions, dict[str, str]]:
    """Its labelled transactions in time order, and each one's scheme by its id, if it has names."""
    schemes = {}
    if name.startswith("simulator"):
        days, schemes = town(seed, scheme_rate=0) if name.endswith("clean") else town(seed)
    elif name in amlsim_data.SETS:
        days = amlsim_data.load_set(folder, name)
    else:
        path = folder / name / ("transactions.parquet" if name == "tide" else "with_schemes.csv.gz")
        with History(path, Fields(currency="none")) as file:  # Tide's amounts are on one scale
            days = list(file.windows(DAY_US))
    if name == "sarafu":
        as_text = pyarrow.csv.ConvertOptions(column_types={"id": "string", "scheme": "string"})
        table = pyarrow.csv.read_csv(path, convert_options=as_text)
        schemes = dict(zip(table["id"].to_pylist(), table["scheme"].to_pylist(), strict=True))
    transactions = Transactions.concat([each.transactions for each in days])
    return transactions.take(transactions["ts_us"].argsort(kind="stable")), schemes


def figures(
    transactions: Transactions, schemes: dict[str, str], window_us: int, settings: EngineSettings
) -> dict[str, float]:
    indexes, starts = np.unique(transactions["ts_us"] // window_us, return_index=True)
    rows, blind = np.split(np.arange(len(transactions)), starts[1:]), transactions.without_labels()
    windows = [*map(Window, indexes.tolist(), map(blind.take, rows))]
    started_s = time.process_time()
    results = [*Engine(settings, window_us, None).push_each(windows)]
    took_s = time.process_time() - started_s

    ids = np.concatenate([result.transactions["id"] for result in results])
    fraud = set(transactions["id"][transactions["label"] == 1])
    labels, start = np.array([id in fraud for id in ids]), int(UNMEASURED_SHARE * len(ids))
    columns = [
        {"at the window's close": each.score, "on arrival": each.arrival_score}
        | {f"of `{name}` alone": scores for name, scores in each.detectors.items()}
        for each in results
    ]
    scores = {name: np.concatenate([each[name] for each in columns]) for name in columns[0]}
    snapshots = recipe_of(settings, window_us).snapshots(windows, labelled=False)
    degree = np.concatenate([*map(degree_of, snapshots)])
    scores |= {"of the highest degree": degree, "of the lowest degree": -degree}
    alerted = [alert["transaction"]["id"] for result in results for alert in result.alerts]
    found = {"Budget used": len(alerted) / (BUDGET * len(ids))}
    if not fraud:
        return found
    found["Chance"] = labels[start:].mean()
    for name, each in scores.items():
        found[f"Average precision {name}"] = average_precision_score(labels[start:], each[start:])
    found["Alerts on fraud"] = np.mean([id in fraud for id in alerted]) if alerted else np.nan
    if schemes:
        top = ids[np.argsort(-scores["at the window's close"])[: len(alerted)]]
        named = {"Schemes": ids, "… with an alert": alerted, "… among as many top scores": top}
        found |= {name: len({*map(schemes.get, each)} - {""}) for name, each in named.items()}
    return found | {"Processor seconds": took_s}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    options.add_argument("--windows", nargs="+", default=["1d"])
    options.add_argument("--no-refits", action="store_true", help="keep the cold start's model")
    options.add_argument("--detectors", default="default")
    args = options.parse_args()
    torch.set_num_threads(1)
    chosen = {"alert_rate": BUDGET, "device": args.device, "detectors": args.detectors}
    chosen |= {"refit_every": "0s"} if args.no_refits else {}
    for name in args.sets:
        table = defaultdict(lambda: defaultdict(list))
        for seed in range(args.seeds):
            data, settings = history(args.data, name, seed), EngineSettings(**chosen, seed=seed)
            for window in args.windows:
                for figure, value in figures(*data, parse_duration(window), settings).items():
                    table[figure][window].append(value)
        print(f"\n{name}\n")
        header("", *args.windows)
        for figure, values in table.items():
            row(figure, *map(spread, values.values()))


if __name__ == "__main__":
    main()
