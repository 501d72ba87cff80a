"""The sentences that state an account's own figures, on small histories."""

import re
from dataclasses import replace

import numpy as np
import pytest

from eddywatch.models.explain.evidence import legs_at
from eddywatch.models.explain.facts import CONTEXT, FACTS, overview, strangers_text
from eddywatch.models.explain.history import MOST_COUNTED, subjects_of
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, HOUR_US
from tests.streams import FIRST, Row, arrive, day, transactions_of


def fan(prefix, number):
    return [f"{prefix}.{n}>HUB" for n in range(number)]


@pytest.mark.parametrize(
    ("days", "habit"),
    [
        ([["o>HUB"]] * 5 + [fan("a", 45)], "; usually 0 or 1"),
        ([fan("a", 4), fan("b", 9)], r"; usually (1 or 2|2 or 3)"),
        ([fan(prefix, 20) for prefix in "abcd"] + [fan("e", 45)], "; usually about (19|20)"),
        ([fan(n, 20) for n in range(300)] + [fan("e", 45)], "; usually about (19|20)"),
        ([["HUB>o"], fan("a", 9)], "; usually none"),
        ([fan("a", 9)], "; it has no earlier history on record"),
    ],
)
def test_a_fan_states_the_habit_from_before_it(days, habit):
    batch = last_of(days)
    legs = legs_at(batch.log, batch.positions.tolist())
    assert re.search(f"{habit}$", strangers_text(RECEIVER, legs))


def test_it_states_none_for_an_account_that_is_younger_than_the_fan_is_long():
    batch = last_of([["HUB>o", *fan("a", 9)]])
    legs = legs_at(batch.log, batch.positions[1:].tolist())
    assert strangers_text(RECEIVER, legs) == "HUB received from 9 new senders within 8 hours"


def last_of(days, memory=None):
    """The last day's batch."""
    store = GraphStore(DAY_US, memory)
    return [store.push(day(n, *each)) for n, each in enumerate(days)][-1].batch


def subject_of(batch):
    """Its last transaction, on arrival."""
    return subjects_of(batch.take(np.array([-1]) % len(batch)))[0]


def facts_of(batch, code):
    """The reasons of this kind that would be given of its last payment."""
    reasons = (fact.tell(subject_of(batch)) for fact in (*FACTS, *CONTEXT))
    return [each.text for each in reasons if each and each.code == code]


def told(days, code, memory=None):
    return facts_of(last_of(days, memory), code)


@pytest.mark.parametrize(
    ("days", "said"),
    [
        ([0, 20], ["A had been silent for at least 20 days"]),
        ([0, 2], ["A's history on record began within 2 days of this"]),
        ([0, 19, 20], []),
        ([20, 0], []),
        ([0, 19, 3000, 20], []),
        ([0, 19, 1, 2, 20], []),
    ],
)
def test_times_out_of_order_make_no_account_new_or_dormant(days, said):
    rows = [Row(f"{n}", "A", f"to {n}", (FIRST + on) * DAY_US) for n, on in enumerate(days)]
    batch = arrive(GraphStore(DAY_US), transactions_of(rows))
    reasons = facts_of(batch, "dormant_account") + facts_of(batch, "new_account")
    assert [text for text in reasons if text.startswith("A")] == said


@pytest.mark.parametrize("party", [SENDER, RECEIVER])
def test_a_payment_to_oneself_is_both_sent_and_received(party):
    reason = overview(subject_of(last_of([["A>B", "C>A", "A>A"]])), party)
    assert reason.text.endswith("A sent 2 payments and received 2, with 2 counterparties")


@pytest.mark.parametrize(
    ("days", "said"),
    [
        ([["A>B"]], "B has no earlier history on record"),
        ([["C>B"], *[["C>D"]] * 11, ["A>B"]], "B had no other transaction in the last 10 days"),
        ([["C>B"], ["A>B"]], "In the last 10 days B received 2 payments, with 2 counterparties"),
    ],
)
def test_an_overview_counts_only_what_there_is(days, said):
    reason = overview(subject_of(last_of(days)), RECEIVER)
    assert reason.text == f"A paid B, a new receiver. {said}"


def test_an_overview_of_a_new_account_tells_of_the_rest_of_its_window():
    batch = last_of([["A>B", "A>C"]])
    first = replace(subject_of(batch), leg=legs_at(batch.log, [0])[0])
    assert overview(first, SENDER).text.endswith(
        "A has no earlier history on record, and so far has sent 2 payments, with 2 counterparties"
    )


def test_a_hub_is_counted_only_so_far_and_the_reason_says_so():
    reason = overview(subject_of(last_of([fan("a", MOST_COUNTED + 50)])), RECEIVER)
    assert reason.text.endswith("at least 2,000 payments, with at least 2,000 counterparties")


def test_a_horizon_shorter_than_the_window_is_not_stated_for_a_longer_count():
    batch = last_of([["A>B"] * 9], GraphMemory(horizon_us=HOUR_US))
    second = replace(subject_of(batch), leg=legs_at(batch.log, [1])[0])
    assert "In the last 7 hours A sent 8 payments" in overview(second, SENDER).text


@pytest.mark.parametrize(
    "past",
    [
        [["A>shop 500"], ["A>shop"], ["A>shop"]] * 7,
        [["A>shop"]] * 15 + [["A>shop 500"]] * 10,
    ],
)
def test_a_missing_amount_is_no_part_of_the_usual_one(past):
    assert told([*past, ["A>B 500"]], "unusual_amount") == []
    assert told([*past, ["A>B 5000"]], "unusual_amount") == [
        "5,000.00 is 10 times what A usually sends, which is about 500.00"
    ]


def test_a_forgotten_pair_is_not_said_never_to_have_met():
    days = [["A>B"], *[["A>C"]] * 25, ["A>B"]]
    assert told(days, "first_contact") == []
    assert told(days, "first_contact", GraphMemory(pairs=20)) == [
        "No earlier payment between A and B is remembered"
    ]
