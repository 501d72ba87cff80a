"""A checkpoint of format 1 that two workers wrote, opened by other numbers of workers."""

import csv

import pytest

from eddywatch.consumers.engine import Engine
from eddywatch.consumers.service.checkpointing.checkpointer import Checkpointer
from eddywatch.consumers.service.checkpointing.parts import SavedParts
from eddywatch.consumers.settings import EngineSettings
from eddywatch.consumers.storage.checkpoints import Checkpoints
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.stream.distributed.shards import owner_of, shards_of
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
    return Checkpointer(storage, writer=None, metrics=None, now_us=None).load(name)


def between(history, first, last):
    return Transactions.concat([history[n] for n in history if first <= n <= last])


def assert_whole(runners, history, closed):
    """A live edge is with the owners of both its accounts."""
    accounts, live = [], []
    for rank, runner in enumerate(runners):
        graph = runner["graph"]
        assert (owner_of(graph["accounts"]["keys"], len(runners)) == rank).all()
        accounts += graph["accounts"]["keys"].tolist()
        for end, keys in enumerate(graph["edges"]["ends"]):
            ids = graph["edges"]["ids"][owner_of(keys, len(runners)) == rank]
            live += [(id, end) for id in ids.tolist()]

    scored = between(history, 0, closed)
    latest = between(history, closed - EDGE_LIFETIME + 1, closed)
    assert len(scored) > len(latest) > 0
    assert sorted(accounts) == sorted(keys_of([*{*scored["src"], *scored["dst"]}]))
    assert sorted(live) == sorted((id, end) for id in latest["id_key"].tolist() for end in (0, 1))


def test_one_process_opens_it_whole(storage, history):
    state, _ = loaded_by_one_process(storage)
    assert_whole([state["engine"]["runner"]], history, state["buffer"]["closed"])


def test_the_leader_takes_over_the_records_that_both_workers_held(storage, history):
    state, _ = loaded_by_one_process(storage)
    waiting = between(history, state["buffer"]["closed"] + 1, max(history))
    assert sorted(held_in(state["buffer"])["id"]) == sorted(waiting["id"]) != []


@pytest.mark.parametrize("workers", [2, 3])
def test_several_workers_open_it_whole_between_them(storage, history, workers):
    (name,), (state, _) = storage.names(), loaded_by_one_process(storage)
    parts = SavedParts.of(name, state)
    runners = [parts.load_runner(storage, shards_of(each, workers)) for each in range(workers)]
    assert_whole(runners, history, state["buffer"]["closed"])


def test_one_process_scores_what_was_waiting_as_if_it_had_seen_it_all(storage, history):
    state, model = loaded_by_one_process(storage)
    settings = EngineSettings(detectors="specae,patterns", pair_memory=10, device="cpu")
    unbroken, resumed = (Engine(settings, DAY_US, each) for each in (model, None))
    resumed.restore(state["engine"], model)
    for window in map(Window, history, history.values()):
        (expected,) = unbroken.push(window)
        if window.index > state["buffer"]["closed"]:
            scores = resumed.push(window)[0].detectors["specae"]
            assert scores == pytest.approx(expected.detectors["specae"], abs=1e-4)
