"""A mistake gets a message that names its cause."""

import pytest
import torch

from eddywatch.models.static import Alarm, Detector, Dominant, Done, FdGars
from eddywatch.stream.errors import EddywatchError
from tests.models.static.graphs import random_graph


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("x", None, "x: expected a tensor .* got NoneType"),
        ("x", torch.ones(120), r"x: expected a tensor .* \[120\]"),
        ("x", torch.ones(0, 6), "at least one of each"),
        ("x", torch.ones(120, 6).fill_diagonal_(torch.nan), "nan at node 0, column 0"),
        ("x", torch.ones(120, 6).cfloat(), "expected real features"),
        ("x", torch.ones(120, 6).double() * 1.7e308, r"within ±1e\+150, got 1.7e\+308 at node 0"),
        ("edge_index", torch.eye(120).to_sparse(), "got a sparse one"),
        ("edge_index", None, "edge_index: expected an integer tensor"),
        ("edge_index", torch.ones(2, 3), "got torch.float32"),
        ("edge_index", torch.ones(3, 2).long(), r"\[2, edges\], got torch.int64 \[3, 2\]"),
        ("edge_index", torch.tensor([[0], [120]]), "node 120 is out of range.* 0 to 119"),
        ("edge_index", torch.tensor([[-1], [0]]), "node -1 is out of range"),
        ("n_id", torch.arange(3), r"n_id: expected an integer tensor \[120\]"),
        ("y", None, "y: expected a tensor"),
        ("y", torch.zeros(120), "needs both classes.* 40 normal and 0 anomalous"),
        ("y", torch.full((120,), -1), "at least one node to learn from"),
        ("y", torch.arange(120), "y: expected 0 .* got 3"),
        ("train_mask", torch.arange(5), "train_mask: expected a boolean tensor"),
        ("val_mask", torch.ones(120).bool(), "node 0 is in both"),
    ],
)
def test_a_malformed_graph(field, value, cause):
    data = random_graph()
    setattr(data, field, value)
    with pytest.raises(EddywatchError, match=cause):
        FdGars(steps=1).fit(data)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"width": 0}, "width: expected a whole number from 1"),
        ({"layers": 2.5}, "layers: expected a whole number"),
        ({"alpha": 1.5}, "alpha: expected a number from 0.0 to 1.0, got 1.5"),
        ({"views": [[0], [6]]}, "columns from 0 to 5"),
        ({"views": [[0], []]}, "none empty"),
        ({"views": [0, 1, 2]}, "views: expected lists of columns"),
        ({"seed": None}, "seed: expected a whole number"),
        ({"view_weights": [1, 1, torch.nan]}, "view_weights: expected finite"),
        ({"view_weights": [1]}, "one for each of 3 views"),
    ],
)
def test_a_bad_setting(settings, cause):
    with pytest.raises(EddywatchError, match=cause):
        Alarm(**settings).fit(random_graph())


def test_boolean_features_and_inference_mode_are_no_mistakes():
    data = random_graph()
    data.x = (data.x > 0).float()
    expected = FdGars(steps=2).fit(data).score(data)
    with torch.inference_mode():
        data = data.clone().update({"x": data.x.bool()})
        assert torch.equal(FdGars(steps=2).fit(data).score(data), expected)


def test_scoring_before_a_fit_or_after_one_that_failed():
    data, detector = random_graph(), FdGars()
    with pytest.raises(EddywatchError, match="has not been fitted"):
        detector.score(data)
    data.y[:] = 0
    with pytest.raises(EddywatchError, match="both classes"):
        detector.fit(data)
    with pytest.raises(EddywatchError, match="has not been fitted"):
        detector.score(data)


def test_scoring_other_features():
    data = random_graph()
    detector = Dominant(steps=1).fit(data)
    data.x = data.x[:, :4]
    with pytest.raises(EddywatchError, match=r"expected the 6 features .* got 4"):
        detector.score(data)


def test_loading_something_else(tmp_path):
    state = Dominant(steps=1).fit(random_graph()).state()
    with pytest.raises(EddywatchError, match="of format 1, got 'dominant' of format 2"):
        Detector.from_state(state | {"format": 2})
    with pytest.raises(EddywatchError, match="expected a saved Done"):
        Done.from_state(state)
    (tmp_path / "notes").write_text("not a detector")
    with pytest.raises(EddywatchError, match=r"cannot read a detector from .*notes"):
        Detector.load(tmp_path / "notes")
