"""Reasons that tell of a transaction's attributes, its entities and its failed attempts."""

from collections.abc import Iterator

from eddywatch.models.explain.evidence import Leg, Reason, legs_at, sum_of
from eddywatch.models.explain.facts import MOST_SHOWN, Fact
from eddywatch.models.explain.history import Subject
from eddywatch.models.explain.wording import count, span
from eddywatch.stream.edges import RECEIVER, SENDER
from eddywatch.stream.field_lists import ATTRIBUTE, ENTITY
from eddywatch.stream.store.profiles.features import FAILED, as_records, field_of
from eddywatch.stream.store.profiles.habits import SLOTS
from eddywatch.stream.store.records import Record
from eddywatch.stream.times import HOUR_US, SECOND_US

_RECENT = 0.1  # of the horizon: for so long a value is still new to an account
_STEADY = 0.3  # an account that brings a new value more often than this has no habit to break
_FEWEST_BEFORE = 2
_FAR = 3.0  # standard deviations
_TAINTED = 0.02  # of a value's payments. Any common value has had some fraud.
_MOST_FIELDS = 3  # in one sentence

_OF_HABIT = (
    "is_new uses share streak is_change known_for_s unused_for_s variety novelty stream_share"
)
_OF_FRAUD = "known_fraud fraud_share"


def _fields(subject: Subject, kind: str) -> Iterator[tuple[str, str, Record]]:
    """The column, the value and the features of each field of this kind that has a value."""
    for column, features in subject.profiles.items():
        if column.startswith(kind) and (value := subject.leg.row.get(column)):
            yield column, value, as_records(column, features)


def _categories(subject: Subject, kind: str) -> Iterator[tuple[str, str, Record]]:
    """Without measures, whose figures are those of a whole class of values."""
    fields = _fields(subject, kind)
    return (each for each in fields if kind != ATTRIBUTE or not each[2]["is_measure"])


def _new_values(subject: Subject, kind: str) -> Reason | None:
    """As in "first payment with country NG; its last 212 had DE". The rarest value leads."""
    recent_s = _RECENT * subject.horizon_us / SECOND_US
    new = [
        each
        for each in _categories(subject, kind)
        if (own := each[2])["known_for_s"] < recent_s
        and own["novelty"] < _STEADY
        and (own["is_new"] or own["uses"] / own["share"] >= own["uses"] + _FEWEST_BEFORE)
    ]
    if not new:
        return None
    new.sort(key=lambda each: (each[2]["novelty"], each[2]["stream_share"]))
    sender, earlier = subject.leg.sender, _earlier(subject)
    clauses = [_new_value(*each, earlier) for each in new[:_MOST_FIELDS]]
    text = f"{sender}'s " + ". Its ".join(clauses)
    code = "unusual_attribute" if kind == ATTRIBUTE else "new_entity"
    return Reason(code, text, [sender])


def _new_value(column: str, value: str, own: Record, earlier: list[Leg]) -> str:
    lately = " lately" * bool(own["variety"] == SLOTS)  # it may have forgotten an earlier one
    opening = f"first payment{lately} with {field_of(column)} {value}"
    if not own["is_new"]:
        opening += f" was {span(round(float(own['known_for_s']) * SECOND_US))} before this"
    others = [leg.row.get(column) for leg in reversed(earlier)]
    usual = next((each for each in others if each and each != value), None)
    if not own["is_new"]:
        return opening + (f"; until then it had {usual}" if usual else "")
    last = "the last" if own["streak"] == 1 else f"the last {int(own['streak']):,}"
    return f"{opening}; {last} had {usual or 'another'}"


def _earlier(subject: Subject) -> list[Leg]:
    return legs_at(subject.log, subject.earlier(SENDER)[-MOST_SHOWN:].tolist())


def _odd_number(subject: Subject) -> Reason | None:
    """Not of a code. Whole numbers that seldom come again are no codes."""
    far = [
        each
        for each in _fields(subject, ATTRIBUTE)
        if abs((own := each[2])["number_for_account"]) > _FAR
        and (own["is_measure"] or own["novelty"] > 1 - _STEADY)
    ]
    if not far:
        return None
    column, value, own = max(far, key=lambda each: abs(each[2]["number_for_account"]))
    sender, side = subject.leg.sender, "above" if own["number_for_account"] > 0 else "below"
    text = f"Its {field_of(column)} of {value} is far {side} what {sender} usually has"
    if before := [each for leg in _earlier(subject) if (each := leg.row.get(column))]:
        text += f"; the last was {before[-1]}"
    return Reason("unusual_attribute", text, [sender])


def _odd_amount(subject: Subject) -> Reason | None:
    far = [each for each in _categories(subject, ATTRIBUTE) if each[2]["amount_for_value"] > _FAR]
    if not far:
        return None
    column, value, _ = max(far, key=lambda each: each[2]["amount_for_value"])
    text = f"{sum_of([subject.leg], 'The amount')} is far above what is usual with"
    text += f" {field_of(column)} {value}"
    return Reason("unusual_attribute", text, [subject.leg.sender])


def _known_fraud(subject: Subject, kind: str) -> Reason | None:
    known = [
        each
        for each in _categories(subject, kind)
        if each[2]["known_fraud"] >= 0.5 and each[2]["fraud_share"] >= _TAINTED
    ]
    if not known:
        return None
    column, value, own = max(known, key=lambda each: each[2]["fraud_share"])
    text = (
        f"About {count(round(float(own['known_fraud'])), 'payment')} with {field_of(column)}"
        f" {value} turned out to be fraud, which is {min(own['fraud_share'], 1):.1%} of its use,"
        " with older ones counting for less"
    )
    return Reason("known_fraud", text, [subject.leg.sender])


def _linked(subject: Subject) -> Reason | None:
    leg = subject.leg
    for column, value, own in _fields(subject, ENTITY):
        if (
            own["receiver_uses"] > 0
            and own["new_accounts_share"] > 0
            and leg.sender != leg.receiver
        ):
            text = f"{leg.sender} and {leg.receiver} have both paid with {field_of(column)} {value}"
            return Reason("shared_entity", text, [leg.receiver, leg.sender])
    return None


def _failures(subject: Subject, role: int) -> Reason | None:
    recent = subject.recent(role, role, HOUR_US)
    legs = legs_at(subject.log, recent[-3 * MOST_SHOWN :].tolist())
    if len(failed := [each for each in legs if each.row.get(FAILED)]) < max(2, len(legs) / 4):
        return None
    account = subject.leg.party(role)
    text = (
        f"{len(failed)} of the last {count(len(legs), 'attempt')} {'to pay' if role else 'by'}"
        f" {account} failed, within {span(legs[-1].ts_us - legs[0].ts_us)}"
    )
    return Reason("failed_attempts", text, [account], failed[-MOST_SHOWN:])


def _of(kind: str, names: str) -> tuple[tuple[str, str], ...]:
    return tuple((kind, name) for name in names.split())


def _of_failures(party: str) -> tuple[tuple[str, str], ...]:
    names = "failures_1h", "failures_1d", "failure_share_1h", "failure_share_30d"
    return _of(FAILED, " ".join([FAILED, *(f"{party}_{name}" for name in names)]))


PROFILE_FACTS = (
    Fact(_of(ATTRIBUTE, f"{_OF_HABIT} code"), lambda each: _new_values(each, ATTRIBUTE)),
    Fact(_of(ENTITY, f"{_OF_HABIT} age_s"), lambda each: _new_values(each, ENTITY)),
    Fact(_of(ATTRIBUTE, "number number_for_account number_change"), _odd_number),
    Fact(_of(ATTRIBUTE, f"{_OF_FRAUD} code"), lambda each: _known_fraud(each, ATTRIBUTE)),
    Fact(_of(ENTITY, _OF_FRAUD), lambda each: _known_fraud(each, ENTITY)),
    Fact(_of(ENTITY, "receiver_uses receiver_accounts accounts"), _linked),
    Fact(_of_failures("sender"), lambda each: _failures(each, SENDER)),
    Fact(_of_failures("receiver"), lambda each: _failures(each, RECEIVER)),
)
PROFILE_CONTEXT = (Fact(_of(ATTRIBUTE, "amount_for_value"), _odd_amount),)
