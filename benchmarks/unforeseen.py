"""What is caught of a kind of fraud that was never planted in training.

Each typology in turn is left out, and then drilled on Sarafu's honest transfers at a budget of
0.5%, beside a model that learned them all.

python -m benchmarks.unforeseen DATA_FOLDER [--typologies cycle scam]
"""

from dataclasses import replace

import torch

from benchmarks.tables import header, parser, row, spread
from benchmarks.unlabelled import BUDGET
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.evaluation.drill import Drill
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Window
from eddywatch.stream.typologies.registry import typologies

LEARNED_DAYS, DRILLED_DAYS, SCHEMES = 21, 14, 50


def drill(days: list[Window], settings: EngineSettings, *left_out: str) -> Drill:
    earlier, recipe = days[:LEARNED_DAYS], replace(recipe_of(settings, DAY_US), left_out=left_out)
    model = train(lambda: earlier, recipe, Plan.of(lambda: earlier, use_labels=False))
    return Drill(lambda: days, settings, DAY_US, days[LEARNED_DAYS].index, model)


def caught(drill: Drill, name: str) -> float:
    catch = drill.run({name: typologies()[name]}, SCHEMES).overall
    return catch.caught / catch.schemes


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--typologies", nargs="+", choices=typologies(), default=typologies())
    args = options.parse_args()
    torch.set_num_threads(1)
    with History(args.data / "sarafu" / "honest.csv.gz", Fields()) as history:
        days = list(history.windows(DAY_US))[: LEARNED_DAYS + DRILLED_DAYS]
    seeds = [
        EngineSettings(alert_rate=BUDGET, device=args.device, seed=seed)
        for seed in range(args.seeds)
    ]
    taught = [drill(days, settings) for settings in seeds]
    header("Schemes caught", "Planted in training", "Left out")
    for name in args.typologies:
        untaught = (drill(days, settings, name) for settings in seeds)
        row(name, *(spread([caught(d, name) for d in each], 2) for each in (taught, untaught)))


if __name__ == "__main__":
    main()
