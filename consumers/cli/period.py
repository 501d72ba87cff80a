"""The period that --since and --until choose."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Self

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import now_us, parse_duration

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Period:
    """A span of event time that includes its start and not its end. Either may be open."""

    since_us: int | None = None
    until_us: int | None = None

    @classmethod
    def parse(cls, since: str | None, until: str | None, zone: tzinfo) -> Self:
        """Each is a time, a date, or how long ago. Both dates count in full.

        >>> march = Period.parse("2026-03-01", "2026-03-31", UTC)
        >>> march.covers("2026-03-31T23:59:59Z"), march.covers("2026-04-01T00:00:00Z")
        (True, False)
        """
        since_us = None if since is None else _instant_us("--since", since, zone, days_on=0)
        until_us = None if until is None else _instant_us("--until", until, zone, days_on=1)
        if since_us is not None and until_us is not None and since_us >= until_us:
            raise EddywatchError(f"--since {since} is not before --until {until}.")
        return cls(since_us, until_us)

    def covers(self, instant: str) -> bool:
        at_us = _microseconds(datetime.fromisoformat(instant))
        has_begun = self.since_us is None or self.since_us <= at_us
        return has_begun and (self.until_us is None or at_us < self.until_us)

    def in_words(self, zone: tzinfo) -> str:
        """A day that counts in full is given as its date.

        >>> Period.parse("2026-03-01", "2026-03-31", UTC).in_words(UTC)
        'from 2026-03-01 to 2026-03-31'
        >>> Period.parse(None, "2026-03-31T12:30", UTC).in_words(UTC), Period().in_words(UTC)
        ('to 2026-03-31 12:30 UTC', '')
        """
        ends = ("from", self.since_us, 0), ("to", self.until_us, 1)
        return " ".join(
            f"{word} {_in_words(at_us, zone, days_on)}"
            for word, at_us, days_on in ends
            if at_us is not None
        )


def _in_words(at_us: int, zone: tzinfo, days_on: int) -> str:
    moment = _EPOCH + timedelta(microseconds=at_us)
    if (local := moment.astimezone(zone)).time() == time():
        return str(local.date() - timedelta(days_on))
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def _microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def _instant_us(flag: str, text: str, zone: tzinfo, days_on: int) -> int:
    with suppress(ValueError):
        return now_us() - parse_duration(text)
    try:
        moment = _moment(text.strip(), days_on)
        return _microseconds(moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC))
    except (ValueError, OverflowError):
        raise EddywatchError(
            f"{flag}: expected a date such as 2026-03-01, a time such as 2026-03-01T12:00:00Z,"
            f" or how long ago, such as 7d or 12h; got {text!r}"
        ) from None


def _moment(text: str, days_on: int) -> datetime:
    try:
        return datetime.combine(date.fromisoformat(text) + timedelta(days_on), time())
    except ValueError:
        return datetime.fromisoformat(text)
