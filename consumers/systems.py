"""The operating systems that eddywatch runs on."""

import sys

from eddywatch.stream.errors import EddywatchError


def refuse_on_windows(what: str) -> None:
    """For what needs POSIX signals and processes. Call it before importing their modules."""
    if sys.platform == "win32":
        raise EddywatchError(
            f"{what} cannot run on Windows. eddywatch supports Linux and macOS: "
            "on Windows, use WSL 2 or the container image."
        )
