import os
from pathlib import Path

import hypothesis
import pytest
import torch

pytest_plugins = [
    "tests.brokers",
    "tests.example_package",
    "tests.object_store",
    "tests.trained",
    "tests.workers",
]


hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None)
hypothesis.settings.load_profile("repeatable")


def pytest_xdist_auto_num_workers(config):
    """The whole suite runs in several one-thread processes, and named tests in this one."""
    if config.args_source is pytest.Config.ArgsSource.ARGS:
        return 0
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile the package
    return min(os.cpu_count() + 1, 4)  # one is usually waiting for its broker


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("cuda"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets. CONTRIBUTING.md says where to get them."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("PUBLIC_DATA", default))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no public data in {folder}")
    return folder


@pytest.fixture
def short_look_ahead(monkeypatch):
    """So that a backlog of a hundred records is scored piece by piece, as a large one is."""
    monkeypatch.setattr("eddywatch.stream.windowing.buffer.LOOK_AHEAD", 8)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)
