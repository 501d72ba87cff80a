"""What some transactions hold besides their accounts, and what a user should know of it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from eddywatch.stream.currencies import EXPONENTS, is_shared_sign
from eddywatch.stream.field_lists import ENTITY, fold, fold_status
from eddywatch.stream.fields import Fields
from eddywatch.stream.rates import Rates
from eddywatch.stream.reading.rejects import show, show_names
from eddywatch.stream.transactions import Transactions

_MAX_DISTINCT = 1000
"""Of currencies and of statuses. A field with more was mapped by mistake."""

_SHOWN = 12


@dataclass
class Contents:
    """A tally of the currencies, statuses, attributes and entities of the transactions so far."""

    fields: Fields
    transactions: int = 0
    currencies: Counter[str] = field(default_factory=Counter)
    statuses: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    """The attempts that failed, by the value of --failed that they matched."""

    filled: Counter[str] = field(default_factory=Counter)
    """For each column, how many transactions have a value."""

    names: Sequence[str] = ()
    """The names of the input's fields, where they are known."""

    def add(self, transactions: Transactions) -> Transactions:
        """Counts a batch, and gives it back."""
        table, failing = transactions.table, self.fields.failed_statuses
        columns = dict(zip(table.schema.names, table.columns, strict=True))
        self.transactions += len(table)
        self.filled.update({name: len(each) - each.null_count for name, each in columns.items()})
        statuses = _counts(columns.get("status"))
        for status, count in statuses.items():
            if (folded := fold_status(status)) in failing:
                self.failed[folded] += count
        self.statuses = _bounded(self.statuses + statuses)
        self.currencies = _bounded(self.currencies + _counts(columns.get("currency")))
        return transactions

    def facts(self) -> list[str]:
        """Sentences on several currencies, and on failed attempts."""
        facts, unnamed = [], self.transactions - self.filled["currency"]
        if len(self.currencies) + bool(unnamed) > 1:
            others = f"; {unnamed:,} name none" if unnamed else ""
            facts.append(f"Currencies: {_listed(self.currencies)}{others}.")
        if self.failed:
            facts.append(
                f"{self.failed.total():,} of {self.transactions:,} are attempts that failed:"
                f" {_listed(self.failed)}."
            )
        return facts

    def doubts(self, rates: Rates | None) -> list[str]:
        """Sentences on what may be a mistake. With None for `rates`, none is about them."""
        of_rates = [] if rates is None else self._without_rate(rates)
        return [*self._unread(), *of_rates, *self._unmatched(), *self._empty()]

    def _unread(self) -> list[str]:
        if self.currencies or not self.fields.is_default("currency"):
            return []
        alike = (name for name in self.names if name != "currency" and looks_like_currency(name))
        return [*map(unread_currency, alike)][:1]

    def _without_rate(self, rates: Rates) -> list[str]:
        unrated = [
            name for name, _ in self.currencies.most_common() if name not in rates.currencies
        ]
        is_mixed = len(self.currencies) > 1 or 0 < self.filled["currency"] < self.transactions
        if not (unrated and (rates or is_mixed)):
            return []
        doubts = [
            f"No rate for {_names(unrated)}, so each is judged on its own, and money that changes"
            f" currency is not followed. {'Add rows to' if rates else 'Give'} --rates."
            " If the amounts have been converted already, give --currency none."
        ]
        if signs := [*filter(is_shared_sign, unrated)]:
            doubts.append(
                f"Several currencies are written {_names(signs)}. Say which is meant with"
                " --currency and its code, or give the sign its own row in --rates."
            )
        return doubts

    def _unmatched(self) -> list[str]:
        found = f"Statuses found: {_listed(self.statuses)}."
        if self.statuses and self.fields.status and not self.fields.failed:
            return [f"Without --failed, every status counts as money moved. {found}"]
        unmatched = [each for each in self.fields.failed_statuses if not self.failed[each]]
        return [f"No status is {show_names(unmatched)} (--failed). {found}"] if unmatched else []

    def _empty(self) -> list[str]:
        parts = [*filter(self.fields.is_mapped, ["currency"]), *self.fields.columns]
        return [
            f"{show(self.fields.mapping(part))} ({self.fields.flag_of(part)}) never has a value."
            + " One that is rounded, as in 4.11111E+15, counts as none." * part.startswith(ENTITY)
            for part in parts
            if self.fields.sources(part) and not self.filled[part]
        ]


def looks_like_currency(name: str) -> bool:
    return fold(name).endswith(("currency", "currencycode", "ccy"))


def unread_currency(name: str) -> str:
    return (
        f"{show(name)} is not read, so amounts are compared as they stand. If it is their"
        " currency, give it to --currency."
    )


def _counts(column: pa.ChunkedArray | None) -> Counter[str]:
    if column is None:
        return Counter()
    values, counts = column.drop_null().value_counts().flatten()
    return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))


def _bounded(counts: Counter[str]) -> Counter[str]:
    return Counter(dict(counts.most_common(_MAX_DISTINCT)))


def _name(text: str) -> str:
    return text if text in EXPONENTS else show(text)


def _names(names: list[str]) -> str:
    return ", ".join(map(_name, names[:_SHOWN])) + " and others" * (len(names) > _SHOWN)


def _listed(counts: Counter[str]) -> str:
    listed = ", ".join(f"{_name(name)} ({count:,})" for name, count in counts.most_common(_SHOWN))
    return (listed or "none") + " and others" * (len(counts) > _SHOWN)
