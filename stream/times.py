"""Timestamps and durations, which eddywatch holds as whole microseconds.

A timestamp counts from 1970 in UTC. `SECOND_US`, `MINUTE_US`, `HOUR_US` and `DAY_US` are the usual
lengths.

Example:
    >>> from eddywatch.stream.times import DAY_US, format_instant, parse_duration
    >>> parse_duration("24h") == DAY_US
    True
    >>> format_instant(20_094 * DAY_US)
    '2025-01-06T00:00:00Z'
"""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BeforeValidator

SECOND_US = 1_000_000
MINUTE_US = 60 * SECOND_US
HOUR_US = 60 * MINUTE_US
DAY_US = 24 * HOUR_US

NEVER = -(2**62)
"""A time or window index before all others, far enough from int64's limit to subtract from."""

_UNITS_US = {"d": DAY_US, "h": HOUR_US, "m": MINUTE_US, "s": SECOND_US, "ms": 1000}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC).replace(tzinfo=None)  # a zone is slow to format


def now_us() -> int:
    return time.time_ns() // 1000


def parse_duration(text: object) -> int:
    """The microseconds in `30s`, `5m`, `1.5h` or `1d`."""
    match = re.fullmatch(r"(\d{1,10}(?:\.\d+)?) ?(ms|[smhd])", str(text).strip())
    if not match:
        raise ValueError(f"expected a duration such as 30s, 5m, 1h or 1d, got {text!r}")
    duration_us = round(float(match[1]) * _UNITS_US[match[2]])
    if duration_us > 36_500 * DAY_US:
        raise ValueError(f"expected a duration of at most 36500d, got {text!r}")
    return duration_us


def format_duration(duration_us: int) -> str:
    """The shortest spelling that `parse_duration` reads back."""
    for unit, unit_us in _UNITS_US.items():
        if duration_us and duration_us % unit_us == 0:
            return f"{duration_us // unit_us}{unit}"
    return f"{duration_us / SECOND_US:.6f}".rstrip("0").rstrip(".") + "s"


def format_instant(instant_us: int) -> str:
    """ISO 8601 in UTC, with a fraction only where there is one."""
    return (_EPOCH + timedelta(0, 0, instant_us)).isoformat() + "Z"


Duration = Annotated[int, BeforeValidator(parse_duration)]
"""A setting that is written as `30s` and held in microseconds."""
