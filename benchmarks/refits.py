"""A cold start that keeps its first model, against one that refits once and changes over.

A third changes over to a copy of its first model, which shows how much of a difference is chance.

python -m benchmarks.refits [--seeds 1 2 3]
"""

import argparse

import numpy as np
from sklearn.metrics import average_precision_score

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.rollout import TRIAL_WINDOWS, DesiredModels
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.model import Model
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.simulation import simulate
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Window

TOWN = SimulationSettings(people=500, days=130, scheme_rate=1.5)
SETTINGS = EngineSettings(alert_rate=0.005, device="cpu")
REFIT_DAY = 60


def compare(seed: int) -> list[str]:
    days = [each.transactions for each in simulate(TOWN, seed)]
    fraud = {id for day in days for id in day["id"][day["label"] == 1]}
    windows = [Window(int(day["ts_us"][0]) // DAY_US, day.without_labels()) for day in days]
    past, later = windows[:REFIT_DAY], windows[REFIT_DAY:]
    cold = Engine(SETTINGS, DAY_US, None)
    for window in past:
        cold.push(window)
    first, state = cold.model, pack(cold.state())
    copy = Model(pack(unpack(first.data) | {"copy": 1}))
    plan = Plan.of(lambda: past, use_labels=False)
    refitted = train(lambda: past, recipe_of(SETTINGS, DAY_US), plan)

    cells = []
    for model in first, refitted, copy:
        engine = Engine(SETTINGS, DAY_US, None)
        engine.restore(unpack(state), first)
        engine.set_models(DesiredModels(model))
        results = [result for window in later for result in engine.push(window)][TRIAL_WINDOWS:]
        truth = [id in fraud for result in results for id in result.transactions["id"]]
        precision = average_precision_score(truth, np.concatenate([r.score for r in results]))
        hits = [alert["transaction"]["id"] in fraud for r in results for alert in r.alerts]
        cells += [f"{precision:.3f}", f"{sum(hits)} of {len(hits)}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    print("| Seed | Kept: AP | True alerts | Refitted: AP | True alerts | Copy: AP | True alerts |")
    print("|---" * 7 + "|")
    for seed in parser.parse_args().seeds:
        print(f"| {seed} | {' | '.join(compare(seed))} |", flush=True)


if __name__ == "__main__":
    main()
