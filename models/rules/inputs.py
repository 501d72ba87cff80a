"""What a condition can read: a transaction's fields, and features in natural units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eddywatch.stream.field_lists import ATTRIBUTE, ENTITY
from eddywatch.stream.fields import Fields
from eddywatch.stream.money import original_amounts
from eddywatch.stream.store.batch import Batch
from eddywatch.stream.store.features import SCALES, as_rows
from eddywatch.stream.store.profiles.features import FAILED, as_records, field_of, kind_of, unknown
from eddywatch.stream.times import DAY_US, HOUR_US, SECOND_US

Kind: TypeAlias = Literal["number", "text", "boolean", "time"]

TYPES: dict[Kind, pa.DataType] = {
    "number": pa.float64(),
    "text": pa.large_string(),
    "boolean": pa.bool_(),
    "time": pa.timestamp("us"),
}

_COUNTS = {
    "payments_sent": "sent",
    "payments_received": "received",
    "new_receivers": "new_receivers",
    "new_senders": "new_senders",
}
_VOLUMES = {"amount_sent": "paid", "amount_received": "earned"}
"""An account's fading sums: the name in a condition, and among the arrival features."""

_OF_VALUE: dict[str, Kind] = {
    "is_new": "boolean",
    "is_change": "boolean",
    "uses": "number",
    "share": "number",
    "stream_share": "number",
    "known_fraud": "boolean",
}
_ACCOUNTS = ("accounts", "new_accounts_1h", "new_accounts_1d")
_FAILURES = ("failures_1h", "failures_1d", "failure_share_1h", "failure_share_30d")
_OF_FAILURE: dict[str, Kind] = {
    "is_retry": "boolean",
    **{f"{party}_{name}": "number" for party in ("sender", "receiver") for name in _FAILURES},
}

PROFILES: dict[str, dict[str, Kind]] = {
    ATTRIBUTE: _OF_VALUE,
    ENTITY: _OF_VALUE | dict.fromkeys((*_ACCOUNTS, "failures_1h"), "number"),
    FAILED: _OF_FAILURE,
}
"""The features of each kind of column. An attribute's or an entity's follow its own name."""


@dataclass(frozen=True)
class Input:
    """A value that a condition can read of each transaction."""

    kind: Kind
    read: Callable[[Batch], pa.ChunkedArray | NDArray[Any]]
    needs_labels: bool = False

    def column(self, batch: Batch) -> pa.Array | pa.ChunkedArray:
        """NaN becomes null, since SQL takes NaN to be larger than any number."""
        values, wanted = self.read(batch), TYPES[self.kind]
        if not isinstance(values, np.ndarray):
            return values if values.type == wanted else values.cast(wanted)
        is_nan = np.isnan(values)
        values = values.astype(bool if self.kind == "boolean" else np.float64)  # quicker than Arrow
        return pa.array(values, wanted, mask=is_nan)


def inputs_of(fields: Fields) -> dict[str, Input]:
    """By name, in lower case. An attribute or an entity hides a feature of the same name."""
    own = {column.lower(): Input("text", partial(_text, column)) for column in fields.columns}
    short = {column.partition(".")[2]: each for column, each in own.items()}
    profiled = [*fields.columns, *([FAILED] if fields.failed else [])]
    features = {name: each for column in profiled for name, each in _profile_of(column).items()}
    of_status = {}
    if fields.sources("status"):
        of_status["status"] = Input("text", partial(_text, "status"))
    if fields.failed:
        of_status["failed"] = Input("boolean", lambda batch: batch.transactions.failed)
    return FEATURES | features | _OPTIONAL | short | own | of_status | _ALWAYS


def _text(column: str, batch: Batch) -> pa.ChunkedArray:
    table = batch.transactions.table
    if column in table.schema.names:
        return table[column]
    return pa.chunked_array([pa.nulls(len(table), TYPES["text"])])


def _feature(name: str, convert: Callable[[NDArray[np.float32]], NDArray[Any]] = np.copy) -> Input:
    return Input("number", lambda batch: convert(as_rows(batch.features, (name,))[:, 0]))


def _amount(name: str, convert: Callable[[NDArray[np.float32]], NDArray[Any]] = np.copy) -> Input:
    """The store keeps amounts on a scale for all currencies. This is in the unit of `amount`."""
    scaled = _feature(name, convert)
    return Input("number", lambda batch: scaled.read(batch) / _edges("scale", batch))


def _profile_of(column: str) -> dict[str, Input]:
    prefix = "" if column == FAILED else f"{field_of(column).lower()}_"
    return {
        prefix + name: Input(kind, partial(_profile, column, name), name == "known_fraud")
        for name, kind in PROFILES[kind_of(column)].items()
    }


def _profile(column: str, name: str, batch: Batch) -> NDArray[np.float32]:
    values = batch.profiles.get(column)
    return as_records(column, unknown(column, len(batch)) if values is None else values)[name]


def _edges(field: str, batch: Batch) -> NDArray[Any]:
    return batch.log.edges[field][batch.positions]


def _age_days(role: int, batch: Batch) -> NDArray[np.float32]:
    return _edges("age_s", batch)[:, role] / (DAY_US // SECOND_US)


def _idle_seconds(party: str, role: int, batch: Batch) -> NDArray[np.float32]:
    pause_s = batch.features[party]["pause_s"]
    is_first = ~(_edges("previous", batch) | _edges("opposite", batch))[:, role].astype(bool)
    return np.where(is_first, np.nan, pause_s)


def _known_fraud(party: str, batch: Batch) -> NDArray[np.bool_]:
    return np.asarray(batch.features[party]["fraud"].any((1, 2)))


def _of_party(role: int, party: str) -> dict[str, Input]:
    sums = {
        f"{name}_{scale}": make(f"{party}.{stored}_{scale}")
        for make, names in ((_feature, _COUNTS), (_amount, _VOLUMES))
        for name, stored in names.items()
        for scale in SCALES
    }
    others = {
        "usual_amount": _amount(f"{party}.usual_{('paid', 'earned')[role]}", np.expm1),
        "age_days": Input("number", partial(_age_days, role)),
        "idle_seconds": Input("number", partial(_idle_seconds, party, role)),
        "known_fraud": Input("boolean", partial(_known_fraud, party), needs_labels=True),
    }
    return {f"{party}_{name}": each for name, each in (sums | others).items()}


_ALWAYS = {name: Input("text", partial(_text, name)) for name in ("id", "src", "dst")} | {
    "amount": Input("number", lambda batch: batch.transactions["amount"]),
    "ts": Input("time", lambda batch: batch.transactions.table["ts_us"]),
}
_OPTIONAL = {
    "currency": Input("text", partial(_text, "currency")),
    "original_amount": Input("number", lambda batch: original_amounts(batch.transactions)),
}

FEATURES = {
    "hour": Input("number", lambda batch: _edges("ts_us", batch) % DAY_US // HOUR_US),
    "weekday": _feature("transaction.weekday", lambda day: day + 1),
    "first_contact": Input("boolean", partial(_edges, "stranger")),
    "first_real_contact": Input("boolean", partial(_edges, "novel")),
    "pair_payments": _feature("transaction.pair_count"),
    "reverse_payments": _feature("transaction.reverse_count"),
    "pair_usual_amount": _amount("transaction.pair_usual", np.expm1),
    **_of_party(0, "sender"),
    **_of_party(1, "receiver"),
}
"""Those that every stream has. docs/rules.md describes each."""
