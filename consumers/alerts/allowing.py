"""Accounts that raise no alerts, each for a reason and until a date."""

import tomllib
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError, field_validator

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.transactions import keys_of

MOST_ALLOWED = 10_000


class Allowed(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """One entry of the allow-list."""

    account: str = Field(min_length=1)
    reason: str = Field(pattern=r"\S")
    expires: datetime
    """A date alone lasts to the end of that day. Without a zone it is UTC."""

    @field_validator("expires", mode="before")
    @classmethod
    def _end_of_day(cls, given: object) -> object:
        if isinstance(given, str) and len(given) == len("2026-03-01"):
            given = date.fromisoformat(given)
        if type(given) is date:
            return datetime.combine(given, time.max) - timedelta(microseconds=999_999)
        return given

    @property
    def last_us(self) -> int:
        expires = self.expires.replace(tzinfo=self.expires.tzinfo or UTC)
        return (int(expires.timestamp()) + 1) * SECOND_US - 1


class AllowList(BaseModel, frozen=True, extra="forbid"):
    """The accounts whose transactions raise no alerts, for `Engine.allow`.

    Args:
        allow: Up to 10,000 entries, each with an `account`, a `reason` and when it `expires`.

    Example:
        >>> text = '[[allow]]\\naccount = "A-1"\\nreason = "Ours"\\nexpires = 2027-03-31'
        >>> _ = Path("allow.toml").write_text(text)
        >>> [(each.account, str(each.expires)) for each in AllowList.read(Path("allow.toml")).allow]
        [('A-1', '2027-03-31 23:59:59')]
    """

    allow: Sequence[Allowed] = Field(default=(), max_length=MOST_ALLOWED)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a TOML file, or raises an `EddywatchError` that names the bad entry."""
        try:
            return cls.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
        except ValidationError as invalid:
            error = invalid.errors()[0]
            where = (
                f"entry {each + 1}" if isinstance(each, int) else each for each in error["loc"]
            )
            cause = f"{', '.join(where)}: {error['msg']}"
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
        raise EddywatchError(
            f"Cannot use the allow-list {path}: {cause}. "
            "Each entry is an [[allow]] table with account, reason and expires."
        )

    def covers(self, accounts: NDArray[np.int64], ts_us: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether each account, by its key, was listed at that event time."""
        if not self.allow:
            return np.zeros(accounts.shape, bool)
        keys, last_us = self._columns.take(self._columns[0].searchsorted(accounts), 1, mode="clip")
        return (keys == accounts) & (ts_us <= last_us)

    @cached_property
    def _columns(self) -> NDArray[np.int64]:
        """Keys in order, and their expiry. Where an account is listed twice, the later is found."""
        keys = keys_of([entry.account for entry in self.allow])
        last_us = np.array([entry.last_us for entry in self.allow])
        return np.stack([keys, last_us]).take(np.lexsort([-last_us, keys]), 1)
