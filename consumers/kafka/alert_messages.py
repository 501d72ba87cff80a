"""Tells alerts and withheld records from whatever else has been written to their topics."""

from typing import Any, TypeAlias

import orjson
from pydantic import AwareDatetime, BaseModel, Field

from eddywatch.models import registry

Alert: TypeAlias = dict[str, Any]
"""An alert or a withheld record, as its JSON gives it."""

_PATTERNS = {*registry.expand([registry.PATTERNS])}


class _Transaction(BaseModel, strict=True):
    """A transaction as alerts show it."""

    id: str
    src: str
    dst: str
    amount: float | None
    ts: AwareDatetime
    currency: str | None = None


class _Reason(BaseModel, strict=True):
    """One of an alert's reasons."""

    code: str
    text: str


class _Onward(BaseModel, strict=True):
    """Money that has moved on to one account."""

    to: str
    amount: float


class _Funds(BaseModel, strict=True):
    """Where an alert's money is."""

    account: str
    as_of: AwareDatetime
    received: float
    remaining: float
    moved_on: list[_Onward]


class Flagged(BaseModel, strict=True):
    """The fields that an alert and a withheld record share."""

    alert_id: str
    transaction: _Transaction
    score: float
    typology: str | None = None


class AlertMessage(Flagged, strict=True):
    """The fields that a message needs to be shown as an alert. Release 0.1.0 had fewer."""

    case_id: str
    warm_up: bool
    reasons: list[_Reason]
    accounts: list[str] = []
    evidence: list[_Transaction] = []
    roles: dict[str, str] = {}
    amount_at_risk: float = 0
    amount_currency: str | None = None
    funds: _Funds | None = None
    one_in: int | None = None
    probability: float | None = None
    held_until: AwareDatetime | None = None


class WholeAlert(AlertMessage, strict=True):
    """One that a report can show too. Every release has written these fields."""

    reasons: list[_Reason] = Field(min_length=1)
    accounts: list[str] = Field(min_length=1)
    evidence: list[_Transaction]


class WithheldMessage(Flagged, strict=True):
    """The fields that a message needs to be shown as a withheld record."""

    cause: str
    case_id: str | None


def parse_as(form: type[Flagged], value: bytes | None) -> Alert | None:
    """The message with all its fields, or None if it is not of that form."""
    try:
        form.model_validate_json(value or b"")
        return orjson.loads(value or b"")
    except ValueError:
        return None


def is_withheld(record: Alert) -> bool:
    return "cause" in record


def filed_at(record: Alert) -> str:
    """Its transaction's time, or for an alert that was held back at first, when it went out."""
    return record.get("held_until") or record["transaction"]["ts"]


def typology_of(record: Alert) -> str | None:
    """An alert of release 0.1.0 names none, so the first pattern among its reasons stands in."""
    if (named := record.get("typology")) or is_withheld(record):
        return named
    return next(filter(is_pattern, (reason["code"] for reason in record["reasons"])), "unknown")


def is_pattern(code: str) -> bool:
    """Whether a reason with this code tells of a shape, such as a ring."""
    return code in _PATTERNS
