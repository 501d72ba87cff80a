import csv
import json

import pytest
from pyarrow import parquet

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.simulator.files import write
from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.simulation import simulate


def read_csv(path):
    rows = csv.DictReader(path.read_text().splitlines())
    return [row | {"amount": float(row["amount"]), "label": int(row["label"])} for row in rows]


READERS = {
    "out.csv": read_csv,
    "OUT.CSV": read_csv,
    "out.jsonl": lambda path: [json.loads(line) for line in path.read_text().splitlines()],
    "out.parquet": lambda path: parquet.read_table(path).to_pylist(),
}


@pytest.fixture(scope="module")
def days():
    return list(simulate(SimulationSettings(people=100, days=5, scheme_rate=20)))


@pytest.mark.parametrize("name", READERS)
def test_each_format_holds_every_transaction(days, tmp_path, name):
    write(iter(days), tmp_path / name)
    rows = READERS[name](tmp_path / name)
    assert list(rows[0]) == ["id", "src", "dst", "amount", "ts", "label", "scheme"]
    assert {row["label"] for row in rows} == {0, 1}
    assert rows == [
        record | {"label": int(scheme != ""), "scheme": scheme}
        for day in days
        for record, scheme in zip(day.transactions.records(), day.scheme, strict=True)
    ]
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("out.xlsx", r"\.csv"), ("missing/out.csv", "No such file"), ("folder.csv", "a folder")],
)
def test_a_bad_path_is_refused_before_any_work(days, tmp_path, name, cause):
    (tmp_path / "folder.csv").mkdir()
    unread = iter(days)
    with pytest.raises(EddywatchError, match=f"{name}.*{cause}"):
        write(unread, tmp_path / name)
    assert len(list(unread)) == len(days)


def test_an_interrupted_write_leaves_the_old_file(days, tmp_path):
    def interrupted():
        yield days[0]
        raise KeyboardInterrupt

    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write(interrupted(), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
