"""IBM AMLSim's samples as daily windows. A transfer is labelled 1 when both its ends are fraud."""

import tarfile
from pathlib import Path

import numpy as np

from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window

NAMES = ("cycle", "fanin")
SETS = [f"{name}{amounts}" for name in NAMES for amounts in ("", "-no-amounts")]
FIRST_DAY = 20_000


def load_set(folder: Path, name: str) -> list[Window]:
    """One of `SETS`."""
    return load(folder, name.partition("-")[0], amounts="-" not in name)


def load(folder: Path, name: str, *, amounts: bool) -> list[Window]:
    """Every transfer under 100 is planted, so results are reported without the amounts too."""
    sample = f"20K_{name}200"
    with tarfile.open(folder / "amlsim" / f"{sample}.tgz") as archive:
        nodes, transfers = (
            np.loadtxt(archive.extractfile(f"{sample}/{table}.csv"), delimiter=",", skiprows=1)
            for table in ("nodes", "transactions")
        )
    ends, day = transfers[:, :2].T.astype(int), FIRST_DAY + transfers[:, 3].astype(np.int64)
    rows = Transactions.of(
        *(each.astype(str).tolist() for each in (np.arange(len(day)), *ends)),
        ts_us=day * DAY_US,
        amount=transfers[:, 2] if amounts else np.nan,
        label=np.isin(ends, nodes[nodes[:, 1] == 1, 0]).all(0).astype(np.int8),
    )
    return [Window(int(index), rows.take(day == index)) for index in np.unique(day)]
