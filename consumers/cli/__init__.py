"""The command line. Each command imports what it needs only when it runs, so --help is instant."""

import sys
from pathlib import Path

import click

from eddywatch.consumers.cli.interrupts import exiting_on_signals
from eddywatch.consumers.cli.options import CommandWithHeadings, files_named, settings_from
from eddywatch.consumers.cli.period import Period
from eddywatch.consumers.settings import AlertSettings, EngineSettings, ModelSettings, Settings
from eddywatch.consumers.settings.kafka import ClusterSettings
from eddywatch.consumers.settings.service import ServiceSettings
from eddywatch.consumers.settings.workers import WorkerSettings
from eddywatch.consumers.tuning import importing, tune_process
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.io.printable import printable
from eddywatch.stream.simulator.settings import SimulationSettings

_PATH = click.Path(path_type=Path)
_FOR_TOPICS = ("labels_topic", "start_from", "max_clock_skew")
_FOR_AVRO = ("schema_registry", "schema_registry_user", "schema_registry_ca")
_FOR_LABELS = ("labels_topic", "timezone", *_FOR_AVRO)
_files = click.argument("files", metavar="FILE...", type=_PATH, nargs=-1, required=True)
_report = click.option("--report", type=_PATH, help="Write a self-contained HTML report here.")
_cases = click.option("--cases", type=_PATH, help="Write a row for each case to this CSV file.")
_since = click.option(
    "--since", metavar="TIME", help="From this date or time, or this long ago, such as 7d."
)
_until = click.option(
    "--until", metavar="TIME", help="Likewise, up to this time or to the end of this date."
)


def main() -> None:
    tune_process()
    try:
        eddywatch(prog_name="eddywatch")
    except (EddywatchError, OSError) as error:
        sys.exit(f"eddywatch: {printable(str(error))}")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="eddywatch")
def eddywatch() -> None:
    """Finds fraud in a live stream of transactions. Start with `eddywatch demo`."""


eddywatch.command_class = CommandWithHeadings


@eddywatch.command()
@click.option("--seconds", type=click.FloatRange(0, 1e6), help="Stop after this long.")
@settings_from("device", "seed", "metrics_port")
@exiting_on_signals()
def demo(settings: Settings, seconds: float | None) -> None:
    """Watch it work on simulated traffic.

    This starts a broker and the service, and prints the alerts, all in one terminal.
    """
    with importing():
        from eddywatch.consumers.cli.demo import run_demo

    run_demo(settings, seconds)


@eddywatch.command()
@click.option("--port", type=click.IntRange(0, 65535), default=9092, show_default=True)
@exiting_on_signals()
def broker(port: int) -> None:
    """Run a local Apache Kafka on loopback. Its data goes when it stops."""
    from eddywatch.consumers.cli.live import run_broker

    run_broker(port)


@eddywatch.command()
@settings_from(ClusterSettings, EngineSettings, ServiceSettings, WorkerSettings, Fields)
def run(settings: Settings) -> None:
    """Score the input topic, and write alerts to the alert topic."""
    from eddywatch.consumers.cli.live import run_service

    run_service(settings)


@eddywatch.command()
@settings_from(ClusterSettings, EngineSettings, ServiceSettings, WorkerSettings, Fields)
def check(settings: Settings) -> None:
    """Say whether `run` would work, without disturbing one that runs."""
    with importing():
        from eddywatch.consumers.cli.checking import print_checks

    print_checks(settings)


@eddywatch.command()
@_files
@settings_from(ClusterSettings, Fields)
@exiting_on_signals()
def publish(settings: Settings, files: tuple[Path, ...]) -> None:
    """Send a history file to the input topic, in time order."""
    from eddywatch.consumers.cli.live import publish_file

    publish_file(settings, files)


@eddywatch.command()
@_since
@_until
@click.option("--account", multiple=True, help="Only alerts that name this account.")
@click.option("--case", multiple=True, metavar="CASE_ID", help="Only the alerts of this case.")
@click.option("--typology", multiple=True, help="Only alerts of this typology, such as scam.")
@click.option("--withheld", is_flag=True, help="Also show what was held back.")
@click.option(
    "--follow/--no-follow",
    default=None,
    help="Wait for more at the topic's end. Default: only without the flags above.",
)
@click.option("--json/--text", "as_json", default=None, help="Default: text on a terminal.")
@settings_from(ClusterSettings, "withheld_topic", "timezone")
def alerts(
    settings: Settings,
    since: str | None,
    until: str | None,
    account: tuple[str, ...],
    case: tuple[str, ...],
    typology: tuple[str, ...],
    withheld: bool,
    follow: bool | None,
    as_json: bool | None,
) -> None:
    """Follow the alert topic from its start, or look alerts up in it.

    An alert must match every filter. Repeat a filter to match any of its values.
    """
    from eddywatch.consumers.cli.live import print_alerts
    from eddywatch.consumers.cli.looking_up import Selection
    from eddywatch.consumers.cli.outputs import make_stdout_private

    period = Period.parse(since, until, settings.zone)
    selection = Selection(period, account, case, typology, withheld)
    make_stdout_private()
    print_alerts(
        settings,
        selection,
        as_json=not sys.stdout.isatty() if as_json is None else as_json,
        follows=selection == Selection() if follow is None else follow,
    )


@eddywatch.command()
@_since
@_until
@_report
@_cases
@settings_from(ClusterSettings, "withheld_topic", *_FOR_LABELS, "src_namespace", "dst_namespace")
@exiting_on_signals()
def report(
    settings: Settings,
    since: str | None,
    until: str | None,
    report: Path | None,
    cases: Path | None,
) -> None:
    """Make the report and the list of cases from the topics.

    Without --report or --cases, it writes report.html and cases.csv.
    """
    from eddywatch.consumers.cli.reporting import report_on_topics

    if not (report or cases):
        report, cases = Path("report.html"), Path("cases.csv")
    period = Period.parse(since, until, settings.zone)
    report_on_topics(settings, period, report, cases, files_named(settings))


@eddywatch.command()
@click.argument("words", metavar="(ID... fraud|clean | FILE)", nargs=-1, required=True)
@settings_from(ClusterSettings, "withheld_topic", *_FOR_LABELS)
@exiting_on_signals()
def verdict(settings: Settings, words: tuple[str, ...]) -> None:
    """Send verdicts on alerts or whole cases.

    An ID is an alert's, a case's or a withheld record's. FILE is what --cases wrote, with
    fraud or clean entered in its column verdict. If any id or row is bad, nothing is sent.

    \b
    eddywatch verdict case-f45026d464ec fraud
    eddywatch verdict cases.csv
    """
    from eddywatch.consumers.cli.verdicts import send_verdicts

    send_verdicts(settings, words)


@eddywatch.command()
@click.argument("accounts", metavar="ACCOUNT...", nargs=-1, required=True)
@click.option(
    "--wait",
    type=click.FloatRange(0, 1e6),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the service to confirm it.",
)
@settings_from(ClusterSettings, "name", "labels_topic", "src_namespace", "dst_namespace")
@exiting_on_signals()
def erase(settings: Settings, accounts: tuple[str, ...], wait: float) -> None:
    """Have the service forget an account and its transactions."""
    with importing():
        from eddywatch.consumers.cli.erasing import erase_accounts

    erase_accounts(settings, accounts, wait)


@eddywatch.command()
@_files
@click.option("--scores", type=_PATH, help="Write every transaction's scores to this CSV file.")
@click.option("--rejects", type=_PATH, help="Write the rejected rows here, as JSON lines.")
@click.option("--rule-hits", type=_PATH, help="Write each rule's hits and precision here, as JSON.")
@click.option("--withheld", type=_PATH, help="Write what was held back here, as JSON lines.")
@_report
@_cases
@settings_from(EngineSettings, "prime", "workers", Fields)
@exiting_on_signals()
def replay(settings: Settings, files: tuple[Path, ...], **outputs: Path | None) -> None:
    """Score a history file as the service would.

    FILE is CSV, JSON lines or Parquet, or a folder or pattern of such files. Its
    alerts go to stdout, as JSON lines.
    """
    with importing():
        from eddywatch.consumers.cli.replaying import replay_file

    replay_file(settings, files, outputs, files_named(settings))


@eddywatch.command()
@click.argument("files", metavar="[FILE]...", type=_PATH, nargs=-1)
@click.option("--out", type=_PATH, required=True, help="The folder for the model.")
@settings_from(ModelSettings, Fields, ClusterSettings, *_FOR_TOPICS)
@exiting_on_signals()
def train(settings: Settings, files: tuple[Path, ...], out: Path) -> None:
    """Train a model on a history file, or on the topics.

    Without FILE it reads the topics. It uses any labels that it finds.
    """
    with importing():
        from eddywatch.consumers.cli.training import train_on_file, train_on_topics

    if files:
        train_on_file(settings, files, out, files_named(settings))
    else:
        train_on_topics(settings, out, files_named(settings))


@eddywatch.command()
@_files
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@_report
@_cases
@settings_from(ModelSettings, "alert_rate", "alerts_per_day", "rules", Fields)
@exiting_on_signals()
def evaluate(
    settings: Settings,
    files: tuple[Path, ...],
    as_json: bool,
    report: Path | None,
    cases: Path | None,
) -> None:
    """Measure each detector on a labelled file.

    It trains on most of FILE, and tests on the rest.
    """
    with importing():
        from eddywatch.consumers.cli.evaluating import evaluate_file

    evaluate_file(settings, files, as_json, report, cases, files_named(settings))


@eddywatch.command()
@_files
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@settings_from(ModelSettings, "model", AlertSettings, Fields)
@exiting_on_signals()
def drill(settings: Settings, files: tuple[Path, ...], as_json: bool) -> None:
    """Plant schemes in a history file, and report what is caught.

    It learns from the earlier part of FILE, and plants in a copy of the rest.
    It needs no labels, and tests only the kinds of fraud in the library.
    """
    with importing():
        from eddywatch.consumers.cli.drilling import drill_file

    drill_file(settings, files, as_json)


@eddywatch.command()
@click.option("--out", type=_PATH, required=True, help="A .csv, .jsonl or .parquet file.")
@settings_from(SimulationSettings, "seed")
@exiting_on_signals()
def simulate(settings: Settings, out: Path) -> None:
    """Write a town's payments, with labelled fraud in them."""
    from eddywatch.consumers.cli.simulating import simulate_to_file

    simulate_to_file(settings, out, files_named(settings))
