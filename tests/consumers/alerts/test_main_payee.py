"""The account that the money went on to is among an alert's accounts, in a fair role."""

import pytest

from eddywatch.consumers.alerts.explaining import Explanation
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.explain.assessment import MOST_ACCOUNTS, Assessment
from eddywatch.models.explain.evidence import Account
from tests.consumers.alerts.test_assessment import at_close, subjects
from tests.models.patterns.town import spaced

PAST = spaced(["M>friend 900", *(f"customer-{n}>shop 20" for n in range(15))], day=43)


def roles_after(later, receiver="mule", others=0):
    """Of an alert on V's payment to M, whose scheme has none of the `later` payments."""
    subject = at_close(subjects(["V>M 4000", *later], PAST))
    roles = {subject.leg.receiver: receiver, subject.leg.sender: "victim"}
    roles |= {Account(n, f"V{n}", 0): "victim" for n in range(others)}
    assessment = Assessment("scam", roles, [subject.leg])
    explanation = Explanation(ScoreDetails(0, 1.0, {}, {}, {}), subject, [], assessment)
    alert = explanation.alert("case", None, "window", (0, 0), warm_up=False)
    assert alert["accounts"] == [*alert["roles"]]
    return [" ".join(each) for each in alert["roles"].items()]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([], ["M mule", "V victim"]),
        (["M>X 1500"], ["M mule", "X mule", "V victim"]),
        (["M>Y 1000", "M>X 800", "M>X 700"], ["M mule", "X mule", "V victim"]),
        (["M>X 40"], ["M mule", "V victim", "X counterparty"]),
        (["M>shop 3900"], ["M mule", "V victim", "shop counterparty"]),
        (["M>friend 1500"], ["M mule", "V victim", "friend counterparty"]),
        (["M>V 3900"], ["M mule", "V victim"]),
    ],
)
def test_only_a_stranger_that_took_much_of_the_money_is_a_mule(later, expected):
    assert roles_after(later) == expected


def test_the_payee_of_an_account_with_no_part_has_none():
    assert roles_after(["M>X 3900"], receiver="counterparty")[-1] == "X counterparty"


def test_a_full_list_makes_room():
    roles = roles_after(["M>X 3900"], others=MOST_ACCOUNTS)
    assert (len(roles), roles[1]) == (MOST_ACCOUNTS, "X mule")
