"""Decodes a topic's messages into transactions, and encodes transactions as messages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.field_lists import ATTRIBUTE, ENTITY, group_and_name
from eddywatch.stream.fields import OPTIONAL, REQUIRED, Fields
from eddywatch.stream.reading.debezium import SNAPSHOT, UPDATE
from eddywatch.stream.reading.parsing import parse_json
from eddywatch.stream.reading.profile import InputProfile
from eddywatch.stream.reading.records import PUBLISHED, RecordExtractor
from eddywatch.stream.reading.rejects import Reject
from eddywatch.stream.reading.transaction_parser import TransactionParser
from eddywatch.stream.transactions import Transactions

_PARTS = (*REQUIRED, *OPTIONAL)
_REMAPPING = (*_PARTS, "kafka_time", "ts_format", "negative", "minor_units")


@dataclass(frozen=True)
class DecodedTransactions:
    """A decoded batch of messages.

    Each message's index is in exactly one of `kept`, `rejected` and `skipped`, which ascend.
    """

    transactions: Transactions
    kept: NDArray[np.int64]
    """The input that each transaction came from."""

    rejects: list[Reject]
    rejected: NDArray[np.int64]
    """The input that each reject came from."""

    skipped: NDArray[np.int64]
    """Tombstones, deletes, and updates that have no id to tell which payment they repeat."""

    is_update: NDArray[np.bool_]
    """For each transaction, whether it is a Debezium update (op `u`)."""

    is_snapshot: NDArray[np.bool_]
    """For each transaction, whether it is a row of a Debezium snapshot (op `r`)."""

    profile: InputProfile
    """The batch's profile. Add these up, and `check` the sum before relying on the transactions."""


class TransactionDecoder:
    """A decoder of transaction messages. A message's meaning never depends on earlier ones."""

    def __init__(self, fields: Fields) -> None:
        self._records = RecordExtractor(fields, (*_PARTS, *fields.columns), parser_for(fields))
        self._fields = fields

    def decode(
        self, values: Sequence[bytes | None], positions: Sequence[str], record_ts_us: Sequence[int]
    ) -> DecodedTransactions:
        """Decodes a batch. A bad message becomes a reject, and never raises.

        Args:
            values: The messages' values. None is a tombstone.
            positions: Where each message is, which is also the id of a transaction that has none.
            record_ts_us: Kafka's time for each, in microseconds, for --kafka-time.

        Raises:
            EddywatchError: If the Schema Registry fails to answer.
        """
        raw = self._records.find(values, record_ts_us)
        parser = TransactionParser(self._fields, on_topic=True)
        read = parser.apply(raw, lambda indexes: [positions[index] for index in indexes])
        return DecodedTransactions(
            read.transactions,
            kept=np.array(read.kept, np.int64),
            rejects=[problem.at(positions[index]) for index, problem in read.unusable.items()],
            rejected=np.array(list(read.unusable), np.int64),
            skipped=np.array(read.skipped, np.int64),
            is_update=_where(UPDATE, raw.operations, read.kept),
            is_snapshot=_where(SNAPSHOT, raw.operations, read.kept),
            profile=read.profile,
        )


def _where(op: str, operations: dict[int, str], kept: list[int]) -> NDArray[np.bool_]:
    if op not in operations.values():
        return np.zeros(len(kept), bool)
    return np.array([operations.get(index) == op for index in kept], bool)


def parser_for(fields: Fields) -> Callable[[bytes], Any]:
    if not fields.schema_registry:
        return parse_json
    try:
        from eddywatch.stream.reading.avro import SchemaRegistryDeserializer
    except ModuleNotFoundError as error:
        raise EddywatchError(
            f"--schema-registry needs {error.name}; install eddywatch with its extra, [avro]."
        ) from None
    return SchemaRegistryDeserializer(fields).parse


def encode(transactions: Transactions, fields: Fields) -> list[bytes]:
    """Encodes transactions, without labels, so that both `fields` and the defaults decode them."""
    columns = transactions.table.schema.names
    described = [name for name in columns if name.startswith((ATTRIBUTE, ENTITY))]
    is_described = described or "status" in columns or "failed" in columns
    stamp = {PUBLISHED: 1} if is_described or not all(map(fields.is_default, _REMAPPING)) else {}
    records = transactions.records()
    # A missing value is written as null, so that a reader can tell it from a mistyped field.
    for group, name in map(group_and_name, described):
        for record in records:
            record.setdefault(group, {}).setdefault(name, None)
    for record in records if "status" in columns else ():
        record.setdefault("status", None)
    return [orjson.dumps(record | stamp) for record in records]
