"""Laundering in the simulator, from a cold start with no labels and a budget of 0.5%.

Each seed's town is run three times: as it is, with an analyst who answers every alert truthfully
the next day, and with the same honest payments but no schemes.

python -m benchmarks.laundering
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.tables import header, parser, row, spread
from eddywatch.consumers.engine import Engine, Result
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.simulation import simulate
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Window

BUDGET = 0.005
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


def main() -> None:
    options = parser(__doc__, data=False).parse_args()
    torch.set_num_threads(1)
    runs = {
        "No verdicts": ({}, False),
        "Verdicts": ({}, True),
        "No schemes": ({"scheme_rate": 0}, False),
    }
    table = defaultdict(lambda: defaultdict(list))
    for seed in range(options.seeds):
        for name, (changes, analyst) in runs.items():
            windows, schemes = town(seed, **changes)
            engine = Engine(EngineSettings(alert_rate=BUDGET, device=options.device), DAY_US, None)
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


if __name__ == "__main__":
    main()
