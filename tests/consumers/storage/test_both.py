"""What holds for checkpoints in a folder and in an object store alike."""

import numpy as np
import pytest
from pyarrow.fs import FileSelector, LocalFileSystem, SubTreeFileSystem

from eddywatch.consumers.storage.checkpoint_file import Damaged
from eddywatch.consumers.storage.checkpoints import Checkpoints
from tests.consumers.toys import ToyModel

STATE = {"rows": np.arange(100)}
SHARDS = range(128, 256)
PART = "1.a.shards-0128-0255.part"


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    """The store, and its files as another program sees them."""
    if request.param == "folder":
        files = SubTreeFileSystem(str(tmp_path), LocalFileSystem())
        return Checkpoints(tmp_path, ToyModel.load), files
    s3 = request.getfixturevalue("s3")
    return Checkpoints(s3.url, ToyModel.load), s3.files


def listed(files):
    return sorted(each.base_name for each in files.get_file_info(FileSelector("")))


def test_a_checkpoint_its_model_and_its_parts_come_back_in_another_process(place):
    store, _ = place
    assert store.names() == []
    store.save("1", STATE, None)
    store.save("2", STATE, ToyModel("m"))
    store.save_part("2", "a", SHARDS, {"rows": np.arange(3)})
    reopened = Checkpoints(store.folder, ToyModel.load)
    state, model = reopened.load("2")
    assert reopened.names() == ["2", "1"]
    assert (state["rows"].tolist(), model) == (list(range(100)), ToyModel("m"))
    assert reopened.load_part("2", "a", SHARDS)["rows"].tolist() == [0, 1, 2]


def test_a_part_belongs_to_one_attempt_and_one_run_of_shards(place):
    store, _ = place
    store.save_part("1", "a", SHARDS, STATE)
    assert store.has_part("1", "a", SHARDS)
    for other in ("2", "a", SHARDS), ("1", "b", SHARDS), ("1", "a", range(128, 192)):
        assert not store.has_part(*other)
        assert store.load_part(*other) is None


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:-99] + b"!" + data[-98:]],
    ids=["empty", "torn", "changed"],
)
def test_a_damaged_part_is_passed_over_with_a_warning(place, damage, caplog):
    store, files = place
    store.save_part("1", "a", SHARDS, STATE)
    data = files.open_input_file(PART).read()
    with files.open_output_stream(PART) as file:
        file.write(damage(data))
    assert store.load_part("1", "a", SHARDS) is None
    assert f"{store.folder}/{PART}" in caplog.text


def test_a_lost_model_spoils_its_checkpoint_until_it_is_saved_again(place):
    store, files = place
    store.save("1", STATE, ToyModel("m"))
    files.delete_file("model-m/id")
    assert store.load("1") is None
    store.save_model(ToyModel("m"))
    assert store.load("1")[1] == ToyModel("m")
    with pytest.raises(Damaged, match="has no model-other"):
        store.load_model("other")


def test_a_model_that_is_removed_is_gone_and_no_other_is(place):
    store, files = place
    for model_id in "m", "mm":
        store.save_model(ToyModel(model_id))
    store.remove_model("m")
    store.remove_model("never saved")
    assert (store.model_ids(), listed(files)) == (["mm"], ["model-mm"])
    assert store.load_model("mm") == ToyModel("mm")


def test_removing_a_checkpoint_takes_the_parts_of_all_its_attempts(place):
    store, files = place
    store.save("1", STATE, None)
    for name, token in ("1", "a"), ("1", "b"), ("11", "a"):
        store.save_part(name, token, SHARDS, STATE)
    store.remove(["1", "never saved"])
    assert listed(files) == [f"1{PART}"]


def test_pruning_keeps_the_parts_of_the_last_three_and_of_one_still_being_written(place):
    store, files = place
    for name in "123456":
        store.save_part(name, "a", SHARDS, STATE)
    store.prune()
    assert len(listed(files)) == 6
    for name in "2345":
        store.save(name, STATE, ToyModel("m"))
    store.prune()
    assert store.names() == ["5", "4", "3"]
    assert [name for name in "123456" if store.has_part(name, "a", SHARDS)] == list("3456")
    assert store.load("3")[1] == ToyModel("m")
