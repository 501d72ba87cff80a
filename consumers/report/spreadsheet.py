"""The list of cases as CSV, which a spreadsheet opens without changing or running any of it."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any, BinaryIO

from eddywatch.consumers.report import text
from eddywatch.consumers.report.cases import OUTCOMES, Case
from eddywatch.models.explain.wording import about
from eddywatch.stream.io.lines import bounded_lines
from eddywatch.stream.io.printable import printable

COLUMNS = (
    "rank",  # first, so that a reader that keeps the byte order mark still finds `case_id`
    "case_id",
    "verdict",
    "amount_at_risk",
    "currency",
    "typology",
    "account",
    "role",
    "accounts",
    "first_payment",
    "last_payment",
    "alerts",
    "withheld",
    "one_in",
    "probability",
    "reason",
    "funds",
    "other_currencies",
    "label",
    "known_verdict",
    "alert_ids",
)

MOST_ALERT_IDS = 1000
_MOST_CHARACTERS = 32_000  # an Excel cell holds 32,767

_ENCODING = "utf-8-sig"  # without the mark, Excel reads UTF-8 as the system's code page
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_SIGN = "=+\\-@\uff1d\uff0b\uff0d\uff20"  # and their full-width forms
_FORMULA = rf"[\s\"]*[{_SIGN}]"
_NUMBER_OR_DATE = rf"(?=.*\d)([\d\W]|[etz]|[ap]m|{_MONTH})*+$"
_NOT_PLAIN_TEXT = re.compile(rf"{_FORMULA}|['#]|\s*(true|false)\s*$|{_NUMBER_OR_DATE}", re.I)
_FORMULA_AFTER_SEMICOLON = re.compile(rf";(?={_FORMULA})")


def render(cases: list[Case], withheld: Mapping[str, int]) -> bytes:
    """A row for each case, in this order. `withheld` counts its withheld transactions."""
    writer = csv.DictWriter(file := io.StringIO(), COLUMNS)
    writer.writeheader()
    for rank, case in enumerate(cases, 1):
        writer.writerow({"rank": rank, "withheld": withheld[case.id], **_row(case)})
    return file.getvalue().encode(_ENCODING)


def as_text(value: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run, or take for a number or a date.

    >>> [as_text(each) for each in ("=cmd()", "00123", "1E5", "MAR1", "A-123", "Zoë")]
    ["'=cmd()", "'00123", "'1E5", "'MAR1", 'A-123', 'Zoë']

    In much of Europe, Excel starts a new cell at each semicolon.

    >>> as_text("a;=cmd()")
    "a;'=cmd()"
    """
    value = _FORMULA_AFTER_SEMICOLON.sub(";'", printable(value))[:_MOST_CHARACTERS]
    return f"'{value}" if _NOT_PLAIN_TEXT.match(value) else value


def is_case_list(file: BinaryIO) -> bool:
    """Whether the file is one that `render` made, with no verdict filled in since."""
    try:
        rows = csv.DictReader(line.decode(_ENCODING) for line in bounded_lines(file))
        return tuple(rows.fieldnames or ()) == COLUMNS and all(
            row["verdict"] in ("", row["known_verdict"]) and None not in (*row, *row.values())
            for row in rows
        )
    except (csv.Error, ValueError):
        return False


def _row(case: Case) -> dict[str, Any]:
    details, roles, (amount, currency) = case.details(), case.roles, case.amount
    account, role = next(iter(roles.items()))
    others = [about(each, name) for name, each in [*case.at_risk.items()][1:] if each]
    latest = sorted(case.stubs, key=lambda each: each.ts_us)[-MOST_ALERT_IDS:]
    texts = {
        "case_id": case.id,
        "currency": currency or "",
        "typology": case.typology,
        "account": account,
        "role": role or "",
        "accounts": ", ".join(f"{role or 'account'} {name}" for name, role in roles.items()),
        "reason": details.top_alert["reasons"][0]["text"],
        "funds": text.funds(details.funds) if details.funds else "",
        "other_currencies": ", ".join(others),
        "alert_ids": " ".join(each.alert_id for each in latest),
    }
    return {name: as_text(value) for name, value in texts.items()} | {
        "verdict": case.verdict if case.verdict in OUTCOMES.values() else None,
        "amount_at_risk": f"{amount:.15g}",
        "first_payment": text.moment(case.span[0]),
        "last_payment": text.moment(case.span[1]),
        "alerts": len(case.stubs),
        "one_in": case.one_in,
        "probability": None if case.probability is None else min(round(case.probability, 2), 0.99),
        "label": case.label,
        "known_verdict": case.verdict,
    }
