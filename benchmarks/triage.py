"""How well alerts on fraud say what it is, whom to freeze and how much is at risk.

Each model learns from a simulated town's first 40 days, and alerts on the next 60 with a budget of
0.5%. The truth is the scheme's own payments.

python -m benchmarks.triage [--detectors arrival,schemes,association,patterns] [--whole-record]
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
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
from eddywatch.stream.typologies.roles import roles_by_flow

TRAINING_DAYS, DAYS, SCHEME_RATE, BUDGET = 40, 100, 1.0, 0.005
THEFTS = "scam", "takeover", "stolen_card", "card_testing"
Record = dict[str, Any]


def trained(windows: Sequence[Window], settings: EngineSettings, labelled: bool) -> Model:
    history = windows[:TRAINING_DAYS]
    plan = Plan.of(lambda: history, use_labels=labelled)
    return train(lambda: history, recipe_of(settings, DAY_US), plan)


def alerts_of(windows: Sequence[Window], settings: EngineSettings, model: Model) -> list[Record]:
    results = [*Engine(settings, DAY_US, model).push_each(windows)]
    return [alert for result in results for alert in result.alerts if not alert["warm_up"]]


def payments_by_scheme(
    windows: Sequence[Window], schemes: dict[str, str]
) -> dict[str, list[Record]]:
    found = defaultdict(list)
    for each in (window.transactions for window in windows):
        for record in each.take(each["label"] == 1).records():
            found[schemes[record["id"]]].append(record)
    return found


def typology_of(scheme: str) -> str:
    return scheme.rpartition("-")[0].replace("-", "_")


def true_roles(typology: str, payments: Sequence[Record]) -> dict[str, str]:
    roles = dict(roles_by_flow((each["src"], each["dst"]) for each in payments))
    renamed = {"source": "victim"} if typology in THEFTS else {}
    renamed |= {"stolen_card": {"mule": "counterparty"}, "device_ring": {"source": "mule"}}.get(
        typology, {}
    )
    return {account: renamed.get(role, role) for account, role in roles.items()}


def money_so_far(alert: Record, payments: Sequence[Record]) -> float:
    """What had entered the scheme by the time of the alert."""
    total, held = 0.0, defaultdict[str, float](float)
    until = alert["transaction"]["ts"] if alert["stage"] == "arrival" else alert["window"]["end"]
    for each in payments:
        if each["ts"] <= until and not each.get("failed"):
            total += max(each["amount"] - held[each["src"]], 0)
            held[each["src"]] = max(held[each["src"]] - each["amount"], 0)
            held[each["dst"]] += each["amount"]
    return total


def checks(alert: Record, typology: str, payments: Sequence[Record]) -> Iterator[tuple[str, bool]]:
    roles, first = true_roles(typology, payments), alert["accounts"][0]
    role, said = roles.get(first), alert["roles"][first]
    if typology in ("scam", "takeover"):
        yield "The victim leads, on scams and takeovers", role == "victim"
    if (sender := alert["transaction"]["src"]) in alert["roles"]:
        is_called_victim = alert["roles"][sender] == "victim"
        if roles[sender] == "victim":
            yield "A sender who is a victim is called one", is_called_victim
        else:
            yield "Any other sender is called a victim", is_called_victim
    yield "The first account is in the scheme", role is not None
    yield "The first account's role is right", role == said
    yield "The typology is right", alert["typology"] == typology
    yield "Theft is told from laundering", (alert["typology"] in THEFTS) == (typology in THEFTS)
    if money := money_so_far(alert, payments):
        ratio = max(alert["amount_at_risk"], 1e-9) / money
        yield "`amount_at_risk` is within a factor of 2", abs(math.log2(ratio)) <= 1


def main() -> None:
    options = parser(__doc__, data=False, seeds=3)
    options.add_argument("--detectors", default="default")
    options.add_argument("--whole-record", action="store_true")
    args = options.parse_args()
    torch.set_num_threads(1)
    columns = {
        "Without labels": (args.detectors, False),
        "With labels": (args.detectors, True),
        "`--detectors patterns`": ("patterns", False),
    }
    chosen = {"alert_rate": BUDGET, "device": args.device, "refit_every": "0s"}
    table = defaultdict(lambda: {name: [] for name in columns})
    for seed in range(args.seeds):
        windows, schemes = town(
            seed, days=DAYS, scheme_rate=SCHEME_RATE, whole_record=args.whole_record
        )
        payments = payments_by_scheme(windows, schemes)
        for name, (detectors, labelled) in columns.items():
            settings = EngineSettings(**chosen, detectors=detectors)
            for alert in alerts_of(windows, settings, trained(windows, settings, labelled)):
                if scheme := schemes[alert["transaction"]["id"]]:
                    for figure, holds in checks(alert, typology_of(scheme), payments[scheme]):
                        table[figure][name].append(holds)
    header("Of alerts on fraud", *columns)
    for figure, found in sorted(table.items()):
        row(figure, *(f"{np.mean(each):.1%} of {len(each):,}" for each in found.values()))


if __name__ == "__main__":
    main()
