from collections import Counter

import pytest

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.stream.errors import EddywatchError
from tests.trained import alerts_of, engine_for, run


def read(tmp_path, text):
    (path := tmp_path / "allow.toml").write_text(text, "utf-8-sig")
    return AllowList.read(path)


def test_a_listed_account_raises_no_alerts_until_its_entry_expires(village, plain_model, tmp_path):
    def involving(results):
        alerts = [(each["transaction"], each["stage"]) for each in alerts_of(results)]
        return [(paid["ts"], stage) for paid, stage in alerts if account in paid.values()]

    windows = village[0][:4]
    (first,) = engine_for(plain_model).push(windows[0])
    payees, rises = first.transactions["dst"], first.score > first.arrival_score
    ((account, _),) = Counter(payees[rises]).most_common(1)
    threshold = first.score[rises & (payees == account)].min()  # so that some alert in each pass
    before = involving(run(engine_for(plain_model, alert_threshold=threshold), windows))
    engine = engine_for(plain_model, alert_threshold=threshold)
    engine.allow(
        read(tmp_path, f'[[allow]]\naccount = "{account}"\nreason = "a shop"\nexpires = 2025-01-07')
    )
    results = run(engine, windows)
    assert involving(results) == [(ts, stage) for ts, stage in before if ts >= "2025-01-08"]
    assert {stage for ts, stage in before if ts < "2025-01-08"} == {"arrival", "window"}
    assert sum(result.suppressed for result in results) == len(before) - len(involving(results)) > 0


@pytest.mark.parametrize("expires", ["2026-03-01", '"2026-03-01"', "2026-03-02T00:59:59+01:00"])
def test_expiry_and_numeric_accounts(tmp_path, expires):
    (entry,) = read(
        tmp_path, f'[[allow]]\naccount = 42\nreason = "ours"\nexpires = {expires}'
    ).allow
    assert (entry.account, entry.last_us + 1) == ("42", 1_772_409_600_000_000)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[allow]]\naccount = "A"\nexpires = 2026-01-01', "entry 1, reason"),
        ('[[allow]]\naccount = "A"\nreason = "ours"', "entry 1, expires"),
        ('[[alow]]\naccount = "A"', "alow"),
        ("A,ours,2026-01-01", "line 1"),
    ],
)
def test_a_bad_list_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(EddywatchError, match=cause):
        read(tmp_path, text)
