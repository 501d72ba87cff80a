"""The store's features and links, from lists of all that each account and pair has done."""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from typing import NamedTuple

from eddywatch.stream.times import DAY_US, HOUR_US, SECOND_US
from tests.stream.reference import scale_after
from tests.stream.store.stories import Close, Label
from tests.streams import Row

HALF_LIVES_US = {"5m": HOUR_US / 12, "1h": HOUR_US, "1d": DAY_US, "7d": 7 * DAY_US}
HALF_LIVES_US["30d"] = 30 * DAY_US
ROLES = (("sent", "new_receivers", "paid"), ("received", "new_senders", "earned"))
FRAUD_DAYS = 1000


class Dealing(NamedTuple):
    row: Row
    number: int
    role: int
    stranger: bool
    novel: bool
    at_us: int
    """On the clock of the account or the pair."""

    retried: bool = False


@dataclass
class History:
    """An account's or a pair's. Its clock runs on with its transactions, and never back."""

    kept_until: int
    dealt_until: int = 0
    born_us: int | None = None
    last_us: int | None = None
    clock_us: int = 0
    dealings: list[Dealing] = field(default_factory=list)
    findings: list[tuple[int, int, int]] = field(default_factory=list)
    """The role, the sign, and the time from which it counted."""

    def pause_us(self, ts_us):
        """The time since the last, which a late one leaves as it is."""
        if self.last_us is None:
            self.born_us = self.last_us = ts_us
            return math.inf
        pause_us = ts_us - self.last_us
        if pause_us > 0:
            self.last_us = ts_us
        self.clock_us += max(pause_us, 0)
        return pause_us

    def faded(self, value, scale, role=None):
        return sum(
            value(each) * 0.5 ** ((self.clock_us - each.at_us) / HALF_LIVES_US[scale])
            for each in self.dealings
            if role in (None, each.role)
        )

    def circle(self):
        """An account's last eight counterparties in each role."""
        newest_first = [each for each in self.dealings[::-1] if not each.row.failed]
        payees = dict.fromkeys(each.row.dst for each in newest_first if not each.role)
        payers = dict.fromkeys(each.row.src for each in newest_first if each.role)
        return {*[*payees][:8], *[*payers][:8]}

    def latest(self, role):
        return max((each.number for each in self.dealings if each.role == role), default=None)


class Reference:
    """For windows of a day. Accounts and pairs are forgotten after so many silent days."""

    def __init__(self, account_days, pair_days):
        self._days = {"account": account_days, "pair": pair_days}
        self._histories, self._seen, self._labels, self._fraud_since = {}, set(), [], {}
        self._closed, self._opened = None, set()
        self.features, self.edges, self._rows = [], [], []

    def play(self, events):
        for event in events:
            match event:
                case Close(index):
                    self._learn(index)
                    self._closed = index
                case Label():
                    self._labels.append(event)
                case Row():
                    self._arrive(event)
        return self

    def _history(self, kind, key, now_us, until):
        found = self._histories.get((kind, key))
        if not found or found.kept_until * DAY_US <= now_us:
            found = self._histories[kind, key] = History(until)
        found.kept_until = max(found.kept_until, until)
        return found

    def _dealt(self, kind, key, now_us, until):
        """Its dealings are forgotten as if it had no known fraud."""
        found = self._history(kind, key, now_us, until)
        if found.dealt_until * DAY_US <= now_us:
            found = self._histories[kind, key] = History(found.kept_until, findings=found.findings)
        found.dealt_until = max(found.dealt_until, until)
        return found

    def _learn(self, index):
        due = [each for each in self._labels if each.known_us // DAY_US < index]
        self._labels = [each for each in self._labels if each.known_us // DAY_US >= index]
        latest = {each.row[:3]: each for each in sorted(due, key=lambda each: each.known_us)}
        for payment, (row, fraud, known_us) in latest.items():
            if fraud == (payment in self._fraud_since):
                continue
            if fraud:
                self._fraud_since[payment] = (known_us // DAY_US + 1) * DAY_US
            since_us = self._fraud_since[payment] if fraud else self._fraud_since.pop(payment)
            sign, times = 1 if fraud else -1, ((self._closed + 1) * DAY_US, index + FRAUD_DAYS)
            pair = self._history("pair", frozenset(payment[1:]), *times)
            pair.findings.append((row.src > row.dst, sign, 0))
            for role, name in enumerate(payment[1:]):
                account = self._history("account", name, *times)
                account.findings.append((role, sign, since_us))

    def _arrive(self, row):
        index = max(row.ts_us // DAY_US, self._closed + 1)
        if index not in self._opened:
            self._opened.add(index)
            self._learn(index)
        if (row[:3], row.failed) in self._seen:
            return
        self._seen.add((row[:3], row.failed))
        self._rows.append(row)
        row = row._replace(amount=row.amount * scale_after(self._rows))
        number, when = len(self.edges) + 1, datetime.fromtimestamp(row.ts_us // SECOND_US, UTC)
        pair, sender, receiver = (
            self._dealt(kind, key, row.ts_us, index + self._days[kind] + 1)
            for kind, key in [("pair", frozenset(row[1:3])), *(("account", n) for n in row[1:3])]
        )
        dealing = Dealing(row, number, row.src > row.dst, *_strangeness(row, pair), 0, _tried(pair))
        edge = {"stranger": dealing.stranger, "previous_in_pair": pair.latest(dealing.role)}
        own = {
            "amount": _log(row),
            "refund": row.amount < 0,
            "self_transfer": row.src == row.dst,
            "hour": when.hour + when.minute / 60 + when.second / 3600,
            "weekday": when.weekday(),
            "novel": dealing.novel,
            "acquainted": dealing.novel and bool(sender.circle() & receiver.circle()),
            **_of_pair(pair, dealing),
        }
        features = {f"transaction.{name}": value for name, value in own.items()}
        for role, (party, account) in enumerate([("sender", sender), ("receiver", receiver)]):
            edge[f"previous.{party}"] = account.latest(role)
            opposite = account.latest(1 - role)
            edge[f"opposite.{party}"] = None if opposite == number else opposite
            own = _of_account(account, dealing._replace(role=role))
            features |= {f"{party}.{name}": value for name, value in own.items()}
            edge[f"age_s.{party}"] = max(row.ts_us - account.born_us, 0) / SECOND_US
        self.features.append(features)
        self.edges.append(edge)


def _log(row):
    return math.log1p(abs(row.amount))


def _moved(row):
    return math.nan if row.failed else row.amount


def _tried(pair):
    """Whether an attempt at a first contact has failed since the pair last dealt."""
    failed = takewhile(lambda each: each.row.failed, pair.dealings[::-1])
    return any(each.stranger or each.novel for each in failed)


def _known(value):
    return 0 if math.isnan(value) else value


def _share(part, whole):
    return part / whole if whole else math.nan


def _strangeness(row, pair):
    """Whether the two have never dealt, and whether they have in nothing but dust."""
    if row.src == row.dst:
        return False, False
    sizes = [abs(each.row.amount) for each in pair.dealings if not each.row.failed]
    only_dust = all(size == 0 or size < row.amount / 50 for size in sizes)
    return not sizes, only_dust and not (row.amount < 0 if row.failed else row.amount <= 0)


def _of_pair(pair, dealing):
    dealt = [each for each in pair.dealings if not each.row.failed]
    ahead = [each.row for each in dealt if each.role == dealing.role]
    usual = _share(sum(_known(_log(row)) for row in ahead), len(ahead))
    pause_us = dealing.row.ts_us - (pair.last_us or 0)
    if not dealing.row.failed:
        pair.pause_us(dealing.row.ts_us)
    fraud = [sum(sign for way, sign, _ in pair.findings if way == each) for each in (0, 1)]
    values = {
        "pair_count": len(ahead),
        "reverse_count": len(dealt) - len(ahead),
        "pair_usual": usual,
        "amount_for_pair": _log(dealing.row) - usual,
        "pair_pause_s": pause_us / SECOND_US if dealt else math.nan,
        "pair_fraud": fraud[dealing.role],
        "reverse_fraud": fraud[not dealing.role],
    }
    pair.dealings.append(dealing)
    return values


def _of_account(account, dealing):
    ts_us = dealing.row.ts_us
    pause_us = account.pause_us(ts_us)
    values = {
        "pause_s": min(abs(pause_us), 35 * DAY_US) / SECOND_US,
        "age_s": min(max(ts_us - account.born_us, 0), 35 * DAY_US) / SECOND_US,
        **_against_habits(account, dealing),
        **_against_latest(account, dealing),
    }
    account.dealings.append(dealing._replace(at_us=account.clock_us))
    now_us = max([account.last_us, *(at_us for *_, at_us in account.findings)])
    for role, (sent, new, paid) in enumerate(ROLES):
        sums = {
            sent: lambda _: 1,
            new: lambda each: each.stranger and not each.retried,
            paid: lambda each: _known(abs(_moved(each.row))),
            f"novel_{sent}": lambda each: each.novel and not each.retried,
            f"novel_{paid}": lambda each: each.novel * _known(_moved(each.row)),
        }
        for scale, half_life_us in HALF_LIVES_US.items():
            values |= {f"{name}_{scale}": account.faded(f, scale, role) for name, f in sums.items()}
            if scale in ("1d", "7d", "30d"):
                values[f"fraud_{sent}_{scale}"] = sum(
                    sign * 0.5 ** ((now_us - at_us) / half_life_us)
                    for own, sign, at_us in account.findings
                    if own == role
                )
    return values | _against_month(values, dealing)


def _against_month(sums, dealing):
    def ratio(part, whole):
        return part / whole if part + 1e-3 < 1e6 * whole else math.nan

    (sent, _, paid), amount = ROLES[dealing.role], abs(dealing.row.amount)
    means = {"now": amount} | {s: sums[f"{paid}_{s}"] / sums[f"{sent}_{s}"] for s in HALF_LIVES_US}
    values = {f"over_mean_{when}": ratio(mean, means["30d"]) for when, mean in means.items()}
    for scale in "1d", "7d", "30d":
        values[f"fraud_share_{scale}"] = sums[f"fraud_{sent}_{scale}"] / sums[f"{sent}_30d"]
    for scale, longer in ("1d", "7d"), ("7d", "30d"):
        lately, earlier = (sums[f"fraud_{sent}_{each}"] for each in (scale, longer))
        values[f"fraud_recency_{scale}"] = lately / (earlier + 1e-3)
    for sent, _, paid in ROLES:
        values[f"novel_share_{sent}"] = _share(sums[f"novel_{sent}_30d"], sums[f"{sent}_30d"])
        values[f"share_of_day_{paid}"] = ratio(amount, sums[f"{paid}_1d"])
    return values


def _against_latest(account, dealing):
    values, amount = {}, _log(dealing.row)
    for role, (_, _, paid) in enumerate(ROLES):
        earlier = [each for each in account.dealings if each.role == role and not each.row.failed]
        ages = (account.clock_us - each.at_us for each in earlier)
        faded = (
            _known(e.row.amount) * 0.5 ** (a / (30 * DAY_US))
            for e, a in zip(earlier, ages, strict=True)
        )
        values[f"above_largest_{paid}"] = amount - math.log1p(max([0, *faded]))
        values[f"above_novel_{paid}"] = values[f"since_novel_{paid}"] = math.nan
        for row in [each.row for each in earlier if each.novel][-1:]:
            values[f"above_novel_{paid}"] = amount - _log(row)
            values[f"since_novel_{paid}"] = min(dealing.row.ts_us - row.ts_us, 35 * DAY_US) / 1e6
    return values


def _against_habits(account, dealing):
    def total(value, role):
        def of(dealing):
            return 0 if dealing.row.failed else _known(value(_log(dealing.row)))

        return account.faded(of, "30d", role)

    def alignment(earlier):
        return math.cos(2 * math.pi * (earlier.row.ts_us - dealing.row.ts_us) / DAY_US)

    counts = [total(lambda amount: amount * 0 + 1, role) for role in (0, 1)]
    usual = [_share(total(float, role), counts[role]) for role in (0, 1)]
    count, mean = counts[dealing.role], _known(usual[dealing.role])
    squares = total(lambda amount: (amount - mean) ** 2, dealing.role)
    deviation = math.sqrt((squares + 1) / (count + 1) + 0.01)
    return {
        "usual_paid": usual[0],
        "usual_earned": usual[1],
        "unusual_amount": (_log(dealing.row) - mean) / deviation * count / (count + 1),
        "usual_hour": account.faded(alignment, "30d") / (account.faded(lambda _: 1, "30d") + 1),
    }
