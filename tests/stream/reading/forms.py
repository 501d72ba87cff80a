"""Puts the same records on a topic or into a file, and reads them back."""

import csv
import json
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from eddywatch.stream.reading import Fields, History, TransactionDecoder

NOON = "2026-03-01T12:00:00Z"
NOON_US = 1_772_366_400_000_000
CLEAN = {"id": "t-1", "src": "A", "dst": "B", "amount": 950.0, "ts": NOON}
FILE_FORMS = ["csv", "jsonl", "parquet"]
FORMS = ["topic", *FILE_FORMS]


@dataclass
class Outcome:
    records: list
    rejects: list

    def column(self, name):
        return [record[name] for record in self.records]


def decode(*values, record_ts_us=NOON_US, **settings):
    values = [json.dumps(each).encode() if isinstance(each, dict) else each for each in values]
    positions = [f"transactions/0/{offset}" for offset in range(len(values))]
    return TransactionDecoder(Fields(**settings)).decode(
        values, positions, [record_ts_us] * len(values)
    )


def write(path, records):
    if path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(records[0]))
            writer.writeheader()
            writer.writerows(records)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:
        columns = {name: _typed([each[name] for each in records]) for name in records[0]}
        pq.write_table(pa.table(columns), path)
    return path


def load(path, **settings):
    with History(path, Fields(**settings)) as history:
        assert history.read == history.usable + history.rejected + history.skipped
        records = [record for batch in history.batches() for record in batch.records()]
        return Outcome(records, list(history.rejects()))


def _typed(values):
    """A Parquet column has one type, so a mixture is text."""
    try:
        if len({type(value) for value in values} - {type(None)}) == 1:
            return pa.array(values)
    except OverflowError:
        return pa.array(values, pa.decimal128(38))
    return pa.array([None if value is None else str(value) for value in values], pa.string())
