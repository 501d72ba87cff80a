"""The drill, from Python and from the command line."""

import json

import pyarrow.parquet
import pytest
from click.testing import CliRunner

from eddywatch.consumers.cli import eddywatch
from eddywatch.consumers.evaluation.drill import Drill
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions
from eddywatch.stream.typologies import scheme
from eddywatch.stream.typologies.registry import built_in
from eddywatch.stream.typologies.scene import HOUR, Leg


@pytest.fixture(scope="module")
def quick(plain_model):
    return plain_model.only(["arrival", "patterns"])


def drill_of(village, model, **settings):
    days, chosen = village[0][:40], EngineSettings(device="cpu", **settings)
    return Drill(lambda: days, chosen, DAY_US, days[30].index, model)


def test_it_tells_a_glaring_scheme_from_an_ordinary_payment(village, quick, monkeypatch):
    monkeypatch.setattr(scheme, "_EVASIVE_SHARE", 0)

    def glaring(scene):
        ring = scene.accounts(4)
        return [Leg(ring[hop - 1], ring[hop], 900_000 - hop, hop * HOUR) for hop in range(4)]

    def ordinary(scene):
        ((payer, _),), (shop,) = scene.victims(1), scene.merchants(1)
        return [Leg(payer, shop, 25.0, 0)]

    drill = drill_of(village, quick, alert_rate=0.02)
    result = drill.run({"glaring": glaring, "ordinary": ordinary}, schemes=40)
    caught, missed = result.by_typology.values()
    assert caught.caught > 0.8 * caught.schemes > 0
    assert missed.caught < 0.2 * missed.schemes
    assert caught.on_arrival + caught.at_window_close == caught.caught
    assert 0 <= caught.median_delay_s < 24 * 3600
    assert result.overall.schemes == caught.schemes + missed.schemes >= 40
    assert result.by_evasion == {"none": result.overall}
    assert result == drill.run({"glaring": glaring, "ordinary": ordinary}, schemes=40)


def test_nothing_is_caught_where_nothing_may_alert(village, quick):
    result = drill_of(village, quick, alert_threshold=1).run(built_in(), schemes=3)
    assert (result.overall.caught, result.overall.median_delay_s) == (0, None)


def test_one_window_is_refused(village, quick):
    with pytest.raises(EddywatchError, match="several windows"):
        Drill(lambda: village[0][:1], EngineSettings(), DAY_US, village[0][0].index, quick)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_command_reports_each_kind_and_what_it_does_not_test(village, tmp_path, flags):
    table = Transactions.concat([each.transactions for each in village[0][:12]]).table
    table = table.select(["id", "src", "dst", "amount", "ts_us"]).rename_columns({"ts_us": "ts"})
    pyarrow.parquet.write_table(table, path := tmp_path / "history.parquet")
    command = ["drill", str(path), "--window", "1d", "--detectors", "patterns", "--device", "cpu"]
    done = CliRunner().invoke(eddywatch, [*command, "--alert-rate", "0.02", *flags])
    assert done.exit_code == 0, done.output
    assert "only the kinds of fraud in the library" in " ".join(done.stdout.split())
    if flags:
        result = json.loads(done.stdout)
        for group in "by_typology", "by_evasion":
            assert sum(each["schemes"] for each in result[group].values()) == 60
    else:
        assert all(word in done.stdout for word in ("cycle", "evasion: dust", "median delay"))
