"""Currencies and failed attempts on the page."""

from eddywatch.consumers.report.text import funds
from tests.consumers.report.samples import alert, drawing_of, of_topics, page, result
from tests.consumers.report.test_page import Parsed


def test_amounts_have_their_currency_and_a_failed_attempt_is_in_no_total():
    raised = alert(["AB", "AB", "AB", "AB", "BC"], "chain")
    changes = [{"currency": "JPY"}, {"currency": "<b>"}, {"failed": True}, {"currency": "JPY"}]
    for record, change in zip(raised["evidence"], changes, strict=False):
        record |= change
    html = page(result(alerts=[raised]))
    assert "1,900 JPY and 950.00 &lt;b&gt; in 3, 1 declined" in html
    assert '950.00 <span class="quiet">declined</span>' in html
    assert ">950 JPY<td>" in html


def test_currencies_are_neither_summed_nor_compared():
    sizes = {"a": (20.0, "EUR"), "b": (9000.0, "JPY"), "c": (700.0, "EUR"), "d": (800.0, "JPY")}
    sizes["e"] = 5.0, "EUR"
    report = of_topics(
        *(
            alert(["AB"], case=case, amount=amount, amount_currency=currency)
            for case, (amount, currency) in sizes.items()
        )
    )
    assert "Money flagged 725.00 EUR + 9,800 JPY" in Parsed(report.html()).text
    assert [case.id for case in report.cases.by_money()] == ["c", "b", "a", "d", "e"]


def test_a_stream_without_amounts_has_no_money():
    text = Parsed(of_topics(alert(["AB"], amount=None)).html()).text
    assert "Money flagged None" in text
    assert "0.00" not in text


def test_a_drawing_in_one_currency_names_it_once():
    raised = alert(["AB", "BC"], "chain")
    for record in raised["evidence"]:
        record["currency"] = "JPY"
    assert [each.edge.amount for each in drawing_of(raised).arrows] == ["950", "950"]
    assert "Amounts in JPY" in Parsed(of_topics(raised).html()).text


def test_funds_add_up_when_not_every_receiver_is_named():
    moved_on = [{"to": name, "amount": 10.0} for name in "ABCDEF"]
    where = {"account": "M", "as_of": 0, "received": 100, "remaining": 25, "currency": None}
    assert funds(where | {"moved_on": moved_on}).endswith("10.00 to D and 35.00 to others")
