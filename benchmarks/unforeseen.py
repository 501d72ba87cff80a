"""What is caught of a kind of fraud that was never planted in training.

Each typology in turn is left out, and then drilled on Sarafu's honest transfers at a budget of
0.5%, beside a model that learned them all. The three kinds of trail are left out together. The last
column also goes without the unsupervised detectors. The patterns stay throughout.

python -m benchmarks.unforeseen DATA_FOLDER [--typologies cycle scam]
"""

from dataclasses import replace

import torch

from benchmarks.tables import header, parser, row, spread
from benchmarks.unlabelled import BUDGET
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.evaluation.drill import Drill
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.model import Model
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Window
from eddywatch.stream.typologies.registry import typologies
from eddywatch.stream.typologies.scheme import plantable

LEARNED_DAYS, DRILLED_DAYS, SCHEMES = 21, 14, 50
TRAILS = "cycle", "chain", "slow_layering"
UNSUPERVISED = {"dominant", "done", "alarm", "specae"}


def trained(days: list[Window], settings: EngineSettings, left_out: tuple[str, ...] = ()) -> Model:
    earlier, recipe = days[:LEARNED_DAYS], replace(recipe_of(settings, DAY_US), left_out=left_out)
    return train(lambda: earlier, recipe, Plan.of(lambda: earlier, use_labels=False))


def caught(days: list[Window], settings: EngineSettings, model: Model, name: str) -> float:
    drill = Drill(lambda: days, settings, DAY_US, days[LEARNED_DAYS].index, model)
    catch = drill.run({name: typologies()[name]}, schemes_each=SCHEMES).overall
    return catch.caught / catch.schemes


def main() -> None:
    options = parser(__doc__)
    kinds = plantable(typologies(), has_entities=False)
    options.add_argument("--typologies", nargs="+", choices=kinds, default=kinds)
    args = options.parse_args()
    torch.set_num_threads(1)
    with History(args.data / "sarafu" / "honest.csv.gz", Fields()) as history:
        days = list(history.windows(DAY_US))[: LEARNED_DAYS + DRILLED_DAYS]
    seeds = [
        EngineSettings(alert_rate=BUDGET, device=args.device, seed=seed)
        for seed in range(args.seeds)
    ]
    taught = [trained(days, settings) for settings in seeds]
    header("Schemes caught", "Planted in training", "Left out", "… and no unsupervised detector")
    for name in args.typologies:
        shares = []
        for settings, of_all in zip(seeds, taught, strict=True):
            untaught = trained(days, settings, TRAILS if name in TRAILS else (name,))
            models = of_all, untaught, untaught.only({*untaught.detectors} - UNSUPERVISED)
            shares.append([caught(days, settings, model, name) for model in models])
        row(f"`{name}`", *(spread(each, 2) for each in zip(*shares, strict=True)))


if __name__ == "__main__":
    main()
