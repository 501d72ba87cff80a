"""The `report` command: the report and the list of cases, from the service's topics."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from eddywatch.consumers.cli.formats import CASES, REPORT, write_report
from eddywatch.consumers.cli.outputs import writing
from eddywatch.consumers.cli.period import Period
from eddywatch.consumers.cli.screen import say, show_logs, stderr
from eddywatch.consumers.kafka.alert_messages import Alert, WholeAlert, filed_at
from eddywatch.consumers.kafka.archive import Archive
from eddywatch.consumers.report import Report
from eddywatch.consumers.settings import Settings
from eddywatch.models.explain.wording import count, listed

_AT_ONCE = 2000


def report_on_topics(
    settings: Settings, period: Period, page: Path | None, cases: Path | None, inputs: list[Path]
) -> None:
    show_logs()
    when = period.in_words(settings.zone) or "to date"
    title = f"Cases on the topic {settings.alerts_topic}, {when}"
    report, alerts = Report(title, period_us=(period.since_us, period.until_us)), 0
    with writing({REPORT: page, CASES: cases}, inputs) as outputs:
        with Archive(settings) as archive, stderr.status("Reading the topics"):
            for some in _within(period, archive.alerts(period.since_us, WholeAlert)):
                report.add_alerts(some)
                alerts += len(some)
            for some in _within(period, archive.withheld(period.since_us)):
                report.add_withheld(some)
            for labels in archive.labels():  # to their end, since a verdict may come much later
                report.add_labels(labels)
        write_report(report, outputs)
    written = listed([str(each.path) for each in outputs.values()])
    say(f"Wrote {written}: {count(len(report.cases), 'case')} with {count(alerts, 'alert')}.")
    if not alerts and period != Period():
        say("--since and --until go by the transactions' own times.")


def _within(period: Period, records: Iterator[Alert]) -> Iterator[list[Alert]]:
    chosen = (each for each in records if period.covers(filed_at(each)))
    while some := [*islice(chosen, _AT_ONCE)]:
        yield some
