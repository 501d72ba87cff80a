"""What `eddywatch check` reports."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Literal

from eddywatch.stream.errors import EddywatchError


@dataclass(frozen=True)
class Finding:
    """The result of one check, which `eddywatch check` prints as a line and its details."""

    verdict: Literal["ok", "warn", "fail"]
    """`fail` means that `run` would stop, reject most records, or put its output at risk."""

    subject: str
    text: str
    details: tuple[str, ...] = ()


def attempt(subject: str, findings: Iterable[Finding]) -> Generator[Finding, None, bool]:
    """Yields a check's findings, and returns whether none failed.

    An error becomes a failed finding, so that the other checks go on.
    """
    passed = True
    try:
        for finding in findings:
            passed &= finding.verdict != "fail"
            yield finding
    except EddywatchError as error:
        yield Finding("fail", subject, str(error))
        return False
    return passed
