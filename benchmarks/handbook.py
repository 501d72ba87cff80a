"""Card fraud with labels, on the Fraud Detection Handbook's protocol.

It trains on what precedes 1 August 2018, with labels seven days late, and tests on 8 to 14 August.
A card is left out once it has had a fraud from 25 July to eight days before.

python -m benchmarks.handbook DATA_FOLDER [--days-earlier 14]
"""

from collections import defaultdict

import numpy as np
import torch
from sklearn.metrics import average_precision_score

from benchmarks.tables import header, parser, row, spread
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Window

FIRST_OF_AUGUST = int(np.datetime64("2018-08-01", "D").astype(int))
WEEK = 7


def figures(days: list[Window], trained_until: int, settings: EngineSettings) -> dict[str, float]:
    """Each score's average precision on the second week after `trained_until`."""
    past = [day for day in days if day.index < trained_until]
    model = train(lambda: past, recipe_of(settings, DAY_US), Plan.of(lambda: past, use_labels=True))
    labels, scores, defrauded = [], defaultdict(list), {}
    replayed = (day for day in days if day.index < trained_until + 2 * WEEK)
    for result in Engine(settings, DAY_US, model).push_each(replayed):
        cards, label = result.transactions["src"], result.transactions["label"]
        if result.index >= trained_until - WEEK:
            defrauded = dict.fromkeys(cards[label == 1], result.index) | defrauded
        if result.index >= trained_until + WEEK:
            kept = [defrauded.get(card, result.index) >= result.index - WEEK for card in cards]
            labels.append(label[kept])
            named = {"blend": result.score, "arrival_score": result.arrival_score}
            for name, each in (named | result.detectors).items():
                scores[name].append(each[kept])
    label = np.concatenate(labels)
    found = {name: average_precision_score(label, np.concatenate(s)) for name, s in scores.items()}
    return {"Transactions": len(label), "Fraud": label.sum()} | found


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--days-earlier", type=int, default=0, help="14 keeps clear of the test")
    args = options.parse_args()
    torch.set_num_threads(1)
    with History(args.data / "handbook" / "transactions.parquet", Fields()) as history:
        days = list(history.windows(DAY_US))
    runs = [
        figures(
            days,
            FIRST_OF_AUGUST - args.days_earlier,
            EngineSettings(label_delay="7d", device=args.device, seed=seed),
        )
        for seed in range(args.seeds)
    ]
    header("", "Average precision")
    for name in runs[0]:
        row(name, spread([run[name] for run in runs]))


if __name__ == "__main__":
    main()
