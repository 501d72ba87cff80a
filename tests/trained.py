"""A small simulated town and two models of it, trained once for the whole test session."""

import pytest
from filelock import FileLock

from eddywatch.consumers.alerts.issued import issued
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.settings import DETECTOR_NAMES, EngineSettings
from eddywatch.models.model import Model
from eddywatch.models.training.descent import Descent
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.state import pack, unpack
from eddywatch.stream.times import DAY_US
from tests.streams import town


def engine_for(model=None, *, window_us=DAY_US, background=None, **settings):
    settings = EngineSettings(**{"device": "cpu"} | settings)
    return Engine(settings, window_us, model, background=background)


def run(engine, windows):
    return [result for window in windows for result in engine.push(window)] + engine.finish()


def alerts_of(results):
    return [alert for result in results for alert in result.alerts]


def recorded(alerts):
    """The decision, as the journal has it."""
    return {each.payment_key: each.stage for each in issued(alerts)}


def remembering(model, accounts=None, pairs=None, horizon_us=None):
    """The model, as if it had been trained with this memory."""
    memory = {"accounts": accounts, "pairs": pairs, "horizon_us": horizon_us}
    return Model(pack(unpack(model.data) | {"memory": memory}))


def with_window(model, window_us):
    """The model, as if it had been trained on such windows. The arrival pass cannot tell."""
    return Model(pack(unpack(model.data) | {"window_us": window_us}))


def without_arrival_pass(model):
    """The model as format 1 had it: it has patterns, and scores only when a window closes."""
    model = model.only([name for name in model.detectors if name not in ("arrival", "schemes")])
    return Model(pack(unpack(model.data) | {"arrival": None}))


def _trained(windows, path, use_labels):
    """By the first of the session's processes that needs it."""
    recipe = Recipe(DAY_US, 2 * DAY_US, DETECTOR_NAMES, descent=Descent(epochs=6))
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            plan = Plan.of(lambda: windows, use_labels=use_labels)
            train(lambda: windows, recipe, plan).save(path)
    return Model.load(path)


@pytest.fixture(scope="session")
def session_folder(tmp_path_factory, worker_id):
    """Shared by all of the session's processes."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session")
def village():
    """Fifty labelled days, and each transaction's scheme. The models know the first thirty."""
    return town(seed=11, people=300, days=50, scheme_rate=3)


@pytest.fixture(scope="session")
def plain_model(village, session_folder):
    return _trained(village[0][:30], session_folder / "plain", use_labels=False)


@pytest.fixture(scope="session")
def labelled_model(village, session_folder):
    return _trained(village[0][:30], session_folder / "labelled", use_labels=True)


@pytest.fixture(params=["plain_model", "labelled_model"])
def model(request):
    return request.getfixturevalue(request.param)
