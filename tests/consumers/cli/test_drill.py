"""The drill, from Python and from the command line."""

import json
from dataclasses import replace
from importlib.metadata import EntryPoint

import pytest

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.cli import drilling
from eddywatch.consumers.evaluation import drill
from eddywatch.consumers.evaluation.drill import Drill
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.times import DAY_US
from eddywatch.stream.typologies import registry, scheme
from eddywatch.stream.typologies.evasions import EVASIONS
from eddywatch.stream.typologies.scene import DAY, HOUR, Leg
from tests.trained import without_arrival_pass

QUICK = "--window 1d --detectors patterns --device cpu"


def glaring(scene):
    ring = scene.accounts(4)
    return [Leg(ring[hop - 1], ring[hop], 900_000 - hop, hop * HOUR) for hop in range(4)]


def ordinary(scene):
    ((payer, _),), (shop,) = scene.victims(1), scene.merchants(1)
    return [Leg(payer, shop, 25.0, 0)]


@pytest.fixture(scope="module")
def quick(plain_model):
    return plain_model.only(["arrival", "patterns"])


@pytest.fixture
def as_written(monkeypatch):
    """Schemes get no evasion, and keep the times that their typology gives."""
    monkeypatch.setattr(scheme, "_EVASIVE_SHARE", 0)
    monkeypatch.setattr(scheme, "_IN_RHYTHM_SHARE", 0)


@pytest.fixture
def history(eddywatch, monkeypatch):
    monkeypatch.setattr(drill, "_MOST_ROUNDS", 2)
    assert eddywatch("simulate --out town.csv --people 150 --days 14 --scheme-rate 3")[0] == 0


def drill_of(days, model, drilled=10, **settings):
    chosen = EngineSettings(device="cpu", **settings)
    return Drill(lambda: days, chosen, DAY_US, days[-drilled].index, model)


@pytest.mark.usefixtures("as_written")
def test_it_tells_a_glaring_scheme_from_an_ordinary_payment(village, quick):
    typologies = {"glaring": glaring, "ordinary": ordinary}
    result = drill_of(village[0][20:40], quick, alert_rate=0.02).run(typologies, schemes_each=12)
    caught, missed = result.by_typology.values()
    assert caught.caught > 0.8 * caught.schemes > 0
    assert missed.caught < 0.2 * missed.schemes
    assert caught.on_arrival + caught.at_window_close == caught.caught
    assert result.overall.schemes == caught.schemes + missed.schemes >= 24
    assert result.by_evasion["none"] == result.overall
    assert (result.by_evasion["dust"].schemes, result.trained_on) == (0, 0)


def test_a_seed_repeats_and_another_plants_other_schemes(village, quick):
    first, again, other = (
        drill_of(village[0][26:34], quick, 4, alert_rate=0.02, seed=seed).run(
            registry.built_in(), schemes_each=1
        )
        for seed in (1, 1, 2)
    )
    assert first == again
    assert first.by_typology != other.by_typology


@pytest.mark.usefixtures("as_written")
def test_the_delay_runs_from_the_first_payment_that_is_not_cover_to_the_alert(village, quick):
    def late(scene):
        """Its only conspicuous payments come a day after its first, and all in one moment."""
        (cover,), (first,) = ordinary(scene), ordinary(scene)
        ring = [leg._replace(at=2 * DAY) for leg in glaring(scene)]
        return [cover._replace(is_cover=True), first._replace(at=DAY), *ring]

    def catch(model):
        result = drill_of(village[0][20:40], model, alert_rate=0.02).run({"late": late}, None, 5)
        return result.overall

    early, closing = catch(quick), catch(without_arrival_pass(quick))
    assert (early.on_arrival > early.at_window_close, early.median_delay_s) == (True, 86_400)
    assert closing.at_window_close == closing.caught > 0
    assert 86_400 < closing.median_delay_s < 2 * 86_400


@pytest.mark.usefixtures("as_written")
def test_an_alert_that_was_held_back_is_as_late_as_its_release(village, quick, monkeypatch):
    def all_at_the_end(engine, windows):
        *earlier, last = push_each(engine, windows)
        alerts = [each | {"stage": "window"} for result in earlier for each in result.alerts]
        return [replace(last, index=last.index + 100, alerts=alerts)]

    push_each = drill.Engine.push_each
    monkeypatch.setattr(drill.Engine, "push_each", all_at_the_end)
    result = drill_of(village[0][26:34], quick, 4, alert_rate=0.02).run({"g": glaring}, None, 2)
    assert result.overall.median_delay_s > 100 * 86_400


@pytest.mark.parametrize("budget", [{"alert_rate": 0.004}, {"alerts_per_day": 1}])
def test_a_round_spends_what_it_earns_and_nothing_saved_before(village, quick, budget):
    def many(scene):
        return [leg for _ in range(30) for leg in glaring(scene)]

    result = drill_of(village[0][:40], quick, **budget).run({"many": many}, schemes_each=2)
    assert 10 <= result.budget <= 12
    assert result.budget / 2 < result.planted_alerts + result.other_alerts <= result.budget


def test_a_threshold_takes_the_place_of_the_budget(village, quick):
    result = drill_of(village[0][26:34], quick, 4, alert_threshold=1).run(
        {"any": ordinary}, None, 2
    )
    assert (result.budget, result.overall.caught, result.overall.median_delay_s) == (None, 0, None)


def test_the_allow_list_holds(village, quick):
    days = village[0][26:34]
    names = {name for each in days for name in each.transactions["src"]}
    everybody = AllowList(
        allow=[{"account": n, "reason": "ok", "expires": "2030-01-01"} for n in names]
    )
    prepared = drill_of(days, quick, 4, alert_rate=0.05)
    assert prepared.run({"glaring": glaring}, None, 2).other_alerts > 0
    assert prepared.run({"glaring": glaring}, everybody, 2).other_alerts == 0


@pytest.mark.usefixtures("history")
def test_the_command_prints_only_tallies_and_says_what_it_does_not_test(eddywatch):
    status, out, err = eddywatch(f"drill town.csv {QUICK}")
    assert status == 0, err
    kinds = registry.built_in().keys() - {"device_ring"}
    assert all(words in out for words in (*kinds, *EVASIONS, drilling.CAVEAT))
    assert "device_ring" not in out
    assert all(
        words in err for words in ("labels are not used", "under 4 alerts", "only 2 schemes")
    )
    assert "planted-" not in out + err
    assert "was trained on" not in err


@pytest.mark.usefixtures("as_written")
def test_it_says_how_many_schemes_were_sped_up_to_fit(village, quick, capsys):
    def slow(scene):
        return [leg._replace(at=30 * DAY * hop) for hop, leg in enumerate(glaring(scene))]

    typologies = {"glaring": glaring, "slow": slow}
    result = drill_of(village[0][30:40], quick, 5, alert_rate=0.02).run(typologies, schemes_each=4)
    assert 0 < result.sped_up == result.by_typology["slow"].schemes < result.overall.schemes
    drilling._warn(result)
    assert "were sped up" in capsys.readouterr().err


@pytest.mark.usefixtures("history")
def test_json_has_the_tallies_and_a_model_that_knows_the_history_is_pointed_out(eddywatch):
    assert eddywatch(f"train town.csv --out model --ignore-labels {QUICK}")[0] == 0
    status, out, err = eddywatch("drill town.csv --model model --alerts-per-day 3 --json")
    result = json.loads(out)
    assert (status, result["caveat"], result["budget"]) == (0, drilling.CAVEAT, 18)
    for group in "by_typology", "by_evasion":
        assert sum(each["schemes"] for each in result[group].values()) == 2
    assert result["trained_on"] == result["transactions"] > 0
    assert "was trained on" in err


@pytest.mark.usefixtures("history")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tiny.csv", "at least 1,000 transactions, and this history has 2."),
        ("town.csv --window 400d", "in its first window of 400d"),
    ],
)
def test_a_history_that_is_too_short_is_refused(eddywatch, tmp_path, arguments, message):
    (tmp_path / "tiny.csv").write_text("src,dst,ts\nA,B,2026-03-01\nB,C,2026-03-02\n")
    status, out, err = eddywatch(f"drill {arguments}")
    assert (status, out, message in err) == (1, "", True), err


@pytest.mark.usefixtures("history")
@pytest.mark.parametrize("value", ["nowhere:mine", "math:sqrt"])
def test_a_broken_typology_is_named_before_any_training(eddywatch, monkeypatch, value):
    installed = [EntryPoint("mine", value, registry.GROUP)]
    monkeypatch.setattr(registry, "entry_points", lambda group: installed)
    monkeypatch.setattr(registry, "built_in", dict)
    monkeypatch.setattr(drilling, "typologies", registry.typologies.__wrapped__)
    monkeypatch.setattr(drill, "train", pytest.fail)
    status, _, err = eddywatch(f"drill town.csv {QUICK}")
    assert (status, "typology" in err, "mine" in err) == (1, True, True), err
