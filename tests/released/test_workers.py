"""A checkpoint of format 1 that two workers wrote, opened by other numbers of workers."""

import csv

import pytest
import torch

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.service.checkpointing.checkpointer import Checkpointer
from eddywatch.consumers.service.checkpointing.parts import load_own_part
from eddywatch.consumers.settings import EngineSettings
from eddywatch.consumers.storage.checkpoints import Checkpoints
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.stream.distributed.shards import owner_of
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import EDGE_LIFETIME, Transactions, Window, keys_of
from eddywatch.stream.windowing.buffer import held_in
from tests.released.test_service import RELEASED, unzipped


@pytest.fixture
def storage(tmp_path):
    for file in (RELEASED / "workers-1").glob("*.gz"):
        unzipped(file, tmp_path / "state" / file.stem)
    unzipped(RELEASED / "model-1" / f"{FILE_NAME}.gz", tmp_path / "model" / FILE_NAME)
    storage = Checkpoints(tmp_path / "state")
    storage.save_model(Model.load(tmp_path / "model"))
    return storage


@pytest.fixture
def history():
    """Its transactions by their window."""
    with (RELEASED / "model-1" / "history.csv").open() as file:
        rows = [row | {"amount": float(row["amount"])} for row in csv.DictReader(file)]
    paid = Transactions.from_records(rows)
    indexes = paid["ts_us"] // DAY_US
    return {index: paid.take(indexes == index) for index in sorted({*indexes.tolist()})}


def loaded_by_one_process(storage):
    (name,) = storage.names()
    return Checkpointer(storage, background=None, metrics=None, now_us=None).load(name)


def assert_whole(parts, history, closed):
    """A live transaction is with the owners of both its accounts. It counts at its sender's."""
    accounts, live = [], []
    for rank, part in enumerate(parts):
        graph = part["runner"]["graph"]
        assert (owner_of(graph["accounts"]["keys"], len(parts)) == rank).all()
        accounts += graph["accounts"]["keys"].tolist()
        paid = Transactions.from_bytes(graph["live"]["transactions"])
        for end in "src_key", "dst_key":
            is_own = owner_of(torch.tensor(paid[end]), len(parts)).numpy() == rank
            live += [(id, end) for id in paid["id"][is_own]]

    def between(first, last):
        return Transactions.concat([history[n] for n in history if first <= n <= last])

    scored, waiting = between(0, closed), between(closed + 1, max(history))
    latest = between(closed - EDGE_LIFETIME + 1, closed)
    assert len(scored) > len(latest) > len(waiting) > 0
    assert sorted(accounts) == sorted(keys_of([*{*scored["src"], *scored["dst"]}]))
    assert sorted(live) == sorted((id, e) for id in latest["id"] for e in ("src_key", "dst_key"))
    assert sorted(id for part in parts for id in held_in(part)["id"]) == sorted(waiting["id"])


def test_one_process_opens_it_whole(storage, history):
    state, _ = loaded_by_one_process(storage)
    part = {"held": state["buffer"]["held"], "runner": state["engine"]["runner"]}
    assert_whole([part], history, state["buffer"]["closed"])


@pytest.mark.parametrize("workers", [2, 3])
def test_several_workers_open_it_whole_between_them(storage, history, workers):
    (name,), (state, _) = storage.names(), loaded_by_one_process(storage)
    saved = name, state["token"], state["workers"]
    parts = [load_own_part(storage, *saved, rank, workers) for rank in range(workers)]
    assert sum(bool(part["held"]) for part in parts) == state["workers"] == 2
    assert_whole(parts, history, state["buffer"]["closed"])


def test_one_process_scores_what_was_waiting_as_if_it_had_seen_it_all(storage, history):
    state, model = loaded_by_one_process(storage)
    settings = EngineSettings(detectors="specae,patterns", pair_memory=10, device="cpu")
    unbroken, resumed = (Engine(settings, DAY_US, each) for each in (model, None))
    resumed.restore(state["engine"], model)
    for window in map(Window, history, history.values()):
        (expected,) = unbroken.push(window)
        if window.index > state["buffer"]["closed"]:
            assert resumed.push(window)[0].score == pytest.approx(expected.score, abs=1e-4)
