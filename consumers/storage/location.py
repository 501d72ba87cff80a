"""What `--state-dir` may name."""

import re
from pathlib import Path
from typing import TypeAlias

Location: TypeAlias = Path | str
"""A folder, or an `s3://` URL without a final slash."""

_SCHEME = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]+:")
_URL = re.compile(r"s3://[A-Za-z0-9][A-Za-z0-9._-]+(/(?!\.\.?(/|$))[^/?#\s]+)*")


def parse_location(given: Location) -> Location:
    """No error quotes what was given, which may hold a secret."""
    if not _SCHEME.match(text := str(given)):
        return Path(given)
    if "@" in text or "?" in text:
        raise ValueError("expected no credentials or options in the URL. Use the AWS_* variables")
    if not _URL.fullmatch(url := text.rstrip("/")):
        raise ValueError("expected a folder or s3://BUCKET/PREFIX, the only kind of URL it takes")
    return url
