"""The labels topic's last word on each transaction, for training."""

import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from eddywatch.consumers.kafka.batch import Batch
from eddywatch.stream.fields import Fields
from eddywatch.stream.keys import payment_key
from eddywatch.stream.label_matching import PaymentIds, completed
from eddywatch.stream.labels import LabelBatch, Verdict
from eddywatch.stream.reading import TransactionDecoder
from eddywatch.stream.reading.label_messages import LabelDecoder
from eddywatch.stream.times import NEVER, format_instant
from eddywatch.stream.transactions import NO_TIME, UNLABELLED, Transactions, keys_of

_IDENTITY = ("id", "src", "dst")

logger = logging.getLogger(__name__)


class TopicLabels:
    """The labels topic's last word on each transaction, and its labels `on_accounts`.

    The alerts are read only if there is a verdict, and the payments if a label names only an id.
    By `settled_us`, all fraud has been reported.

    Where few transactions are labelled clean, those few are mostly alerts that proved false, and
    no sample of ordinary traffic. Then every settled transaction that is not fraud counts as clean,
    unless one of its accounts is labelled as fraud.
    """

    def __init__(
        self,
        read: LabelBatch,
        alerts: Callable[[], Iterable[Batch]],
        payments: Callable[[], Iterable[Batch]],
        fields: Fields,
        settled_us: int,
    ) -> None:
        self.on_accounts, verdicts = read.take(read.is_on_account), read.verdicts()
        self._marked = _marked(self.on_accounts)
        found = _matched(read.take(~read.is_on_account), payments, fields).labels()
        labels = np.stack([found.payment_keys, found.fraud, found.known_us])
        rows = np.hstack([labels, _resolved(verdicts, alerts)])
        rows = rows[:, np.lexsort([rows[2], rows[0]])]
        is_last = np.append(rows[0, 1:] != rows[0, :-1], True)[: rows.shape[1]]
        self._keys, self._fraud, self._known_us = rows[:, is_last]
        self._settled_us = None
        if self._fraud.any() and (labels[1] == 0).sum() < self._fraud.sum():
            self._settled_us = settled_us
            logger.warning(
                "Few transactions are labelled clean, so training takes all but the fraud for clean"
                " up to %s (--label-delay ago), and no later ones.",
                format_instant(settled_us // 10**6 * 10**6),
            )
        if verdicts and not labels.size:
            logger.warning(
                "All labels are verdicts, so the model can learn only of fraud that has alerted."
                " Try it with --shadow-model first, or train with --ignore-labels."
            )
        if self.on_accounts and not len(self):
            logger.warning(
                "All labels are on accounts, and say of no transaction whether it was fraud. So"
                " training goes on without labels."
            )

    def __len__(self) -> int:
        return len(self._keys)

    def attach(self, transactions: Transactions) -> Transactions:
        keys = transactions.label_keys
        at = self._keys.searchsorted(keys).clip(max=len(self) - 1)
        label = np.where(self._keys[at] == keys, self._fraud[at], UNLABELLED)
        known_us = np.where(label == UNLABELLED, NO_TIME, self._known_us[at])
        if self._settled_us is not None:
            is_settled = transactions["ts_us"] < self._settled_us
            for end in "src_key", "dst_key":
                is_settled &= (label == 0) | ~np.isin(transactions[end], self._marked)
            label = np.where(label == 1, 1, np.where(is_settled, 0, UNLABELLED))
        return transactions.with_columns(label=label.astype(np.int8), label_ts_us=known_us)


def read_labels(batches: Iterable[Batch], fields: Fields, latest_us: int) -> LabelBatch:
    """Those that are dated after `latest_us` are rejected."""
    decoder, parts, rejected = LabelDecoder(fields), [LabelBatch().table], 0
    for batch in batches:
        decoded = decoder.decode(*batch.messages)
        usable = decoded.batch.take(decoded.batch.known_us <= latest_us)
        rejected += len(decoded.rejects) + len(decoded.batch) - len(usable)
        parts.append(usable.table)
    if rejected:
        logger.warning("Rejected %d records of the labels topic.", rejected)
    return LabelBatch(pa.concat_tables(parts))


def _marked(on_accounts: LabelBatch) -> NDArray[np.int64]:
    """The keys of the accounts whose last label says fraud."""
    labels = on_accounts.labels().latest()
    return labels.ends[0, labels.fraud]


def _matched(
    labels: LabelBatch, payments: Callable[[], Iterable[Batch]], fields: Fields
) -> LabelBatch:
    """With the accounts of their payments, for those that name only an id."""
    if not len(wanted := labels.ids[labels.lacks_accounts]):
        return labels
    index, decoder, distinct = (
        PaymentIds(len(wanted)),
        TransactionDecoder(fields),
        np.unique(wanted),
    )
    for batch in payments():
        paid = decoder.decode(*batch.messages).transactions
        nearest = distinct.take(distinct.searchsorted(paid["id_key"]), mode="clip")
        index.add(paid.take(nearest == paid["id_key"]), NEVER)
    labels, is_ambiguous = completed(labels, index)
    for left_out, cause in (
        (labels.lacks_accounts & ~is_ambiguous, "no transaction has"),
        (is_ambiguous, "several transactions have"),
    ):
        if left_out.any():
            first = labels.take(left_out).table["position"][0]
            logger.warning("Left out %d labels whose id %s; first %s", left_out.sum(), cause, first)
    return labels


def _resolved(
    verdicts: Collection[Verdict], alerts: Callable[[], Iterable[Batch]]
) -> NDArray[np.int64]:
    """As the rows payment key, fraud and time known."""
    asked, paid = {verdict.alert_id for verdict in verdicts}, {}
    for value in (value for batch in (alerts() if asked else ()) for value in batch.values):
        with suppress(ValueError, KeyError, TypeError):  # others may write to the topic too
            alert = orjson.loads(value or b"")
            if alert["alert_id"] in asked:
                paid[alert["alert_id"]] = [str(alert["transaction"][part]) for part in _IDENTITY]
    found = [verdict for verdict in verdicts if verdict.alert_id in paid]
    if unknown := len(verdicts) - len(found):
        logger.warning("Left out %d verdicts whose alerts are not in the alerts topic.", unknown)
    names = [name for verdict in found for name in paid[verdict.alert_id]]
    keys = payment_key(*keys_of(names).reshape(-1, 3).T)
    return np.array([keys, [v.fraud for v in found], [v.known_us for v in found]], np.int64)
