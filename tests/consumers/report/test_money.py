"""Currencies and failed attempts on the page."""

from tests.consumers.report.samples import alert, page, result


def test_amounts_have_their_currency_and_a_failed_attempt_is_in_no_total():
    raised = alert(["AB", "AB", "AB", "AB", "BC"], "chain")
    changes = [{"currency": "JPY"}, {"currency": "<b>"}, {"failed": True}, {"currency": "JPY"}]
    for record, change in zip(raised["evidence"], changes, strict=False):
        record |= change
    html = page(result(alerts=[raised]))
    assert "1,900 JPY and 950.00 &lt;b&gt; in 3, 1 declined" in html
    assert '950.00 <span class="quiet">declined</span>' in html
    assert ">950 JPY</td>" in html
