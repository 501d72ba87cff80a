"""Reporting thresholds: one for the stream, and any that currencies have of their own."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Self

from pydantic import BeforeValidator

from eddywatch.stream.currencies import currency_of

DEFAULT_THRESHOLD = 10_000.0

_PLAIN = ("", "default")
_SEPARATED_THOUSANDS = re.compile(r"\d,\d{3}(?![\d=])")


@dataclass(frozen=True)
class Thresholds:
    """The amounts that structuring stays just under, each in its own currency.

    Example:
        >>> thresholds = Thresholds.parse("jpy=1000000, 3000")
        >>> thresholds.of("JPY"), thresholds.of("EUR"), thresholds.setting
        (1000000.0, 3000.0, '3000,JPY=1000000')
    """

    plain: float = DEFAULT_THRESHOLD
    """For a currency that has none of its own."""

    own: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: object) -> Self:
        """From a number, text such as `10000,JPY=1000000`, or a TOML table or array of those.

        Raises:
            ValueError: For anything else.
        """
        if isinstance(given, Mapping):
            given = [f"{currency}={amount}" for currency, amount in given.items()]
        if isinstance(given, str) and _SEPARATED_THOUSANDS.search(given):
            raise ValueError(f"expected no comma between thousands, got {given!r}")
        found: dict[str, float] = {}
        for each in given if isinstance(given, list) else str(given).split(","):
            name, _, amount = str(each).rpartition("=")
            currency = "" if name.strip().lower() in _PLAIN else currency_of(name)
            if currency in found:
                raise ValueError(f"expected one threshold for {currency or 'the stream'}, got two")
            found[currency] = _amount(amount)
        return cls(found.pop("", DEFAULT_THRESHOLD), dict(sorted(found.items())))

    @property
    def setting(self) -> float | str:
        """As it is saved: a number, unless a currency has its own."""
        pairs = (f"{currency}={amount:.15g}" for currency, amount in self.own.items())
        return ",".join([f"{self.plain:.15g}", *pairs]) if self.own else self.plain

    def of(self, currency: str | None) -> float:
        return self.own.get(currency or "", self.plain)


ThresholdSetting = Annotated[
    float | str, BeforeValidator(lambda given: Thresholds.parse(given).setting)
]
"""A setting that `Thresholds.parse` takes."""


def _amount(text: str) -> float:
    try:
        amount = float(text)
    except ValueError:
        amount = math.nan
    if not 0 < amount < 1e30:
        raise ValueError(f"expected an amount above 0, as in 10000,JPY=1000000, got {text!r}")
    return amount
