"""A model of format 1, as the first release wrote it."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest

from eddywatch.consumers.engine.setup import load_model
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models.model import FILE_NAME, Model
from eddywatch.stream.reading import Fields, History
from eddywatch.stream.times import DAY_US
from tests.trained import engine_for, run

RELEASED = Path(__file__).parent / "model-1"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(gzip.decompress((RELEASED / f"{FILE_NAME}.gz").read_bytes()))
    return tmp_path


def test_it_keeps_its_id_and_so_do_the_models_made_from_it(folder):
    """A journal names them by these."""
    model = Model.load(folder)
    ids = model.id, model.only(["specae"]).id, model.with_threshold(500.0).id
    assert ids == ("98a19522226b", "a9614155898f", "e5d43a803a4e")
    model.save(folder / "again")
    assert Model.load(folder / "again") == model


def test_it_scores_as_it_did_with_the_memory_that_is_set(folder):
    model = load_model(folder, EngineSettings(pair_memory=10), DAY_US)
    with History(RELEASED / "history.csv", Fields()) as history:
        windows = list(history.windows(DAY_US))
    as_set, by_default = (
        np.concatenate([each.score for each in run(engine_for(model, **memory), windows)])
        for memory in ({"pair_memory": 10}, {})
    )
    released = pyarrow.csv.read_csv(RELEASED / "scores.csv")["score"]
    np.testing.assert_allclose(as_set, released, atol=1e-4)
    assert not np.allclose(by_default, released, atol=1e-4)
