"""What one more alert costs: its attribution, reasons, roles, funds, case and record.

A recorded decision makes the top 1% of each window alert, on arrival or at the close. The cost is
what that adds to the policy's time when nothing alerts.

python -m benchmarks.explaining DATA_FOLDER
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks import workload
from benchmarks.measurements import Stopwatch
from benchmarks.tables import header, parser, row
from benchmarks.towns import town
from eddywatch.consumers.alerts.policy import Alerted
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.model import Model
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Window

WINDOWS, TIMED, SHARE = 30, 20, 0.01
SETTINGS = EngineSettings(device="cpu", alert_threshold=1 - 1e-15)  # so the policy picks none


def streams(folder: Path) -> dict[str, tuple[list[Window], int]]:
    """Each one's windows, and their length."""
    with History(folder / "sarafu" / "honest.csv.gz", Fields()) as file:
        sarafu = [*file.windows(DAY_US)][:WINDOWS]
    return {
        "A simulated town": (town(0, days=WINDOWS)[0], DAY_US),
        "Sarafu": (sarafu, DAY_US),
        "The speed workload": ([*workload.windows("small", WINDOWS)], workload.WINDOW_US),
    }


def cold_start(windows: Sequence[Window], window_us: int) -> Model:
    engine = Engine(SETTINGS, window_us, None, refits=False)
    return next(engine.model for window in windows if engine.push(window))


def decided(
    model: Model, windows: Sequence[Window], alerted: Sequence[Alerted]
) -> tuple[list[Result], np.ndarray]:
    """Each window's result under its recorded decision, and the policy's milliseconds."""
    watch, results = Stopwatch("cpu"), []
    engine = Engine(SETTINGS, model.window_us, model, timer=watch)
    for window, own in zip(windows, alerted, strict=True):
        with watch.adding_up("step"):
            results += engine.push(window, own)
    return results, np.array(watch.laps_ms["alerts"])


def costs_ms(model: Model, windows: Sequence[Window]) -> dict[str, float]:
    """Medians over the last windows: of an alert in each stage, and of a window without any."""
    results, idle_ms = decided(model, windows, [{}] * len(windows))
    tops = [
        each.transactions.payment_keys[each.score.argsort()[-int(SHARE * len(each.score) + 1) :]]
        for each in results
    ]
    found = {}
    for stage in "arrival", "window":
        results, took_ms = decided(model, windows, [dict.fromkeys(e.tolist(), stage) for e in tops])
        found[stage] = (took_ms - idle_ms) / [len(each.alerts) for each in results]
    return {name: np.median(each[-TIMED:]) for name, each in (found | {"idle": idle_ms}).items()}


def main() -> None:
    args = parser(__doc__).parse_args()
    torch.set_num_threads(1)
    header("Milliseconds", "An alert on arrival", "At a window's close", "A window with no alert")
    for name, (windows, window_us) in streams(args.data).items():
        found = costs_ms(cold_start(windows, window_us), windows)
        row(name, *(f"{each:.2f}" for each in found.values()))


if __name__ == "__main__":
    main()
