"""Every example in a docstring runs, and prints what it shows."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

PACKAGES = ("eddywatch.stream", "eddywatch.models", "eddywatch.consumers")


def modules_with_examples():
    """Found by their source, so that collecting the tests imports none of them."""
    for package in PACKAGES:
        root = Path(import_module(package).__file__).parent
        for file in sorted(root.rglob("*.py")):
            if ">>> " in file.read_text(encoding="utf-8"):
                parts = file.relative_to(root).with_suffix("").parts
                yield ".".join([package, *parts]).removesuffix(".__init__")


def test_the_search_reaches_into_folders():
    assert "eddywatch.stream.reading.history" in modules_with_examples()


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_the_examples_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    failed, attempted = doctest.testmod(import_module(name), verbose=False, optionflags=flags)
    assert attempted, "doctest found none of the module's examples"
    assert not failed, "the captured output shows the failures"
