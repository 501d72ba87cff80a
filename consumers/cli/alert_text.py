"""An alert as a terminal shows it."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from rich.text import Text

from eddywatch.consumers.cli.screen import stdout
from eddywatch.consumers.kafka.alert_messages import Alert, is_withheld, typology_of
from eddywatch.models.explain.wording import about, likelihood, listed, money, whereabouts
from eddywatch.stream.io.printable import printable

Styled: TypeAlias = tuple[str, str]
"""Some text, and its style."""

_MOST_ACCOUNTS = 4  # on one line


def print_alert(alert: Alert, notes: Sequence[Styled] = (), *, in_full: bool = True) -> None:
    """Also a withheld record. The `notes` end its first line."""
    heading = (Text(printable(text), style) for text, style in [*_heading(alert), *notes] if text)
    lines = [Text("  ").join(heading)]
    for label, text in _details(alert) if in_full else ():
        lines.append(Text.assemble((f"    {label:<15}", "dim"), printable(text)))
    stdout.print(Text("\n").join(lines))


def _heading(alert: Alert) -> list[Styled]:
    at_risk = alert.get("amount_at_risk")
    return [
        (alert["transaction"]["ts"], "dim"),
        (f"withheld ({alert['cause']})" if is_withheld(alert) else "", "yellow"),
        (typology_of(alert) or "", "bold red"),
        (f"{about(at_risk, alert.get('amount_currency'))} at risk" if at_risk else "", "bold"),
        (_strength(alert), ""),
        (alert["case_id"] or "", "dim"),
        ("warm-up" if alert.get("warm_up") else "", "dim"),
    ]


def _strength(alert: Alert) -> str:
    """The bare score only where there is nothing better, as in the alerts of release 0.1.0."""
    if "one_in" in alert:
        return likelihood(alert["one_in"], alert.get("probability"))
    return f"score {min(alert['score'], 0.99999):.5f}" if alert["score"] else ""


def _details(alert: Alert) -> Iterator[tuple[str, str]]:
    yield "payment", f"{_payment(alert['transaction'])}  alert {alert['alert_id']}"
    roles = alert.get("roles", {})
    others = "victim", "counterparty"
    if suspects := [f"{name} ({role})" for name, role in roles.items() if role not in others]:
        yield "suspects", listed(suspects, _MOST_ACCOUNTS)
    if victims := [name for name, role in roles.items() if role == "victim"]:
        yield "likely victim", listed(victims, _MOST_ACCOUNTS)
    if not roles and (accounts := alert.get("accounts")):
        yield "accounts", listed(accounts, _MOST_ACCOUNTS)
    for reason in alert.get("reasons", ()):
        yield "why", reason["text"]
    if funds := alert.get("funds"):
        yield "money", whereabouts(funds, alert.get("amount_currency"))


def _payment(paid: dict[str, Any]) -> str:
    amount = "" if paid["amount"] is None else f"  {money(paid['amount'], paid.get('currency'))}"
    return f"{paid['src']} -> {paid['dst']}{amount}{' failed' if paid.get('failed') else ''}"
