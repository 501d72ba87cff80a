"""Reporting thresholds: their setting, and a change of it in the middle of a stream."""

import pytest
from pydantic import ValidationError

from eddywatch.consumers.service.recovery.compatibility import check_settings
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.fields import Fields
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.streams import Row, window_of
from tests.trained import alerts_of, engine_for, run


@pytest.mark.parametrize(
    ("given", "held"),
    [
        ("3000", 3000.0),
        ("jpy=1e6", "10000,JPY=1000000"),
        (" ¥=5, 3000 ,HUF=4000000", "3000,HUF=4000000,¥=5"),
        ({"default": 3000, "JPY": 1_000_000}, "3000,JPY=1000000"),
        ([3000, "JPY=1000000"], "3000,JPY=1000000"),
    ],
)
def test_the_setting_has_one_form_however_it_is_given(given, held):
    assert EngineSettings(reporting_threshold=given).reporting_threshold == held


@pytest.mark.parametrize("given", ["10,000", "JPY=1,500", "1,2", "JPY=", "0", "nan", "JPY=1,jpy=2"])
def test_a_bad_one_is_refused(given):
    with pytest.raises(ValidationError, match="expected"):
        EngineSettings(reporting_threshold=given)


def test_a_released_state_fits_another_threshold_and_currencies_that_are_ignored():
    now = Fields(currency="none").model_dump() | {"horizon": None}
    assert check_settings({"reporting_threshold": 5.0}, now) is None


def test_a_new_one_holds_at_once_under_the_same_model_and_state(village, plain_model):
    windows, before = village[0], engine_for(plain_model)
    for window in windows[30:36]:
        before.prime(window)
    start_us = windows[36].index * DAY_US
    parts = [Row(f"s{n}", "A", f"B{n}", start_us + n * HOUR_US, 2900.0 + n) for n in range(6)]
    texts = {}
    for threshold in 10_000, "3000,JPY=1000000":
        after = engine_for(reporting_threshold=threshold, alert_threshold=0.5)
        after.restore(before.state(), plain_model)
        alerts = alerts_of(run(after, [window_of(windows[36].index, parts)]))
        assert after.model.id == plain_model.id
        texts[threshold] = " ".join(each["text"] for alert in alerts for each in alert["reasons"])
    assert ["just under 3,000.00" in text for text in texts.values()] == [False, True]
