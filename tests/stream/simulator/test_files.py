import csv
import io
import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from eddywatch.stream.simulator.files import WRITERS, is_simulated
from eddywatch.stream.simulator.settings import SimulationSettings
from eddywatch.stream.simulator.simulation import simulate
from eddywatch.stream.transactions import Transactions


def read_csv(path):
    rows = csv.DictReader(path.read_text().splitlines())
    return [row | {"amount": float(row["amount"]), "label": int(row["label"])} for row in rows]


READERS = {
    "out.csv": read_csv,
    "out.jsonl": lambda path: [json.loads(line) for line in path.read_text().splitlines()],
    "out.parquet": lambda path: parquet.read_table(path).to_pylist(),
}


@pytest.fixture(scope="module")
def days():
    return list(simulate(SimulationSettings(people=100, days=5, scheme_rate=20)))


@pytest.mark.parametrize("name", READERS)
def test_each_format_holds_every_transaction(days, tmp_path, name):
    with (path := tmp_path / name).open("wb") as file:
        WRITERS[path.suffix](days, file)
    rows = READERS[name](tmp_path / name)
    assert list(rows[0]) == ["id", "src", "dst", "amount", "ts", "label", "scheme"]
    assert {row["label"] for row in rows} == {0, 1}
    assert rows == [
        record | {"label": int(scheme != ""), "scheme": scheme}
        for day in days
        for record, scheme in zip(day.transactions.records(), day.scheme, strict=True)
    ]


def written(suffix, days):
    WRITERS[suffix](days, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("suffix", WRITERS)
def test_it_knows_its_own_files_whatever_the_seed(days, suffix):
    others = simulate(SimulationSettings(people=200, days=10, scheme_rate=20), seed=7)
    assert is_simulated(io.BytesIO(written(suffix, days)))
    assert is_simulated(io.BytesIO(written(suffix, others)))


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("column", ["id", "src", "dst"])
def test_one_real_day_at_the_end_makes_it_a_real_history(days, suffix, column):
    table = days[-1].transactions.table
    names = pa.array(["A-1001"] * len(table), table[column].type)
    table = table.set_column(table.column_names.index(column), column, names)
    real = days[-1]._replace(transactions=Transactions(table))
    assert not is_simulated(io.BytesIO(written(suffix, [*days[:-1], real])))


@pytest.mark.parametrize("data", [b"PAR1", b"PAR1" + b"\0" * 99 + b"PAR1", b"\xff\0", b"{}\n"])
def test_other_files_are_not_its_own(data):
    assert not is_simulated(io.BytesIO(data))
