"""Each command on files, from start to exit, on small and large histories.

python -m benchmarks.interfaces DATA [--sets sarafu workload] [--only train csv]

`train` makes the model for the rows after it. The thin set shows what starting up costs.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks import commands, workload
from benchmarks.tables import header, row
from eddywatch.consumers.kafka.broker import local_broker

SETS = ["thin", "sarafu", "handbook", "tide", "workload"]
_COLUMNS = ["id", "src", "dst", "amount", "ts", "label"]


@dataclass(frozen=True)
class Trial:
    """One history in three formats, with a folder for what the commands write."""

    folder: Path
    window: str
    is_labelled: bool

    def __call__(self, command: str, *options: object, suffix: str = "csv") -> float:
        return commands.run(command, self.folder / f"history.{suffix}", *options)

    @property
    def unlabelled(self) -> tuple[str, ...]:
        return "--window", self.window, "--label", "none"

    @property
    def trained(self) -> tuple[object, ...]:
        return "--model", self.folder / "model", "--label", "none"


def train(trial: Trial) -> float:
    """`train`, without labels"""
    return trial("train", *trial.unlabelled, "--out", trial.folder / "model")


def csv(trial: Trial) -> float:
    """`replay --model`, CSV"""
    return trial("replay", *trial.trained)


def jsonl(trial: Trial) -> float:
    """… JSON lines"""
    return trial("replay", *trial.trained, suffix="jsonl")


def parquet(trial: Trial) -> float:
    """… Parquet"""
    return trial("replay", *trial.trained, suffix="parquet")


def outputs(trial: Trial) -> float:
    """… CSV, with `--scores`, `--withheld`, `--report` and `--cases`"""
    names = {"scores": "s.csv", "withheld": "w.jsonl", "report": "r.html", "cases": "c.csv"}
    wanted = (f"--{flag}={trial.folder / name}" for flag, name in names.items())
    return trial("replay", *trial.trained, *wanted)


def first(trial: Trial) -> float:
    """… CSV, the first run after installing"""
    arguments = "replay", trial.folder / "history.csv", *trial.trained
    return commands.run(*arguments, NUMBA_CACHE_DIR=str(trial.folder / "compiled"))


def cold(trial: Trial) -> float:
    """`replay` from a cold start, with refits"""
    return trial("replay", *trial.unlabelled)


def evaluate(trial: Trial) -> float | None:
    """`evaluate`, with labels"""
    return trial("evaluate", "--window", trial.window) if trial.is_labelled else None


def drill(trial: Trial) -> float:
    """`drill`"""
    return trial("drill", *trial.unlabelled)


def publish(trial: Trial) -> float:
    """`publish`"""
    with local_broker() as address:
        return trial("publish", "--bootstrap-servers", address)


STEPS: dict[str, Callable[[Trial], float | None]] = {
    step.__name__: step
    for step in (train, csv, jsonl, parquet, outputs, first, cold, evaluate, drill, publish)
}


def history(data: Path, name: str) -> pa.Table:
    if name in ("thin", "workload"):
        return workload.table("tiny", 40) if name == "thin" else workload.table("small", 100)
    if name == "sarafu":
        return pyarrow.csv.read_csv(data / name / "with_schemes.csv.gz").select(_COLUMNS)
    return pyarrow.parquet.read_table(data / name / "transactions.parquet", columns=_COLUMNS)


def _written(table: pa.Table, folder: Path) -> Trial:
    pyarrow.csv.write_csv(table, folder / "history.csv")
    pyarrow.parquet.write_table(table, folder / "history.parquet")
    lines = (orjson.dumps(each, option=orjson.OPT_APPEND_NEWLINE) for each in table.to_pylist())
    (folder / "history.jsonl").write_bytes(b"".join(lines))
    is_labelled = "label" in table.column_names
    return Trial(folder, "1d" if is_labelled else "1m", is_labelled)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--only", nargs="+", choices=STEPS, default=[*STEPS])
    options = parser.parse_args()
    steps = [step for name, step in STEPS.items() if name in ("train", *options.only)]
    with TemporaryDirectory() as scratch:
        trials = {}
        for name in options.sets:
            (folder := Path(scratch, name)).mkdir()
            table = history(options.data, name)
            trials[f"{name}, {len(table):,}"] = _written(table, folder)
        header("Seconds", *trials)
        for step in steps:
            times = map(step, trials.values())
            row(str(step.__doc__), *(f"{each:.1f}" if each else "" for each in times))


if __name__ == "__main__":
    main()
