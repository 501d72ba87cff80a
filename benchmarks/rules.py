"""What rules, a long watch-list and a long allow-list add to `Engine.score`, and take to load."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import tables, workload
from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.rules import RuleSet
from eddywatch.stream.transactions import Transactions

ACCOUNTS = [f"listed{n}" for n in range(100_000)]
"""None of them pays, so that the figures leave out the alerts."""

ROUNDS = {1: 500, 4096: 10}
"""By the size of a batch."""


def _rules(count: int, when: str = "amount > 1e9 and first_contact") -> str:
    return "".join(f'[[rule]]\nname = "r{n}"\nwhen = "{when}"\n' for n in range(count))


def _entries(table: str, more: str = "") -> str:
    return "".join(f'[[{table}]]\naccount = "{each}"\nreason = "A"\n{more}' for each in ACCOUNTS)


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def main() -> None:
    tables.parser(__doc__, data=False).parse_args()
    settings = EngineSettings(device="cpu", detectors="arrival,patterns", refit_every="0s")
    trainer = Engine(settings, workload.WINDOW_US, None)
    for window in workload.windows(workload.Size(2_000, 500), 6):
        trainer.push(window)
    files = {
        "No rules": "",
        "1 rule": _rules(1),
        "20 rules": _rules(20),
        "100,000 watched, one list": f'[[watch]]\naccount = {json.dumps(ACCOUNTS)}\nreason = "A"',
        "100,000 watched, a table each": _entries("watch"),
        "100,000 allowed": _entries("allow", "expires = 2030-01-01\n"),
        "A rule that alerts on all": _rules(1, "true") + "limit = 1_000_000",
    }
    engines = {name: Engine(settings, workload.WINDOW_US, trainer.model) for name in files}
    with tempfile.TemporaryDirectory() as folder:
        loads = {name: _seconds(_load, engines[name], files[name], Path(folder)) for name in files}
    (window,) = workload.windows(workload.Size(200_000, 50_000), 1, start=6)
    times, start = {(name, size): list[float]() for name in files for size in ROUNDS}, 0
    for size, rounds in ROUNDS.items():
        for _ in range(rounds):  # in turns, so that a drift in the machine's speed hits all alike
            batch = Transactions(window.transactions.table[start : (start := start + size)])
            for name, engine in engines.items():
                times[name, size].append(_seconds(engine.score, batch))
    tables.header("", "Loading, s", *(f"A batch of {size:,}, ms" for size in ROUNDS))
    for name in files:
        medians = (f"{1000 * np.median(times[name, size]):.2f}" for size in ROUNDS)
        tables.row(name, f"{loads[name]:.2f}", *medians)


def _load(engine: Engine, text: str, folder: Path) -> None:
    (path := folder / "list.toml").write_text(text)
    if text.startswith("[[allow]]"):
        engine.allow(allowed := AllowList.read(path))
        allowed.covers(Transactions.concat([]))  # which builds its index
    else:
        engine.set_rules(RuleSet.read(path))


if __name__ == "__main__":
    main()
