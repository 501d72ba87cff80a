"""The one place that imports torch_geometric_temporal."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from eddywatch.stream.errors import EddywatchError

PACKAGE = "torch_geometric_temporal"


def import_temporal() -> ModuleType:
    """Imports torch_geometric_temporal, whether or not torch_sparse is installed.

    The package imports torch_sparse, which must be compiled, for the sake of one annotation. Where
    that is missing, PyG's own `SparseTensor` stands in during the import. After this call a plain
    `import torch_geometric_temporal` works too.

    Returns:
        The package.

    Raises:
        EddywatchError: If the extra `temporal` is not installed.

    Example:
        >>> from eddywatch.models.temporal import import_temporal
        >>> import_temporal().TGCN(in_channels=4, out_channels=8).out_channels
        8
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
