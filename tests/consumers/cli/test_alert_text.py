import pytest

from eddywatch.consumers.cli.alert_text import print_alert
from tests.consumers.rig import ALERT
from tests.consumers.toys import withheld_record

MOVED_ON = [{"to": "C", "amount": 4000.0}]
SCAM = ALERT | {
    "typology": "scam",
    "roles": {"B": "mule", "C": "collector", "A": "victim", "Shop": "counterparty"},
    "amount_at_risk": 4200.0,
    "amount_currency": "EUR",
    "funds": {"account": "B", "received": 4200.0, "remaining": 200.0, "moved_on": MOVED_ON},
    "one_in": 40_000,
    "probability": None,
}


@pytest.fixture
def shown(capsys):
    def shown(alert):
        print_alert(alert)
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return shown


def test_it_says_what_who_how_much_and_where_the_money_is(shown):
    assert shown(SCAM) == [
        "2026-03-01T12:00:00Z scam 4,200.00 EUR at risk 1 in 40,000 c",
        "payment A -> B 5.00 alert a",
        "suspects B (mule) and C (collector)",
        "likely victim A",
        "why It came back",
        "money B has 200.00 EUR left of 4,200.00 EUR, and has paid 4,000.00 EUR to C",
    ]
    assert "87% likely fraud" in shown(SCAM | {"probability": 0.87})[0]


def test_an_alert_of_the_first_release_and_a_withheld_record(shown):
    assert shown(ALERT | {"accounts": ["B", "A"]}) == [
        "2026-03-01T12:00:00Z cycle score 0.50000 c",
        "payment A -> B 5.00 alert a",
        "accounts B and A",
        "why It came back",
    ]
    assert " unknown " in shown(ALERT | {"reasons": [{"code": "trees", "text": "It is odd"}]})[0]
    assert "withheld (budget)" in shown(withheld_record(ALERT["transaction"]))[0]


def test_an_account_cannot_drive_the_terminal(shown):
    paid = {"src": "\x1b[2J", "dst": "[red]:smile:\u202e", "amount": None, "ts": "now"}
    reasons = [{"code": "cycle", "text": "to \x1b]0;x\x07\nB"}]
    lines = shown(SCAM | {"transaction": paid, "reasons": reasons, "typology": "\x07"})
    assert all(map(str.isprintable, lines))
    assert r"\x1b[2J -> [red]:smile:\u202e" in lines[1]
    assert lines[4].endswith(r"to \x1b]0;x\x07\nB")
