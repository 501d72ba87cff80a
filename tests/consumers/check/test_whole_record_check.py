"""What `check` and a file's summary say of currencies, statuses, attributes and entities."""

from types import SimpleNamespace

import orjson

from eddywatch.consumers.check.records import check_transactions
from eddywatch.consumers.cli.files import open_history
from eddywatch.consumers.settings import Settings
from eddywatch.stream.rates import Rates
from tests.stream.reading.forms import CLEAN, NOON_US, write

RECORDS = [
    CLEAN | {"id": "1", "amount": 800, "currency": "JPY", "status": "declined", "device": "d-1"},
    CLEAN | {"id": "2", "amount": 2, "currency": "HUF", "status": "expired", "device": "d-2"},
]
RATES = "currency,rate\nEUR,1\nJPY,0.00625\n"


def checked(records, rates=None, **settings):
    sample = [
        (f"in:0:{at}", SimpleNamespace(value=orjson.dumps(each), timestamp=NOON_US // 1000))
        for at, each in enumerate(records)
    ]
    findings = check_transactions(Settings(**settings), sample, NOON_US, rates)
    return "\n".join(" ".join([each.verdict, each.text, *each.details]) for each in findings)


def test_check_shows_the_fields_and_warns_of_a_typo_and_a_missing_rate():
    said = checked(RECORDS, Rates.parse(RATES), failed="declined,expried", entities="device")
    assert "currency 'JPY', status 'declined', failed true, device 'd-1'" in said
    assert "warn No status is 'expried' (--failed). Statuses found: 'declined' (1)" in said
    assert "warn No rate for HUF" in said


def test_check_fails_on_a_field_that_no_record_has():
    said = checked(RECORDS, entities="devise")
    assert "fail `run` would stop: no record has 'devise' (--entities). The nearest" in said


def test_check_points_out_a_currency_and_a_status_that_are_not_read():
    records = [CLEAN | {"currencyCode": "JPY", "status": "declined"}]
    said = checked(records)
    assert "warn 'currencyCode' is not read" in said
    assert "give --status status and --failed" in said
    assert "not read" not in checked(records, currency="currencyCode", failed="declined")


def test_a_command_converts_its_history_and_says_what_it_holds(tmp_path, capsys):
    (rates := tmp_path / "rates.csv").write_text(RATES)
    paths, settings = [write(tmp_path / "a.csv", RECORDS)], Settings(rates=rates, failed="declind")
    with open_history(paths, settings) as history:
        assert next(history.batches())["amount"].tolist() == [5, 2]
    said = capsys.readouterr().err
    assert "Currencies: JPY (1), HUF (1).\nNo rate for HUF" in said
    assert "No status is 'declind'" in said
    with open_history(paths, settings, to_score=False) as history:
        assert next(history.batches())["amount"].tolist() == [800, 2]
    assert "No rate" not in capsys.readouterr().err
