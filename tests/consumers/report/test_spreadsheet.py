import csv
import io

import pytest

from eddywatch.consumers.report.spreadsheet import MOST_ALERT_IDS, as_text, is_case_list
from tests.consumers.report.samples import SHAPES, alert, of_topics, withheld


def rows_of(report):
    return [*csv.DictReader(io.StringIO(report.cases_csv().decode()))]


def test_each_case_is_a_row_and_the_most_money_comes_first():
    moved_on = [{"to": "C", "amount": 4000.0, "ids": ["t9"]}]
    funds = {"account": "Zoë", "as_of": "1970-01-01T09:00:00Z", "received": 4200, "remaining": 200}
    scam = alert([("00123", "Zoë")], "scam", case="big", amount=4200.5, suspect="Zoë")
    scam |= {"roles": {"Zoë": "mule", "00123": "victim"}}
    scam |= {"funds": funds | {"moved_on": moved_on}, "probability": 0.99999}
    chain, ring = alert(SHAPES["cycle"][:3]), alert(SHAPES["cycle"])
    for each in scam, chain, ring:
        each["amount_currency"] = "EUR"
    held_back = [withheld(alert(SHAPES["cycle"][:4]))]
    first, second = rows_of(
        of_topics(chain, ring, scam, held_back=held_back, verdicts=[(ring, False)])
    )
    assert first == {
        "\ufeffrank": "1",
        "case_id": "big",
        "verdict": "",
        "amount_at_risk": "4200.5",
        "currency": "EUR",
        "typology": "scam",
        "account": "Zoë",
        "role": "mule",
        "accounts": "mule Zoë, victim 00123",
        "first_payment": "1970-01-01 00:00:00",
        "last_payment": "1970-01-01 00:00:00",
        "alerts": "1",
        "withheld": "0",
        "one_in": "40000",
        "probability": "0.99",
        "reason": "Money went through Zoë, 00123",
        "funds": "At 1970-01-01 09:00:00, Zoë had 200.00 EUR left of 4,200.00 EUR, and had paid"
        " 4,000.00 EUR to C",
        "other_currencies": "",
        "label": "",
        "known_verdict": "",
        "alert_ids": scam["alert_id"],
    }
    assert (second["verdict"], second["known_verdict"], second["withheld"]) == (
        "clean",
        "clean",
        "1",
    )
    assert second["alert_ids"].split() == [chain["alert_id"], ring["alert_id"]]


@pytest.mark.parametrize(
    "name",
    [
        *("=1+1", "+1", "-a", "@SUM(A1)", " =1", '"=1', "\uff1d1", "#N/A", "'quoted", "TRUE"),
        *("00123", "1E5", "4111111111111111", "1-2", "12:30", "5 pm", "Mar-1", "1/2", "$5", "5%"),
        *("2025-01-01T00:00:00", "123456789012e45678901234", "\u0661\u0662"),
    ],
)
def test_what_a_spreadsheet_would_run_or_change_is_marked_as_text(name):
    assert as_text(name) == f"'{name}"


@pytest.mark.parametrize("name", ["A-1", "acct_7", "f45026d464ec", "9f2c", "Mary", "日本", "A;B"])
def test_other_text_is_left_alone(name):
    assert as_text(name) == name


def test_no_cell_can_start_a_formula_however_the_row_is_split():
    name = '=cmd();=cmd()";"@x\t=y\n=z'
    data = of_topics(alert([(name, "B")], name, case=name, amount_currency=name)).cases_csv()
    for separator in ",;\t":
        cells = [
            cell
            for row in csv.reader(io.StringIO(data.decode()), delimiter=separator)
            for cell in row
        ]
        assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_a_case_with_very_many_alerts_fits_its_cell():
    one = alert(["AB"])
    (row,) = rows_of(of_topics(*(one | {"alert_id": f"a{n:023}"} for n in range(1400))))
    assert (row["alerts"], len(row["alert_ids"].split())) == ("1400", MOST_ALERT_IDS)


def test_a_list_is_ours_until_someone_works_in_it():
    judged = alert(["AB"], case="judged")
    data = of_topics(alert(["AB"]), judged, verdicts=[(judged, True)]).cases_csv()
    assert is_case_list(io.BytesIO(data))
    assert is_case_list(io.BytesIO(of_topics().cases_csv()))
    worked = data.replace(b"case-1,,", b"case-1,fraud,"), data[:-2] + b",my note", data + b"note"
    for other in (*worked, b"id,src,dst\n1,A,B\n", b"\xff\xfe\x00"):
        assert not is_case_list(io.BytesIO(other))
