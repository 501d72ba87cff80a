"""Whether one scheme is one case, and what the alerts catch.

Each model learns from one simulated town, with its labels or without, and then watches others.

python -m benchmarks.cases [--detectors arrival,patterns,association] [--whole-record]
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch

from benchmarks.tables import header, parser, row
from benchmarks.towns import town
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.model import Model
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Window

BUDGETS = 0.001, 0.005
TRAINING_SEED = 100


def trained(windows: Sequence[Window], settings: EngineSettings, *, use_labels: bool) -> Model:
    past = partial(list, windows)
    return train(past, recipe_of(settings, DAY_US), Plan.of(past, use_labels=use_labels))


def alerts_on(
    windows: Sequence[Window], model: Model, settings: EngineSettings
) -> list[dict[str, Any]]:
    results = Engine(settings, DAY_US, model).push_each(windows)
    return [alert for result in results for alert in result.alerts]


def figures(alerts: Sequence[dict[str, Any]], schemes: Mapping[str, str]) -> dict[str, str]:
    """`schemes` has each transaction's by its id, or nothing for an honest one."""
    on_fraud = [
        (scheme, alert["case_id"])
        for alert in alerts
        if (scheme := schemes[alert["transaction"]["id"]])
    ]
    cases_of, schemes_in = defaultdict(set), defaultdict(set)
    for scheme, case in on_fraud:
        cases_of[scheme].add(case)
        schemes_in[case].add(scheme)
    whole = sum(len(each) == 1 for each in cases_of.values())
    mixed = sum(len(each) > 1 for each in schemes_in.values())
    return {
        "Alerts": f"{len(alerts):,}",
        "Alerts that are true": f"{len(on_fraud) / len(alerts):.1%}",
        "Schemes caught": f"{len(cases_of)} of {len({*schemes.values()} - {''})}",
        "Of those, in one case": f"{whole / len(cases_of):.1%}",
        "Cases with fraud that mix schemes": f"{mixed / len(schemes_in):.1%}",
    }


def main() -> None:
    options = parser(__doc__, data=False, seeds=3)
    options.add_argument("--detectors", default="default", help="fewer are quicker")
    options.add_argument("--whole-record", action="store_true", help="with devices, and so on")
    args = options.parse_args()
    torch.set_num_threads(1)
    settings = partial(EngineSettings, device=args.device, detectors=args.detectors)
    draw = partial(town, whole_record=args.whole_record)
    past, _ = draw(TRAINING_SEED)
    towns, columns = [*map(draw, range(args.seeds))], {}
    models = {use: trained(past, settings(), use_labels=use) for use in (False, True)}
    for (use_labels, model), budget in product(models.items(), BUDGETS):
        alerts, schemes = [], {}
        for seed, (windows, own) in enumerate(towns):
            alerts += alerts_on(windows, model, settings(alert_rate=budget))
            schemes |= {id: scheme and f"{seed} {scheme}" for id, scheme in own.items()}
        name = f"{'With' if use_labels else 'Without'} labels, {budget:.1%}"
        columns[name] = figures(alerts, schemes)
    header("", *columns)
    for name in next(iter(columns.values())):
        row(name, *(each[name] for each in columns.values()))


if __name__ == "__main__":
    main()
