"""The features worked out from the whole history, one account at a time, with no state kept."""

import math
from collections import defaultdict
from itertools import chain

import numpy as np

from eddywatch.stream.features import ACCOUNT_FEATURES, EDGE_FEATURES
from eddywatch.stream.store.features import ARRIVAL_FEATURES, as_rows
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.times import DAY_US

MEMORY = GraphMemory(accounts=20, pairs=12)


def size(row):
    return 0.0 if math.isnan(row.amount) else abs(row.amount)


def scale_after(rows):
    """That of the last of these rows."""
    logs, last = defaultdict(list), rows[-1]
    for row in rows:
        if size(row) and not row.failed:
            logs[row.currency].append(math.log(size(row)))
    if not size(last) or {*logs} <= {last.currency}:
        return 1.0
    means, weights = zip(*((np.mean(each), len(each) ** 2) for each in logs.values()), strict=True)
    own = np.mean(logs[last.currency] or [math.log(size(last))])
    return math.exp(np.average(means, weights=weights) - own)


def mixed(rows, seed):
    """Some of these in yen, and some failed."""
    draws = np.random.default_rng(seed).random((len(rows), 2))
    return [
        row._replace(
            amount=row.amount * (160 if yen < 0.3 else 1),
            currency="JPY" if yen < 0.3 else "EUR",
            failed=bool(failed < 0.25),
        )
        for row, (yen, failed) in zip(rows, draws, strict=True)
    ]


class Reference:
    """With `labelled`, each label is known from the next window."""

    def __init__(self, days, labelled=False):
        indexes, paid = [index for index in days for _ in days[index]], [*chain(*days.values())]
        scaled = (
            r._replace(amount=r.amount * scale_after(paid[: n + 1])) for n, r in enumerate(paid)
        )
        self.rows = [*zip(indexes, scaled, strict=True)]
        self.labelled = labelled
        self.accounts = sorted({end for _, row in self.rows for end in (row.src, row.dst)})

    def live(self, now):
        return [(index, row) for index, row in self.rows if now - 10 < index <= now]

    def adjacency(self, now):
        """A over every account that the stream ever has."""
        matrix = np.zeros((len(self.accounts),) * 2)
        for _, row in self.live(now):
            ends = self.accounts.index(row.src), self.accounts.index(row.dst)
            matrix[ends] = matrix[ends[::-1]] = row.src != row.dst
        return matrix

    def features(self, now):
        """X, with zeros for the accounts that have no live edge."""
        live = {end for _, row in self.live(now) for end in (row.src, row.dst)}
        matrix = np.zeros((len(self.accounts), len(ACCOUNT_FEATURES)))
        for node, (name, degree) in enumerate(
            zip(self.accounts, self.adjacency(now).sum(1), strict=True)
        ):
            if name in live:
                values = self._account(name, now) | {"neighbours": math.log1p(degree)}
                matrix[node] = [values[feature] for feature in ACCOUNT_FEATURES]
        return matrix

    def edge_features(self, now, batch):
        """The arrival features are read from the store's batch: they have their own reference."""
        adjacency = self.adjacency(now)
        rows = [self._edge(row, now, adjacency) for index, row in self.rows if index == now]
        for at, values in enumerate(rows):
            arrived = dict(zip(ARRIVAL_FEATURES, as_rows(batch.features)[at], strict=True))
            known = {name: each for name, each in arrived.items() if not math.isnan(each)}
            values |= {name: math.asinh(known.get(name, 0)) for name in arrived}
        rows = [[values[name] for name in EDGE_FEATURES] for values in rows]
        return np.array(rows).reshape(-1, len(EDGE_FEATURES))

    def _remembered(self, involves, now, memory, kept_by_fraud):
        """The rows since the last silence that was too long."""
        kept = []
        for index, row in self.rows:
            if index <= now and involves(row):
                fraud = kept_by_fraud and any(self._fraud(*each, index) for each in kept)
                forgotten = kept and index - kept[-1][0] > memory and not fraud
                kept = [*([] if forgotten else kept), (index, row)]
        return kept

    def _of_account(self, name, now):
        return self._remembered(lambda row: name in (row.src, row.dst), now, MEMORY.accounts, True)

    def _of_pair(self, row, now, kept_by_fraud=False):
        pair = {row.src, row.dst}
        return self._remembered(
            lambda each: {each.src, each.dst} == pair, now, MEMORY.pairs, kept_by_fraud
        )

    def _fraud(self, index, row, now):
        return self.labelled and row.label == 1 and index < now

    def _account(self, name, now):
        own = self._of_account(name, now)
        earlier = [index for index, _ in own if index < now]
        values = {
            "one": 1,
            "age": math.log1p(min(now - own[0][0], 100)),
            "quiet": math.log1p(min(now - max(earlier, default=now), 100)),
        }
        for end, sent, paid, others in [
            ("src", "sent", "paid", "receivers"),
            ("dst", "received", "earned", "senders"),
        ]:
            rows = [(index, row) for index, row in own if getattr(row, end) == name]
            new = [
                i for i, row in rows if row.src != row.dst and self._of_pair(row, i)[0][1] is row
            ]
            frauds = [index + 1 for index, row in rows if self._fraud(index, row, now)]
            for span, windows in ("now", 1), ("live", 10):
                within = [row for index, row in rows if index > now - windows]
                values[f"{sent}_{span}"] = math.log1p(len(within))
                values[f"{paid}_{span}"] = math.log1p(sum(size(r) for r in within if not r.failed))
            for span, decay in ("now", 0), ("lately", 0.7), ("ever", 0.98):
                values[f"new_{others}_{span}"] = math.log1p(sum(decay ** (now - i) for i in new))
                fraud = sum(decay ** (now - index) for index in frauds)
                before = sum(decay ** (now - index) for index, _ in rows if index < now)
                values[f"fraud_{sent}_{span}"] = math.log1p(fraud)
                values[f"fraud_share_{sent}_{span}"] = min(fraud / (before + 1), 1)
            weights, logs = _habit(rows, now)
            values[f"{sent}_ever"] = math.log1p(sum(0.98 ** (now - index) for index, _ in rows))
            values[f"usual_{paid}"] = weights @ logs / (weights.sum() + 1e-6)
        return values

    def _edge(self, row, now, adjacency):
        amount, pair = math.log1p(size(row)), self._of_pair(row, now)
        pair = [(index, each) for index, each in pair if index == now or not each.failed]
        src, dst = self.accounts.index(row.src), self.accounts.index(row.dst)
        values = {
            "amount": amount,
            "refund": row.amount < 0,
            "self_transfer": src == dst,
            "common_neighbours": math.log1p(adjacency[src] @ adjacency[dst]),
            "pair_pause": _pause(pair, row),
        }
        for way, ends in ("pair", (row.src, row.dst)), ("reverse", (row.dst, row.src)):
            rows = [each for each in pair if (each[1].src, each[1].dst) == ends]
            rows = [] if way == "reverse" and src == dst else rows
            before = [math.log1p(size(each)) for index, each in rows if index < now]
            values[f"{way}_before"] = math.log1p(len(before))
            values[f"{way}_now"] = math.log1p(len(rows) - len(before))
            ever = [e for e in self._of_pair(row, now, True) if (e[1].src, e[1].dst) == ends]
            ever = [] if way == "reverse" and src == dst else ever
            values[f"{way}_fraud"] = math.log1p(sum(self._fraud(*each, now) for each in ever))
            if way == "pair":
                values["first_contact"] = not before
                values["amount_for_pair"] = amount - np.mean(before) if before else 0
        for end, party in ("src", "sender"), ("dst", "receiver"):
            own = self._of_account(name := getattr(row, end), now)
            values[f"{party}_pause"] = 0 if end == "dst" and src == dst else _pause(own, row)
            past = [(i, each) for i, each in own if i < now and getattr(each, end) == name]
            weights, logs = _habit(past, now)
            count = weights.sum()
            mean = weights @ logs / (count + 1e-6)
            deviation = math.sqrt((weights @ (logs - mean) ** 2 + 1) / (count + 1) + 0.01)
            values[f"amount_for_{party}"] = math.asinh(
                (amount - mean) / deviation * count / (count + 1)
            )
        return values


def _habit(rows, now):
    rows = [(index, row) for index, row in rows if not row.failed]
    weights = np.array([0.98 ** (now - index) for index, _ in rows])
    return weights, np.array([math.log1p(size(row)) for _, row in rows])


def _pause(rows, row):
    earlier = [each.ts_us for _, each in rows if each.ts_us < row.ts_us]
    return math.log1p(10_000 * min((row.ts_us - max(earlier, default=0)) / DAY_US, 10))
