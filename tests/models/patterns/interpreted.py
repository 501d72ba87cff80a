"""The compiled searches, run by Python, so that a test can watch or replace their steps."""

import sys
from contextlib import contextmanager

import numpy as np
import pytest

from eddywatch.models.patterns.fans import FAN
from eddywatch.models.patterns.matches import MATCH
from tests.models.patterns.built_in import PATTERNS

_FOLDERS = ("eddywatch.models.patterns.", "eddywatch.stream.store.")


@contextmanager
def interpreted(**replacements):
    """Within it, compiled functions are plain ones, or those of the same names given here."""
    replacements |= {"FAN": np.dtype((np.record, FAN)), "fetch": lambda *_: None}
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        for module in [each for name, each in sys.modules.items() if name.startswith(_FOLDERS)]:
            for name, value in [*vars(module).items()]:
                if name in replacements or hasattr(value, "py_func"):
                    patch.setattr(module, name, replacements.get(name) or value.py_func)
        yield


def search(kind, batch, edges=None):
    """A pattern's matches. Call it within `interpreted`."""
    pattern, matches = PATTERNS[kind], np.zeros(len(batch), MATCH).view(np.recarray)
    edges = batch.log.edges.view(np.recarray) if edges is None else edges
    columns = edges, batch.positions, batch.features.view(np.recarray)
    type(pattern).search.py_func(*columns, batch.horizon_us, matches, *pattern.arguments)
    return matches
