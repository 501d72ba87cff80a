"""The store of profiles."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eddywatch.stream.field_lists import ATTRIBUTE, ENTITY
from eddywatch.stream.payment_index import PaymentIndex
from eddywatch.stream.state import State
from eddywatch.stream.store.profiles import attributes, entities, failures
from eddywatch.stream.store.profiles.features import FAILED, Profiles, as_records, kind_of, unknown
from eddywatch.stream.store.profiles.usage import FIELD, USAGE, Moment, record_fraud
from eddywatch.stream.store.profiles.values import values_of
from eddywatch.stream.store.records import Records, as_type
from eddywatch.stream.store.table import HashTable
from eddywatch.stream.times import NEVER
from eddywatch.stream.transactions import Transactions

_LAYOUTS: dict[str, tuple[list[Any], list[Any], list[Any]]] = {
    ATTRIBUTE: (attributes.OF_FIELD, attributes.OF_ACCOUNT, attributes.OF_VALUE),
    ENTITY: (entities.OF_FIELD, entities.OF_ACCOUNT, entities.OF_VALUE),
    FAILED: (FIELD, failures.OF_ACCOUNT, USAGE),
}


class _Profile:
    """One column's: a record for the whole field, and a table each of accounts and of values."""

    def __init__(self, column: str, capacity: int) -> None:
        of_field, of_account, of_value = _LAYOUTS[kind_of(column)]
        self.field: Records = np.zeros(1, np.dtype(of_field, align=True))
        self.field["last_us"], self.until_us = NEVER, NEVER
        self.accounts, self.values = HashTable(of_account, capacity), HashTable(of_value, capacity)

    def begin_state(self) -> Callable[[], State]:
        small = {"field": self.field.copy(), "until_us": self.until_us}
        accounts, values = self.accounts.begin_state(), self.values.begin_state()
        return lambda: small | {"accounts": accounts(), "values": values()}

    def restore(self, state: State) -> None:
        self.field = as_type(state["field"], self.field.dtype).copy()
        self.until_us = state["until_us"]
        self.accounts.restore(state["accounts"])
        self.values.restore(state["values"])


class ProfileStore:
    """A profile for each attribute and entity that transactions come with, and one of failures.

    A profile begins with the first transaction that has its column.

    Args:
        capacity: The most accounts and values of each field, and the most payments whose values are
            kept for their labels.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._profiles = capacity, dict[str, _Profile]()
        self._payments = PaymentIndex(capacity)

    @property
    def shortfall_us(self) -> int:
        """By how much the capacity cuts any field's memory short."""
        tables = (t for each in self._profiles.values() for t in (each.accounts, each.values))
        return max([self._payments.shortfall_us, *(each.shortfall_us for each in tables)])

    def record(
        self,
        transactions: Transactions,
        edges: Records,
        number: int,
        log_amounts: NDArray[np.float32],
        moment: Moment,
    ) -> Profiles:
        """Takes in these transactions, and gives their features.

        Args:
            transactions: None of them a duplicate.
            edges: Theirs in the log, of which the first has this `number`.
            log_amounts: Their arrival feature `amount`.
            moment: The store's times.
        """
        found = {column: unknown(column, len(edges)) for column in transactions.fields}
        if not len(edges):
            return found
        log_amounts, keys = np.ascontiguousarray(log_amounts), {}
        ends = np.ascontiguousarray(edges["ends"].T)
        for column, features in found.items():
            profile, own = self._profile(column), as_records(column, features)
            profile.until_us = max(profile.until_us, moment.accounts_until_us)
            if column == FAILED:
                with profile.accounts.open(2 * len(edges)) as accounts:
                    failures.record_failures(accounts, edges, ends, moment, own)
                continue
            text = values_of(transactions.table[column])
            with (
                profile.accounts.open(len(edges)) as accounts,
                profile.values.open(len(edges)) as values,
            ):
                tables = profile.field, accounts, values
                if kind_of(column) == ATTRIBUTE:
                    attributes.record_attribute(
                        *tables, text, edges, ends, log_amounts, moment, own
                    )
                else:
                    entities.record_entity(
                        *tables, text.keys, edges, ends, number, log_amounts, moment, own
                    )
            keys[column] = text.keys
        if keys:
            self._payments.append(transactions.label_keys, keys, int(edges["ts_us"].max()))
        return found

    def learn(
        self,
        payments: NDArray[np.int64],
        signs: NDArray[np.float32],
        since_us: NDArray[np.int64],
        now_us: int,
        until_us: int,
        pace: float,
    ) -> None:
        """Adds findings of fraud to these payments' values, or with a sign of -1 withdraws them."""
        rows, columns, _ = self._payments.find(payments)
        findings = signs[rows], since_us[rows], now_us, until_us, pace
        for column in columns.keys() & self._profiles.keys():
            with self._profiles[column].values.open(len(rows)) as values:
                record_fraud(values, np.ascontiguousarray(columns[column]), *findings)

    def erase(self, keys: NDArray[np.int64], senders: NDArray[np.int64], sent: pa.Table) -> None:
        """Forgets these accounts' habits, and their part in the entities that they used.

        Args:
            keys: The accounts'.
            senders: The sender of each of their payments in the log.
            sent: Those payments' text.
        """
        for column, profile in self._profiles.items():
            accounts, values = profile.accounts, profile.values
            if column == FAILED:
                refused = accounts.keys(refused_by=keys)
                with accounts.editing(refused, np.full_like(refused, NEVER)) as rows:
                    rows["refused_by"] = 0
            elif kind_of(column) == ENTITY and column in sent.schema.names:
                used = values_of(sent[column]).keys
                with values.open(len(used)) as table:
                    is_unused = entities.leave(table, used, senders)
                values.remove(used[is_unused])
            accounts.remove(keys)

    def tidy(self, now_us: int, memory_us: int) -> None:
        """Drops what has expired, and the fields that no longer come."""
        self._payments.expire(now_us, memory_us)
        self._profiles = {c: each for c, each in self._profiles.items() if each.until_us > now_us}
        for each in self._profiles.values():
            each.accounts.free_expired_by(now_us)
            each.values.free_expired_by(now_us)

    def begin_state(self) -> Callable[[], State]:
        """As in `GraphStore`."""
        saves = {column: each.begin_state() for column, each in self._profiles.items()}
        payments = self._payments.state()
        return lambda: {"payments": payments, "fields": {c: save() for c, save in saves.items()}}

    def restore(self, state: State) -> None:
        self._payments.restore(state["payments"])
        self._profiles = {}
        for column, saved in state["fields"].items():
            self._profile(column).restore(saved)

    def _profile(self, column: str) -> _Profile:
        if column not in self._profiles:
            self._profiles[column] = _Profile(column, self._capacity)
        return self._profiles[column]
