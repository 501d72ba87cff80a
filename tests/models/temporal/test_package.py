import sys
import tomllib

import pytest
import torch_geometric.typing

from eddywatch.models.dyngcn import Architecture
from eddywatch.models.temporal import (
    GCNGRU,
    EvolveGCN,
    export_file,
    export_windows,
    import_temporal,
)
from eddywatch.stream.errors import EddywatchError


def test_the_real_package_imports_and_no_stand_in_is_left_behind():
    package = import_temporal()
    assert package.EvolveGCNH.__module__ == "torch_geometric_temporal.nn.recurrent.evolvegcnh"
    assert import_temporal() is package
    assert ("torch_sparse" in sys.modules) == torch_geometric.typing.WITH_TORCH_SPARSE


@pytest.mark.parametrize(
    "use",
    [
        import_temporal,
        lambda: GCNGRU(Architecture.paper(4)),
        lambda: EvolveGCN(Architecture.paper(4), "H", carried=True),
        lambda: export_file("not-even-opened.csv"),
        lambda: export_windows([], 1, 0),
    ],
)
def test_without_the_extra_the_error_says_how_to_get_it(use, monkeypatch, pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    [requirement] = project["optional-dependencies"]["temporal"]
    monkeypatch.setitem(sys.modules, "torch_geometric_temporal", None)
    with pytest.raises(EddywatchError) as refusal:
        use()
    assert "`uv sync --extra temporal` in eddywatch's checkout" in str(refusal.value)
    assert f'`pip install --no-deps "{requirement}"`' in str(refusal.value)
