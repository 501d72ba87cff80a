"""The example package of detectors, installed in a folder of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.files import tool

EXAMPLE = Path(__file__).parents[1] / "examples" / "plugin"


@pytest.fixture(scope="session")
def example_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(EXAMPLE, folder / "source")
    install = [tool("uv"), "pip", "install", "--python", sys.executable, "--target", "site"]
    subprocess.run([*install, "./source"], cwd=folder, check=True, capture_output=True)
    return folder / "site"


@pytest.fixture
def example_installed(example_site, monkeypatch):
    monkeypatch.syspath_prepend(example_site)
