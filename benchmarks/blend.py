"""The fused score against the detectors and baselines: `eddywatch evaluate` at its defaults.

python -m benchmarks.blend DATA_FOLDER [--sets otc alpha] [--ignore-labels]
"""

from pathlib import Path

import numpy as np
import torch

from benchmarks import amlsim_data, bitcoin_data
from benchmarks.tables import header, parser, row, spread
from benchmarks.towns import town
from eddywatch.consumers.evaluation import TEST_MARK, VALIDATION_MARK, Backtest, Evaluation
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Window

SETS = [*bitcoin_data.NAMES, "simulator", *amlsim_data.SETS]


def history(folder: Path, name: str, seed: int) -> tuple[list[Window], int]:
    if name in bitcoin_data.NAMES:
        return bitcoin_data.load(folder, name).windows, bitcoin_data.WINDOW_US
    if name == "simulator":
        return town(seed)[0], DAY_US
    return amlsim_data.load_set(folder, name), DAY_US


def evaluated(windows: list[Window], window_us: int, **settings: object) -> Evaluation:
    """A label is known from the next window on."""
    indexes = np.repeat(
        [each.index for each in windows], [len(each.transactions) for each in windows]
    )
    split = tuple(int(indexes[int(mark * len(indexes))]) for mark in (VALIDATION_MARK, TEST_MARK))
    return Backtest(
        lambda: windows, EngineSettings(label_delay="0s", **settings), window_us, split
    ).run()


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    options.add_argument("--ignore-labels", action="store_true", help="train without them")
    options = options.parse_args()
    torch.set_num_threads(1)
    settings = {"device": options.device, "ignore_labels": options.ignore_labels}
    for name in options.sets:
        runs = [
            evaluated(*history(options.data, name, seed), seed=seed, **settings)
            for seed in range(options.seeds)
        ]
        print(f"\n{name}: {np.mean([run.fraud / run.transactions for run in runs]):.3f} is fraud\n")
        header("", "Average precision", "ROC AUC")
        for scorer in runs[0].results:
            measures = (
                [run.results[scorer][key] for run in runs]
                for key in ("average_precision", "roc_auc")
            )
            row(scorer, *map(spread, measures))


if __name__ == "__main__":
    main()
