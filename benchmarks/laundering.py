"""Laundering in the simulator and in AMLSim, from a cold start with no labels and a budget of 0.5%.

Each seed's town is run three times: as it is, with an analyst who answers every alert truthfully
the next day, and with the same honest payments but no schemes. AMLSim's samples, which
need the folder of public data, are run with and without amounts, beside degree alone.

python -m benchmarks.laundering [DATA_FOLDER] [--sets simulator cycle fanin-no-amounts]
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import amlsim_data
from benchmarks.tables import header, parser, row, spread
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.evaluation.baselines import degree_of
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.quality import precision_at
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.simulation import simulate
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Window, keys_of

BUDGET = 0.005
SETS = ["simulator", *amlsim_data.SETS]
FIRST_SEED = 1000
"""Seeds below this were used in development."""


def town(seed: int, **settings: float) -> tuple[list[Window], dict[str, str]]:
    """Its daily windows, and each transaction's scheme by its id."""
    windows, schemes = [], {}
    for day in simulate(SimulationSettings(**settings), FIRST_SEED + seed):
        windows.append(Window(int(day.transactions["ts_us"][0]) // DAY_US, day.transactions))
        schemes |= zip(day.transactions["id"], day.scheme.tolist(), strict=True)
    return windows, schemes


def watched(
    engine: Engine, windows: list[Window], schemes: dict[str, str], analyst: bool
) -> Iterator[list[str]]:
    """For each window, the scheme that each of its alerts is on, or an empty name."""
    for window in windows:
        for result in engine.push(Window(window.index, window.transactions.without_labels())):
            hits = [schemes[alert["transaction"]["id"]] for alert in result.alerts]
            if analyst:
                engine.learn(Labels.none(), _verdicts(result, hits, (window.index + 1) * DAY_US))
            yield hits


def _verdicts(result: Result, hits: list[str], known_us: int) -> list[Verdict]:
    pairs = zip(result.alerts, hits, strict=True)
    return [Verdict(alert["alert_id"], bool(hit), known_us, "") for alert, hit in pairs]


def figures(days: list[list[str]], schemes: dict[str, str]) -> dict[str, float]:
    hits, planted = [hit for day in days for hit in day], set(schemes.values()) - {""}
    found = {"Budget used": len(hits) / (BUDGET * len(schemes))}
    if planted:
        found["Schemes with an alert"] = len(planted & set(hits)) / len(planted)
        found["Alerts on planted transactions"] = np.mean([bool(hit) for hit in hits])
        for start in range(0, len(days), 40):
            part = [bool(hit) for day in days[start : start + 40] for hit in day]
            found[f"… in days {start + 1} to {start + 40}"] = np.mean(part)
    return found


def beside_degree(windows: list[Window], settings: EngineSettings) -> dict[str, dict[str, float]]:
    """Figures for a run that is shown no labels, and for degree, which cannot choose its sign
    without them. Degree raises as many alerts as the run, on its top scores in hindsight."""
    engine = Engine(settings, DAY_US, None)
    blind = [Window(each.index, each.transactions.without_labels()) for each in windows]
    results = [result for window in blind for result in engine.push(window)] + engine.finish()
    snapshots = recipe_of(settings, DAY_US).snapshots(windows, labelled=False)
    columns = [(each.transactions["label"], degree_of(each)) for each in snapshots]
    label, degree = map(np.concatenate, zip(*columns, strict=True))
    keys = np.concatenate([result.transactions["id_key"] for result in results])
    ids = [alert["transaction"]["id"] for result in results for alert in result.alerts]
    share = len(ids) / len(label)

    def measured(scores: np.ndarray, alerted: np.ndarray) -> dict[str, float]:
        return {
            "Budget used": share / BUDGET,
            "Alerts on planted transfers": precision_at(label, alerted, share) if ids else np.nan,
            f"Planted among the top {BUDGET:.1%} of scores": precision_at(label, scores, BUDGET),
            "Average precision": average_precision_score(label, scores),
            "ROC AUC": roc_auc_score(label, scores),
        }

    score = np.concatenate([result.score for result in results])
    return {
        "eddywatch": measured(score, np.isin(keys, keys_of(ids)).astype(float)),
        "Highest degree": measured(degree, degree),
        "Lowest degree": measured(-degree, -degree),
    }


def print_amlsim(windows: list[Window], seeds: int, device: str) -> None:
    runs = [
        beside_degree(windows, EngineSettings(alert_rate=BUDGET, device=device, seed=seed))
        for seed in range(seeds)
    ]
    planted = np.concatenate([each.transactions["label"] for each in windows]).mean()
    header(f"{planted:.3f} of transfers are planted", *runs[0])
    for figure in runs[0]["eddywatch"]:
        row(figure, *(spread([run[name][figure] for run in runs]) for name in runs[0]))


def print_simulator(seeds: int, device: str) -> None:
    runs = {
        "No verdicts": ({}, False),
        "Verdicts": ({}, True),
        "No schemes": ({"scheme_rate": 0}, False),
    }
    table = defaultdict(lambda: defaultdict(list))
    for seed in range(seeds):
        for name, (changes, analyst) in runs.items():
            windows, schemes = town(seed, **changes)
            engine = Engine(EngineSettings(alert_rate=BUDGET, device=device), DAY_US, None)
            for figure, value in figures(
                list(watched(engine, windows, schemes, analyst)), schemes
            ).items():
                table[figure][name].append(value)
    header("", *runs, "Worst seed without verdicts")
    for figure, values in table.items():
        worst = (max if figure == "Budget used" else min)(values["No verdicts"])
        row(
            figure,
            *(spread(values[name], 2) if values[name] else "" for name in runs),
            f"{worst:.2f}",
        )


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("data", type=Path, nargs="?", help="the folder of public data, for AMLSim")
    options.add_argument("--sets", nargs="+", choices=SETS, help="by default, all that can be run")
    args = options.parse_args()
    sets = args.sets or (SETS if args.data else ["simulator"])
    if not args.data and set(sets) != {"simulator"}:
        options.error("AMLSim needs the folder of public data")
    torch.set_num_threads(1)
    for name in sets:
        print(f"\n{name}\n")
        if name == "simulator":
            print_simulator(args.seeds, args.device)
        else:
            print_amlsim(amlsim_data.load_set(args.data, name), args.seeds, args.device)


if __name__ == "__main__":
    main()
