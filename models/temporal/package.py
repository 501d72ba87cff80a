"""The one place that imports torch_geometric_temporal."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from eddywatch.stream.errors import EddywatchError

PACKAGE = "torch_geometric_temporal"


def import_temporal() -> ModuleType:
    """The package. After this call a plain `import torch_geometric_temporal` works too.

    It imports torch_sparse, which must be compiled, for the sake of one annotation. Where that is
    not installed, PyG's own `SparseTensor` stands in for the length of the import.
    """
    if find_spec(PACKAGE) is None:
        raise EddywatchError(
            f"This needs {PACKAGE}, eddywatch's extra `temporal`. With uv, run "
            "`uv sync --extra temporal` in eddywatch's checkout. With pip, run "
            '`pip install --no-deps "torch-geometric-temporal>=0.56.2,<0.57"`: '
            "eddywatch has already installed all that it needs."
        )
    if PACKAGE in sys.modules or find_spec("torch_sparse"):
        return import_module(PACKAGE)

    from torch_geometric.typing import SparseTensor  # first, or PyG would trust the stand-in

    stand_in = sys.modules["torch_sparse"] = ModuleType("torch_sparse")
    vars(stand_in)["SparseTensor"] = SparseTensor
    try:
        return import_module(PACKAGE)
    finally:
        del sys.modules["torch_sparse"]
