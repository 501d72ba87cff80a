"""Collects what a report is made from."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from eddywatch.consumers.kafka.alert_messages import Alert
from eddywatch.consumers.report import page, spreadsheet
from eddywatch.consumers.report.cases import Cases
from eddywatch.consumers.report.traffic import Traffic
from eddywatch.consumers.report.withheld import Withheld, WithheldLog
from eddywatch.stream.labels import LabelBatch
from eddywatch.stream.transactions import Transactions

if TYPE_CHECKING:
    from eddywatch.consumers.engine.result import Result


class Report:
    """A report of every case, from the engine's results or from the records of the topics.

    Args:
        title: The page's heading.
        window_us: A window's length. Only `add` needs it.
        period_us: The start and the end of what was read from the topics, to show. Default: the
            times of the first and the last record.

    Example:
        >>> report = Report("March")
        >>> report.add_alerts([])
        >>> len(report.cases), "There were no alerts" in report.html()
        (0, True)
    """

    def __init__(
        self,
        title: str,
        window_us: int | None = None,
        period_us: tuple[int | None, int | None] = (None, None),
    ) -> None:
        self.cases = Cases()
        self._title, self._period_us = title, period_us
        self._traffic = Traffic(window_us) if window_us else None
        self._withheld = WithheldLog()

    def add(self, result: "Result") -> None:
        """Takes the next window's transactions, alerts and withheld records."""
        if not self._traffic:
            raise ValueError("A report of results needs their window_us.")
        self._traffic.add(result, alerted := result.alerted)
        self.cases.add(result.alerts, alerted)
        self.add_withheld(result.held_back)

    def add_alerts(self, alerts: Sequence[Alert]) -> None:
        """Takes alerts of any version, in any order. One that comes twice counts once."""
        self.cases.add(alerts, Transactions.from_records([each["transaction"] for each in alerts]))

    def add_withheld(self, records: Sequence[dict[str, Any]]) -> None:
        """Likewise. A transaction that also has an alert does not count as withheld."""
        self._withheld.add(records)

    def add_labels(self, batch: LabelBatch) -> None:
        """Takes verdicts, and labels on payments. Add the alerts first: only theirs are kept."""
        self.cases.add_labels(batch)

    def html(self, table: Sequence[Mapping[str, str | float]] = ()) -> str:
        """The page. `table` has a row of metrics for each detector, with its name first."""
        return page.render(
            self._title, self._period_us, self.cases, self._still_withheld(), self._traffic, table
        )

    def cases_csv(self) -> bytes:
        """The list of cases, for a spreadsheet."""
        return spreadsheet.render(self.cases.by_money(), self._still_withheld().by_case())

    def _still_withheld(self) -> Withheld:
        return self._withheld.never_alerted(self.cases.stubs)
