"""What currencies, declines, attributes and entities add to detection, and what they cost.

Each town has 2,000 people and lasts 60 days. Its fraud is of the four kinds that these fields
should help with, unless --kinds names others.

python -m benchmarks.whole_record [--only unlabelled labelled speed] [--alert-rate 0.005]
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch
from sklearn.metrics import average_precision_score

from benchmarks import workload
from benchmarks.blend import evaluated
from benchmarks.tables import header, parser, row, spread
from benchmarks.towns import town
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.evaluation import VALIDATION_MARK
from eddywatch.consumers.settings import EngineSettings
from eddywatch.consumers.tuning import tune_process
from eddywatch.models.model import Model
from eddywatch.models.trees import tabulate
from eddywatch.stream.rates import Rates
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.simulator.record.places import rates_file
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import SCHEMA, Transactions, Window
from eddywatch.stream.typologies.registry import built_in

KINDS = ("takeover", "scam", "card_testing", "device_ring")
RECORDS = ("The whole record", "Five fields")
CATEGORIES = ("currency", "status", "attribute.channel", "attribute.country", "attribute.category")
ENTITIES = ("entity.device", "entity.ip")
LABELLED_RATE = 1.5  # of schemes, or the days that are tested would have only a handful
TRAINING_WINDOWS, TIMED_WINDOWS, REPEATS = 2, 20, 3


def histories(
    seed: int, kinds: Sequence[str], **settings: float
) -> tuple[dict[str, list[Window]], dict[str, str]]:
    """A town in each of the `RECORDS`, and its schemes. Both have the declined attempts, and both
    have all amounts in euros."""
    days, schemes = town(seed, kinds, whole_record=True, **settings)
    rates = Rates.parse(rates_file(range(days[0].index, days[-1].index + 1)))
    whole = [replace(day, transactions=rates.convert(day.transactions)) for day in days]
    bare = [
        Window(day.index, Transactions(day.transactions.table.select(SCHEMA.names)))
        for day in whole
    ]
    return dict(zip(RECORDS, (whole, bare), strict=True)), schemes


def cold_start(days: list[Window], settings: EngineSettings) -> list[str]:
    """The ids of the transactions that alert."""
    blind = (replace(day, transactions=day.transactions.without_labels()) for day in days)
    results = Engine(settings, DAY_US, None).push_each(blind)
    return [alert["transaction"]["id"] for result in results for alert in result.alerts]


def unlabelled(options: argparse.Namespace) -> None:
    """A cold start with no labels: the schemes with an alert, and the alerts that are on fraud."""
    planted, found = Counter(), {name: Counter() for name in RECORDS}
    for seed in options.seeds:
        settings = EngineSettings(alert_rate=options.alert_rate, device=options.device, seed=seed)
        records, schemes = histories(seed, options.kinds, days=options.days)
        planted.update(_kinds_of(schemes.values()))
        for name, days in records.items():
            alerted = [schemes[id] for id in cold_start(days, settings)]
            found[name].update(_kinds_of(alerted))
            found[name].update(alerts=len(alerted), on_fraud=sum(map(bool, alerted)))
    header(f"A budget of {options.alert_rate:.2%}", *RECORDS)
    for kind in options.kinds:
        row(f"`{kind}`", *(_share(each[kind], planted[kind]) for each in found.values()))
    row("Alerts on fraud", *(_share(each["on_fraud"], each["alerts"]) for each in found.values()))


def _kinds_of(schemes: Iterable[str]) -> list[str]:
    """The typology of each distinct scheme."""
    return [name.rpartition("-")[0].replace("-", "_") for name in {*schemes} - {""}]


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole}, {part / max(whole, 1):.0%}"


def with_raw_columns(days: list[Window], tested: int, seed: int) -> float:
    """LightGBM's average precision on the last so many transactions.

    It has the graph's features, as `evaluate`'s baseline has, and the optional columns: the balance
    as a number and the rest as categories. It reads the entities if it validates better with them.
    """
    recipe = recipe_of(EngineSettings(label_delay="0s", device="cpu"), DAY_US)
    parts = [(tabulate(s).numpy(), s.transactions) for s in recipe.snapshots(days, labelled=True)]
    history = Transactions.concat([transactions for _, transactions in parts])
    table, labels = history.table, history["label"]
    codes = (
        table[name].combine_chunks().dictionary_encode().indices for name in CATEGORIES + ENTITIES
    )
    raw = [each.cast(pa.float64()).to_numpy(False) for each in (table["attribute.balance"], *codes)]
    rows = np.column_stack([np.concatenate([features for features, _ in parts]), *raw])
    first_category = rows.shape[1] - len(CATEGORIES + ENTITIES)
    parameters = {"objective": "binary", "learning_rate": 0.04, "num_leaves": 15, "lambda_l2": 10}
    parameters |= {"feature_fraction": 0.3, "max_delta_step": 2, "seed": seed, "verbose": -1}

    def dataset(part: slice, width: int) -> lightgbm.Dataset:
        categories = [*range(first_category, width)]
        return lightgbm.Dataset(rows[part, :width], labels[part], categorical_feature=categories)

    def validated(width: int) -> tuple[float, int, int]:
        start = int(VALIDATION_MARK * len(rows))
        trees = lightgbm.train(
            parameters,
            dataset(slice(start), width),
            600,
            valid_sets=[dataset(slice(start, -tested), width)],
            callbacks=[lightgbm.early_stopping(60, verbose=False)],
        )
        scores = trees.predict(rows[start:-tested, :width])
        return average_precision_score(labels[start:-tested], scores), trees.best_iteration, width

    _, rounds, width = max(map(validated, (rows.shape[1], rows.shape[1] - len(ENTITIES))))
    trees = lightgbm.train(parameters, dataset(slice(-tested), width), rounds)
    return average_precision_score(labels[-tested:], trees.predict(rows[-tested:, :width]))


def labelled(options: argparse.Namespace) -> None:
    """With labels, as `evaluate` measures it: average precision on the last 15%."""
    found = []
    for seed in options.seeds:
        days = histories(seed, options.kinds, days=options.days, scheme_rate=LABELLED_RATE)[0][
            RECORDS[0]
        ]
        run = evaluated(days, DAY_US, seed=seed, device=options.device)
        ours = [
            run.results[name]["average_precision"]
            for name in ("blend", "arrival_score", "lightgbm")
        ]
        found.append([*ours, with_raw_columns(days, run.transactions, seed)])
    header("The blend", "On arrival", "`evaluate`'s LightGBM", "LightGBM with the raw columns")
    row(*map(spread, zip(*found, strict=True)))


def _write_workload(path: Path, windows: int, start: int, has_fields: bool) -> None:
    """No value is missing. An account has two devices, and a third of the traffic comes from eight
    addresses."""
    history = Transactions.concat(
        [w.transactions for w in workload.windows("small", windows, start)]
    )
    columns = {name: history.table[name] for name in ("id", "src", "dst", "amount")}
    columns["ts"] = history["ts_us"]
    if has_fields:
        random, count = np.random.default_rng(start), len(history)
        sender, receiver = (history[f"{end}_key"] % 10**9 for end in ("src", "dst"))
        is_rare = random.random((3, count)) < [[0.05], [0.1], [0.33]]
        columns |= {
            "channel": random.choice(["store", "online", "app", "web"], count),
            "country": np.array(["DE", "FR", "NL", "ES", "US"])[(sender + is_rare[0]) % 5],
            "category": 5000 + receiver % 200,
            "balance": (history["amount"] + random.lognormal(7, 1, count)).round(2),
            "device": np.char.mod("d%x", 2 * sender + is_rare[1]),
            "ip": np.char.mod("2001:db8::%x", np.where(is_rare[2], sender % 8, sender % 150_000)),
        }
    pyarrow.csv.write_csv(pa.table(columns), path)


def speed(options: argparse.Namespace) -> None:
    """From a CSV file to alerts on the speed workload, in processor time: the best of three."""
    mappings = {
        "None": Fields(),
        "Four attributes and two entities": Fields(
            attributes="channel,country,category,balance", entities="device,ip"
        ),
    }
    settings = EngineSettings(device=options.device, refit_every="0s")

    def replayed(path: Path, fields: Fields, model: Model | None) -> tuple[Model, float]:
        engine, started_s = Engine(settings, workload.WINDOW_US, model), time.process_time()
        with History(path, fields) as history:
            count = sum(
                len(each.transactions)
                for each in engine.push_each(history.windows(workload.WINDOW_US))
            )
        return engine.model, count / (time.process_time() - started_s)

    with TemporaryDirectory() as folder:
        models, paths, rates = {}, {}, dict.fromkeys(mappings, 0.0)
        for number, (name, fields) in enumerate(mappings.items()):
            paths[name] = path = Path(folder, f"{number}.csv")
            _write_workload(path, TRAINING_WINDOWS, 0, bool(fields.attributes))
            models[name], _ = replayed(path, fields, None)
            _write_workload(path, TIMED_WINDOWS, TRAINING_WINDOWS, bool(fields.attributes))
        for name, fields in [*mappings.items()] * REPEATS:
            rates[name] = max(rates[name], replayed(paths[name], fields, models[name])[1])
    header("Fields", "Transactions a second", "Lost")
    for name, rate in rates.items():
        row(name, f"{rate:,.0f}", f"{1 - rate / rates['None']:.0%}")


SECTIONS = {section.__name__: section for section in (unlabelled, labelled, speed)}


def main() -> None:
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--only", nargs="+", choices=SECTIONS, default=[*SECTIONS])
    arguments.add_argument("--first-seed", type=int, default=0, help="development used 100 and up")
    arguments.add_argument("--alert-rate", type=float, default=0.005, help="the budget")
    arguments.add_argument("--kinds", nargs="+", choices=built_in(), default=KINDS)
    arguments.add_argument("--days", type=int, default=60, help="of each town")
    options = arguments.parse_args()
    options.seeds = range(options.first_seed, options.first_seed + options.seeds)
    tune_process()
    torch.set_num_threads(1)
    for name in options.only:
        print(f"\n{SECTIONS[name].__doc__}\n", flush=True)
        SECTIONS[name](options)


if __name__ == "__main__":
    main()
