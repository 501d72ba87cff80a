"""The labels topic's messages: a transaction's label, or an analyst's verdict on an alert."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eddywatch.stream.fields import TIMES, Fields
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.reading.instants import Instants
from eddywatch.stream.reading.logical_types import Instant, as_time, unwrap
from eddywatch.stream.reading.names import Names, is_blank
from eddywatch.stream.reading.parsing import REGISTRY_MAGIC, parse_exactly
from eddywatch.stream.reading.rejects import Reject, Unusable, show_names, unexpected
from eddywatch.stream.reading.rules import read_label
from eddywatch.stream.reading.topics import parser_for
from eddywatch.stream.transactions import UNLABELLED, keys_of

_NAMES = ("id", "src", "dst")
_MOST_PIECES = 64
_SCHEMA = pa.schema(
    {
        "known_us": pa.int64(),
        "fraud": pa.bool_(),
        **dict.fromkeys(_NAMES, pa.int64()),  # keys; null in a verdict
        "alert_id": pa.string(),  # this and the next are null in a transaction's label
        "position": pa.string(),
    }
)


@dataclass(frozen=True)
class LabelBatch:
    """Labels and verdicts as columns, in the order in which they were read."""

    table: pa.Table = field(default_factory=_SCHEMA.empty_table)

    @classmethod
    def from_bytes(cls, data: NDArray[np.uint8]) -> Self:
        return cls(pa.ipc.open_stream(pa.py_buffer(data)).read_all())

    def to_bytes(self) -> NDArray[np.uint8]:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, _SCHEMA) as writer:
            writer.write_table(self.table)
        return np.frombuffer(sink.getvalue(), np.uint8)

    def __len__(self) -> int:
        return self.table.num_rows

    def __add__(self, later: Self) -> Self:
        table = pa.concat_tables([self.table, later.table])
        return type(self)(table.combine_chunks() if table[0].num_chunks > _MOST_PIECES else table)

    @property
    def known_us(self) -> NDArray[np.int64]:
        return self.table["known_us"].to_numpy()

    @property
    def is_verdict(self) -> NDArray[np.bool_]:
        return self.table["alert_id"].is_valid().to_numpy()

    def take(self, mask: NDArray[np.bool_]) -> Self:
        return type(self)(self.table.filter(mask))

    def labels(self) -> Labels:
        rows = self.table.filter(~self.is_verdict)
        ids, src, dst, fraud, known_us = (
            rows[name].to_numpy() for name in (*_NAMES, "fraud", "known_us")
        )
        return Labels(ids, np.stack([src, dst]), fraud, known_us)

    def verdicts(self) -> list[Verdict]:
        rows = self.table.filter(self.is_verdict).drop_columns(list(_NAMES))
        return [Verdict(**row) for row in rows.to_pylist()]


@dataclass(frozen=True)
class DecodedLabels:
    """Each input's index is in exactly one of `kept`, `rejected` and `skipped`, which ascend."""

    findings: LabelBatch
    kept: NDArray[np.int64]
    rejects: list[Reject]
    rejected: NDArray[np.int64]
    skipped: NDArray[np.int64]


class LabelDecoder:
    """The fields have fixed names. Their values are read by the same rules as a transaction's."""

    def __init__(self, fields: Fields) -> None:
        self._parse = parser_for(fields)
        self._rules: dict[str, Callable[[Any], Any]] = {
            "id": Names("bad_id").read,
            "src": Names("bad_account", fields.src_namespace).read,
            "dst": Names("bad_account", fields.dst_namespace).read,
            "alert_id": Names("bad_id").read,
            "label": _is_fraud,
            "label_ts": Instants(fields, on_topic=True).read,
        }

    def decode(
        self, values: Sequence[bytes | None], positions: Sequence[str], record_ts_us: Sequence[int]
    ) -> DecodedLabels:
        """No message makes this raise. A Schema Registry that fails to answer does."""
        rows, rejects, skipped = {}, {}, []
        for index, value in enumerate(values):
            try:
                if (message := self._message(value)) is None:
                    skipped.append(index)
                else:
                    rows[index] = self._row(message, positions[index], record_ts_us[index])
            except Unusable as problem:
                rejects[index] = problem.at(positions[index])
        return DecodedLabels(
            LabelBatch(pa.Table.from_pylist(list(rows.values()), _SCHEMA)),
            kept=np.array(list(rows), np.int64),
            rejects=list(rejects.values()),
            rejected=np.array(list(rejects), np.int64),
            skipped=np.array(skipped, np.int64),
        )

    def _message(self, value: bytes | None) -> dict[str, Any] | None:
        if value is None or (message := self._parse(value)) is None:
            return None
        if type(message) is not dict:
            raise unexpected("not_object", "one object", message)
        may_be_rounded = any(type(message.get(name)) is float for name in _NAMES)
        if may_be_rounded and not value.startswith(REGISTRY_MAGIC):
            return parse_exactly(value)
        return message

    def _row(self, message: dict[str, Any], position: str, record_ts_us: int) -> dict[str, Any]:
        if is_blank(message.get("alert_id")):
            keys = keys_of([self._read(name, message) for name in _NAMES])
            row = dict(zip(_NAMES, keys.tolist(), strict=True))
        else:
            row = {"alert_id": self._read("alert_id", message), "position": position}
        row["fraud"] = self._read("label", message)
        if is_blank(message.get("label_ts")):
            message["label_ts"] = Instant(record_ts_us)
        return row | {"known_us": self._read("label_ts", message)}

    def _read(self, name: str, message: dict[str, Any]) -> Any:
        if name not in message:
            raise Unusable(
                "missing_field",
                f"no field {name!r} among {show_names(list(message))};"
                " a label has id, src, dst and label, and a verdict has alert_id and label",
            )
        try:
            return self._rules[name]((as_time if name in TIMES else unwrap)(message[name]))
        except Unusable as problem:
            raise Unusable(problem.code, f"{name}: {problem.message}") from None


def _is_fraud(value: object) -> bool:
    try:
        label = read_label(value)
    except Unusable:
        label = UNLABELLED
    if label == UNLABELLED:
        raise unexpected("bad_label", "1 for fraud or 0 for none", value)
    return label == 1
