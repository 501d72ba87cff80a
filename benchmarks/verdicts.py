"""What the budget picks, with GraphUCB's swaps and without them.

An analyst answers every alert truthfully the next day. The streams are for development: the
simulator's towns, and Sarafu's honest transfers with schemes from the library. The model learns
from the first 40% of each, without labels, and the figures are for the whole.

python -m benchmarks.verdicts [DATA_FOLDER] [--detectors arrival,patterns,association]
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.tables import header, parser, row, spread
from benchmarks.towns import FIRST_SEED, town
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.model import Model
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.typologies.planting import merged
from eddywatch.stream.typologies.registry import built_in

BUDGETS = 0.005, 0.001
DAYS, SCHEMES, LEARNED_SHARE = 60, 60, 0.4

Stream = tuple[list[Window], dict[str, str]]
"""Daily windows, and the scheme of each planted transaction by its id."""


def simulated(seed: int) -> Stream:
    return town(seed - FIRST_SEED, days=DAYS, scheme_rate=0.6)


def sarafu(folder: Path, seed: int) -> Stream:
    with History(folder / "sarafu" / "honest.csv.gz", Fields()) as file:
        windows = list(file.windows(DAY_US))
    honest = Transactions.concat([each.transactions for each in windows])
    planter = recipe_of(EngineSettings(device="cpu"), DAY_US).planter(honest, built_in())
    planted = planter.draw(np.random.default_rng([seed, 1]), schemes=SCHEMES)
    names = [
        "" if is_cover else str(number)
        for number, scheme in enumerate(planted.schemes)
        for is_cover in scheme.is_cover
    ]
    schemes = dict(zip(planted.transactions["id"], names, strict=True))
    return list(merged(windows, planted.transactions, DAY_US)), schemes


def reviewed(stream: Stream, model: Model, settings: EngineSettings) -> dict[str, float]:
    engine, (windows, schemes) = Engine(settings, DAY_US, model), stream
    alerts, hits, scored = [], [], []
    for window in windows:
        (result,) = engine.push(window)
        found = [schemes.get(alert["transaction"]["id"], "") for alert in result.alerts]
        verdicts = [
            Verdict(alert["alert_id"], bool(scheme), (window.index + 1) * DAY_US, "")
            for alert, scheme in zip(result.alerts, found, strict=True)
        ]
        engine.learn(Labels.none(), verdicts)
        alerts += result.alerts
        hits += found
        scored += zip(result.score, result.transactions["id"], strict=True)
    top = {schemes.get(id, "") for _, id in sorted(scored, reverse=True)[: len(hits)]}
    return {
        "Budget used": len(hits) / (settings.alert_rate * len(scored)),
        "Alerts that are true": np.mean([bool(scheme) for scheme in hits]),
        "Schemes with an alert": len({*hits} - {""}),
        "Schemes among as many top scores": len(top - {""}),
        "Swaps": sum(alert["reasons"][-1]["code"] == "verdicts" for alert in alerts),
    }


def compare(name: str, draw: Callable[[int], Stream], seeds: int, **given: str) -> None:
    runs = {(budget, swaps): [] for budget in BUDGETS for swaps in (False, True)}
    for seed in range(seeds):
        labelled, schemes = draw(seed)
        windows = [Window(each.index, each.transactions.without_labels()) for each in labelled]
        past = partial(list, windows[: int(LEARNED_SHARE * len(windows))])
        recipe = recipe_of(EngineSettings(seed=seed, **given), DAY_US)
        model = train(past, recipe, Plan.of(past, use_labels=False))
        for (budget, swaps), figures in runs.items():
            settings = EngineSettings(alert_rate=budget, graphucb_swaps=swaps, **given)
            figures.append(reviewed((windows, schemes), model, settings))
    header(name, *(f"{budget:.1%}, swaps {'on' if on else 'off'}" for budget, on in runs))
    for figure in runs[BUDGETS[0], False][0]:
        row(figure, *(spread([run[figure] for run in each], 2) for each in runs.values()))
    print()


def main() -> None:
    options = parser(__doc__, data=False, seeds=3)
    options.add_argument("data", type=Path, nargs="?", help="the folder of public data, for Sarafu")
    options.add_argument("--detectors", default="default", help="fewer are quicker")
    args = options.parse_args()
    given = {"device": args.device, "detectors": args.detectors}
    torch.set_num_threads(1)
    compare("Simulator", simulated, args.seeds, **given)
    if args.data:
        compare("Sarafu", partial(sarafu, args.data), args.seeds, **given)


if __name__ == "__main__":
    main()
