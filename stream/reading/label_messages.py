"""The labels topic's messages: labels, verdicts on alerts, and requests to erase an account."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eddywatch.stream.fields import TIMES, Fields
from eddywatch.stream.labels import SCHEMA, LabelBatch
from eddywatch.stream.reading.identifiers import IdentifierParser, is_blank
from eddywatch.stream.reading.logical_types import Instant, as_time, unwrap
from eddywatch.stream.reading.parsing import REGISTRY_MAGIC, parse_exactly
from eddywatch.stream.reading.rejects import Reject, UnusableRecord, show_names, unexpected
from eddywatch.stream.reading.timestamps import TimestampParser
from eddywatch.stream.reading.topics import parser_for
from eddywatch.stream.reading.transaction_parser import read_label
from eddywatch.stream.transactions import UNLABELLED, keys_of

_PAYMENT = ("id", "src", "dst")
_NAMES = (*_PAYMENT, "account", "erase")
_FORMS = "a message has label, and either id (with src and dst, if known), account or alert_id"
_ERASE_ALONE = 'erase: it names the account itself, as in {"erase": "A-1"}, and goes with no other'
_ID_AND_ACCOUNT = (
    "account: it cannot go with id alone. To label a payment, give the account as src or dst."
    " To label the account, leave out id"
)


@dataclass(frozen=True)
class DecodedLabels:
    """What a batch of messages came to. Each one's index is in exactly one of `kept`, `rejected`
    and `skipped`, which ascend."""

    batch: LabelBatch
    kept: NDArray[np.int64]
    rejects: list[Reject]
    rejected: NDArray[np.int64]
    skipped: NDArray[np.int64]


class LabelDecoder:
    """The decoder of the labels topic. Its fields have fixed names, and their values are read by
    the same rules as a transaction's."""

    def __init__(self, fields: Fields) -> None:
        self._parse = parser_for(fields)
        self._namespaces = {fields.src_namespace, fields.dst_namespace}
        self._rules: dict[str, Callable[[Any], Any]] = {
            "id": IdentifierParser("bad_id").read,
            "src": IdentifierParser("bad_account", fields.src_namespace).read,
            "dst": IdentifierParser("bad_account", fields.dst_namespace).read,
            "account": self._account,
            "erase": self._account,
            "alert_id": IdentifierParser("bad_id").read,
            "label": _is_fraud,
            "label_ts": TimestampParser(fields, on_topic=True).read,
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
            except UnusableRecord as problem:
                rejects[index] = problem.at(positions[index])
        return DecodedLabels(
            LabelBatch(pa.Table.from_pylist(list(rows.values()), SCHEMA)),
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
        if is_blank(message.get("label")) and not is_blank(message.get("erase")):
            if not all(is_blank(message.get(name)) for name in (*_PAYMENT, "account", "alert_id")):
                raise UnusableRecord("bad_account", _ERASE_ALONE)
            account = self._read("erase", message)
            return {"erase": account, "known_us": record_ts_us, "position": position}
        row = self._subject(message, position) | {"fraud": self._read("label", message)}
        if is_blank(message.get("label_ts")):
            message["label_ts"] = Instant(record_ts_us)
        return row | {"known_us": self._read("label_ts", message)}

    def _subject(self, message: dict[str, Any], position: str) -> dict[str, Any]:
        """The columns that say what it is about."""
        if not is_blank(message.get("alert_id")):
            return {"alert_id": self._read("alert_id", message), "position": position}
        given = [name for name in _PAYMENT if not is_blank(message.get(name))]
        if not is_blank(message.get("account")):
            if given == ["id"]:  # by the id alone, it could mark the parties of another's payment
                raise UnusableRecord("bad_account", _ID_AND_ACCOUNT)
            given = given if "id" in given else ["account"]
        if "id" not in given and len(given) != 1:
            given = ["id"]  # which is then reported as missing
        names = [self._read(name, message) for name in given]
        keys = keys_of(names).tolist()
        if "id" not in given:
            return dict.fromkeys(("src", "dst"), keys[0])
        row = dict(zip(given, keys, strict=True))
        return (
            row if len(row) == len(_PAYMENT) else row | {"id_text": names[0], "position": position}
        )

    def _account(self, value: object) -> str:
        """Where senders and receivers have different namespaces, it has to bring its own."""
        if len(self._namespaces) == 1:
            return self._rules["src"](value)
        name = IdentifierParser("bad_account").read(value)
        prefixes = sorted(each and f"{each}:" for each in self._namespaces)
        if not name.startswith(tuple(prefixes)):
            raise unexpected(
                "bad_account", f"a name that starts with {' or '.join(prefixes)}", name
            )
        return name

    def _read(self, name: str, message: dict[str, Any]) -> Any:
        if name not in message:
            found = show_names(list(message))
            raise UnusableRecord("missing_field", f"no field {name!r} among {found}; {_FORMS}")
        try:
            return self._rules[name]((as_time if name in TIMES else unwrap)(message[name]))
        except UnusableRecord as problem:
            raise UnusableRecord(problem.code, f"{name}: {problem.message}") from None


def _is_fraud(value: object) -> bool:
    try:
        label = read_label(value)
    except UnusableRecord:
        label = UNLABELLED
    if label == UNLABELLED:
        raise unexpected("bad_label", "1 for fraud or 0 for none", value)
    return label == 1
