"""Accounts that raise no alerts, each for a reason and until a date."""

import math
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import rtoml
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError, field_validator

from eddywatch.stream.edges import RECEIVER
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.state import State
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.transactions import Transactions, keys_of

MOST_ALLOWED = 1_000_000
"""The list goes into the journal and each checkpoint."""

_LAST_SECOND = time(23, 59, 59)
_ENTRY = [("key", "i8"), ("last_us", "i8"), ("min_amount", "f8"), ("include_failed", "?")]


class Allowed(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """One entry of the allow-list."""

    account: str = Field(min_length=1)
    reason: str = Field(pattern=r"\S")
    expires: datetime
    """A date alone lasts to the end of that day. Without a zone it is UTC."""

    min_amount: float | None = Field(None, gt=0, allow_inf_nan=False)
    """A smaller payment is not covered, so that card testing against a merchant still alerts."""

    include_failed: bool = False
    """Whether failed attempts to pay it are covered. Card testing consists mostly of those."""

    @field_validator("expires", mode="before")
    @classmethod
    def _end_of_day(cls, given: object) -> object:
        if isinstance(given, str) and len(given) == len("2026-03-01"):
            given = date.fromisoformat(given)
        if type(given) is date:
            return datetime.combine(given, _LAST_SECOND)
        return given

    @property
    def last_us(self) -> int:
        return _last_us(self.expires)


@lru_cache(4096)  # a long list has few dates
def _last_us(expires: datetime) -> int:
    return (int(expires.replace(tzinfo=expires.tzinfo or UTC).timestamp()) + 1) * SECOND_US - 1


class AllowList(BaseModel, frozen=True, extra="forbid"):
    """The accounts whose transactions raise no alerts, for `Engine.allow`.

    Args:
        allow: Up to a million entries, each with an `account`, a `reason` and when it `expires`,
            and optionally a `min_amount` and `include_failed`.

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
            return cls.model_validate(rtoml.loads(path.read_text("utf-8-sig")))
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

    @cached_property
    def saved(self) -> State:
        """For `model_validate`."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def covers(self, transactions: Transactions) -> NDArray[np.bool_]:
        """Whether an entry for its sender or its receiver held for each, at its event time."""
        if not self.allow:
            return np.zeros(len(transactions), bool)
        accounts = np.stack([transactions["src_key"], transactions["dst_key"]])
        entries = self._entries.take(self._keys.searchsorted(accounts), mode="clip")
        covered = (entries["key"] == accounts) & (transactions["ts_us"] <= entries["last_us"])
        covered &= ~(transactions["amount"] < entries["min_amount"])
        covered[RECEIVER] &= entries["include_failed"][RECEIVER] | ~transactions.failed
        return np.logical_or(*covered)

    @cached_property
    def _entries(self) -> NDArray[np.void]:
        """In the order of their keys. Where an account is listed twice, the later to expire is."""
        keys = keys_of([each.account for each in self.allow]).tolist()
        rows = (
            (key, each.last_us, each.min_amount or -math.inf, each.include_failed)
            for key, each in zip(keys, self.allow, strict=True)
        )
        entries = np.fromiter(rows, _ENTRY, len(keys))
        return entries[np.lexsort([-entries["last_us"], entries["key"]])]

    @cached_property
    def _keys(self) -> NDArray[np.int64]:
        return self._entries["key"].copy()
