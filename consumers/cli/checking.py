"""The `check` command."""

from collections import Counter

from rich.text import Text

from eddywatch.consumers.check.checklist import check
from eddywatch.consumers.cli.screen import stdout
from eddywatch.consumers.settings import Settings
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.io.printable import printable

_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red"}


def print_checks(settings: Settings) -> None:
    verdicts = Counter[str]()
    for finding in check(settings):
        verdicts[finding.verdict] += 1
        verdict = f"{finding.verdict:<6}", _STYLES[finding.verdict]
        stdout.print(
            Text.assemble(verdict, (f"{finding.subject}: ", "bold"), printable(finding.text))
        )
        for detail in finding.details:
            stdout.print(f"        {printable(detail)}")
    if failed := verdicts["fail"]:
        raise EddywatchError(f"`run` would not work with these settings. Failed checks: {failed}.")
    stdout.print(f"Ready to run. Warnings: {verdicts['warn']}.")
