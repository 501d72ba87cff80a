"""Whether the window's length matters: one history without labels, under several windows.

Each run starts cold, with a budget of 0.5%. The towns are those of `laundering`.

python -m benchmarks.windows [DATA_FOLDER] [--sets simulator sarafu] [--windows 1d 1h]
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.csv
import torch
from sklearn.metrics import average_precision_score

from benchmarks.laundering import BUDGET, town
from benchmarks.tables import header, parser, row, spread
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.times import DAY_US, parse_duration
from eddywatch.stream.transactions import Transactions, Window

SETS = ["simulator", "sarafu"]


def history(folder: Path, name: str, seed: int) -> tuple[Transactions, dict[str, str]]:
    """Its transactions in time order, and each one's scheme by its id."""
    if name == "simulator":
        days, schemes = town(seed)
    else:
        path = folder / "sarafu" / "with_schemes.csv.gz"
        with History(path, Fields()) as file:
            days = list(file.windows(DAY_US))
        as_text = pyarrow.csv.ConvertOptions(column_types={"id": "string", "scheme": "string"})
        table = pyarrow.csv.read_csv(path, convert_options=as_text)
        schemes = dict(zip(table["id"].to_pylist(), table["scheme"].to_pylist(), strict=True))
    transactions = Transactions.concat([each.transactions for each in days]).without_labels()
    return transactions.take(transactions["ts_us"].argsort(kind="stable")), schemes


def figures(
    transactions: Transactions, schemes: dict[str, str], window_us: int, settings: EngineSettings
) -> dict[str, float]:
    engine, results = Engine(settings, window_us, None), []
    indexes, starts = np.unique(transactions["ts_us"] // window_us, return_index=True)
    for index, rows in zip(
        indexes, np.split(np.arange(len(transactions)), starts[1:]), strict=True
    ):
        results += engine.push(Window(int(index), transactions.take(rows)))
    results += engine.finish()
    alerts = [alert for result in results for alert in result.alerts]
    hits = [(schemes[alert["transaction"]["id"]], alert["stage"]) for alert in alerts]
    planted = set(schemes.values()) - {""}
    labels = [bool(schemes[id]) for result in results for id in result.transactions["id"]]
    arrival, final = (
        np.concatenate([getattr(result, name) for result in results])
        for name in ("arrival_score", "score")
    )
    return {
        "Schemes with an alert": len(planted & {hit for hit, _ in hits}) / len(planted),
        "… on arrival": len(planted & {hit for hit, at in hits if at == "arrival"}) / len(planted),
        "Alerts on planted transactions": np.mean([bool(hit) for hit, _ in hits]),
        "Budget used": len(hits) / (BUDGET * len(transactions)),
        "Average precision on arrival": average_precision_score(labels, arrival),
        "Average precision at the window's close": average_precision_score(labels, final),
    }


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("data", type=Path, nargs="?", help="the folder of public data, for Sarafu")
    options.add_argument("--sets", nargs="+", choices=SETS, help="by default, all that can be run")
    options.add_argument("--windows", nargs="+", default=["1d", "1h"])
    args = options.parse_args()
    torch.set_num_threads(1)
    for name in args.sets or SETS[: 1 + bool(args.data)]:
        table = defaultdict(lambda: defaultdict(list))
        for seed in range(args.seeds):
            data = history(args.data, name, seed)
            settings = EngineSettings(alert_rate=BUDGET, device=args.device, seed=seed)
            for window in args.windows:
                for figure, value in figures(*data, parse_duration(window), settings).items():
                    table[figure][window].append(value)
        print(f"\n{name}\n")
        header("", *args.windows)
        for figure, values in table.items():
            row(figure, *(spread(each, 2) for each in values.values()))


if __name__ == "__main__":
    main()
