"""Each account's sums by window, and the features of a snapshot that follow from them."""

import torch
from torch import Tensor

from eddywatch.stream.features import ACCOUNT_FEATURES, BEFORE_FRAUD, CONSTANT, column
from eddywatch.stream.features.pauses import pauses
from eddywatch.stream.features.table import ExpiringTable
from eddywatch.stream.groups import Groups
from eddywatch.stream.rows import take_rows
from eddywatch.stream.state import State
from eddywatch.stream.store.known_fraud import FRAUD_MEMORY, FraudChanges
from eddywatch.stream.tensors import asinh, log1p_, pick, run_starts
from eddywatch.stream.times import NEVER

EVER, LATELY = 0.98, 0.7
"""What a window leaves of a sum. Even "ever" fades, so that features do not grow with uptime."""

OLDEST_AGE = 100
"""In windows. Ages stop here, for the same reason."""

SUMS = {
    "count": EVER,
    "failed": EVER,  # of "count", and in no sum of amounts
    "log_amount": EVER,
    "new_now": 0.0,
    "new_lately": LATELY,
    "new": EVER,
    "count_lately": LATELY,
    "fraud": EVER,
    "fraud_lately": LATELY,
    "log_amount_squared": EVER,
}
"""An account's sums and their decays. Each has a value as sender and a value as receiver. Those
that every snapshot reads come first."""

CLOCKS = ("born", "seen", "seen_before", "summed")
"""The windows of an account's first transaction, of its latest two, and of its sums."""

_COUNT, _FAILED, _LOG_AMOUNT, _NEW_NOW, _, _, _COUNT_LATELY, _FRAUD, _, _SQUARED = range(len(SUMS))
_OF_STRANGERS, _OF_LABELS = slice(_NEW_NOW, _COUNT_LATELY), slice(_FRAUD, _SQUARED)
_SUMMED = CLOCKS.index("summed")

_CHUNK_ACCOUNTS = {"cpu": 12_000, "cuda": 2_000_000}
"""X is worked out for so many at a time, so that its temporaries are small and stay in cache. With
a power of two, their columns would compete for the same lines."""


class AccountFeatures:
    """Decayed sums for each account. Decay is applied when a row is read, so silence is free.

    A *leg* is one end of an edge, and its position is twice the edge's plus its role.
    """

    def __init__(self, window_us: int, device: torch.device) -> None:
        self._window_us = window_us
        clocks = {"clocks": torch.tensor([0] * len(CLOCKS)), "last_us": torch.tensor(0)}
        self._table = ExpiringTable({"sums": torch.zeros(len(SUMS), 2), **clocks}, device)
        self._decay = torch.tensor([*SUMS.values()], device=device)[:, None]
        self._decay_by_age = self._decay ** torch.arange(FRAUD_MEMORY, device=device)

    @property
    def row_limit(self) -> int:
        """Every account's row is below it."""
        return len(self._table["clocks"])

    def record(
        self, legs: Groups, ts_us: Tensor, of_edges: Tensor, now: int, memory: int
    ) -> tuple[Tensor, Tensor]:
        """Takes in some legs of new edges.

        Args:
            legs: Grouped by account, and in time order.
            ts_us: [edges].
            of_edges: [3, edges]: log(1 + x) of the size, and 1 or 0 for whether it is a first
                dealing between strangers, and for whether it failed. An attempt that failed
                counts, and its amount becomes no habit.
            now: The window.
            memory: For how many silent windows the accounts are kept.

        Returns:
            The accounts' rows, and [2, legs]: how unusual the amount is for each, and its pause.
        """
        rows, edge = self._table.claim(legs.keys, now, now + memory + 1), legs.order >> 1
        ages = self._ages(rows, now)
        sums = self._sums(rows, ages[_SUMMED])
        is_known = torch.add(*sums[_COUNT].unbind()).bool()
        unusual = _add_legs(sums.flatten(1), _slots(legs), *of_edges.index_select(1, edge).unbind())
        self._store("sums", rows, sums)

        age, quiet = _age_and_quiet(ages.mul_(is_known))
        zero = torch.zeros_like(age)
        self._store("clocks", rows, now - torch.stack([age, zero, quiet, zero]))

        last_us, ts_us = pick(self._table["last_us"], rows), pick(ts_us, edge)
        earlier = pick(last_us, legs.group), pick(is_known, legs.group)
        pause = pauses(ts_us, run_starts(legs.group), *earlier, self._window_us)
        # A late one leaves the last time as it is, unless that came from a clock that ran ahead.
        last_us.masked_fill_(last_us >= (now + 1) * self._window_us, NEVER)
        self._store("last_us", rows, last_us.scatter_reduce_(0, legs.group, ts_us, "amax"))
        return rows, torch.stack([unusual, pause])

    def learn(self, legs: Groups, changes: FraudChanges, since: int, now: int) -> None:
        """Takes in some legs of these changes. They find their accounts as of window `since`."""
        rows = self._table.claim(legs.keys, since, now + FRAUD_MEMORY)
        sums = self._sums(rows, self._ages(rows, now)[_SUMMED])
        sign, age = map(sums.new_tensor, (changes.sign, now - changes.since))
        added = (sign * self._decay[_OF_LABELS] ** age).index_select(1, legs.order >> 1)
        _add_up(sums[_OF_LABELS].flatten(1), _slots(legs), added).clamp_(min=0)
        self._store("sums", rows, sums)
        self._table["clocks"][:, _SUMMED].index_fill_(0, rows, now)

    def rows_of(self, keys: Tensor, now: int) -> Tensor:
        return self._table.find(keys, now)

    def features(
        self, rows: Tensor, live: Tensor, degrees: Tensor, now: int, knows_fraud: bool
    ) -> Tensor:
        """X [accounts, `ACCOUNT_FEATURES`].

        Args:
            rows: [accounts].
            live: [2, 4, accounts]: totals over the live graph, of transactions and then of amounts.
                Each is as sender and as receiver in this window, and then likewise in all ten.
            degrees: [accounts].
            now: The window.
            knows_fraud: If false, nothing was ever given to `learn`, so the fraud columns are 0.
        """
        features = live.new_empty(len(rows), len(ACCOUNT_FEATURES))
        size = _CHUNK_ACCOUNTS[rows.device.type]
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            ages, (counts, amounts) = self._ages(rows[part], now), live[..., part].unbind()
            sums = self._sums(rows[part], ages[_SUMMED], _SQUARED if knows_fraud else _COUNT_LATELY)
            behaviour, fraud = features[part].tensor_split([BEFORE_FRAUD], 1)
            behaviour.copy_(_behaviour(sums, ages, counts, amounts, degrees[part]).T)
            if knows_fraud:
                fraud.copy_(_fraud(sums, counts[:2]).T)
            else:
                fraud.zero_()
        return features

    def erase(self, keys: Tensor) -> None:
        self._table.erase(keys)

    def state(self) -> State:
        return self._table.state()

    def restore(self, state: State) -> None:
        self._table.restore(state)

    def _ages(self, rows: Tensor, now: int) -> Tensor:
        """[`CLOCKS`, rows]: how many windows ago each was."""
        return self._load("clocks", rows, len(CLOCKS)).neg_().add_(now)

    def _sums(self, rows: Tensor, ages: Tensor, count: int = len(SUMS)) -> Tensor:
        """[count, 2, rows]: the first so many sums, decayed by so many windows."""
        decay = self._decay_by_age[:count].index_select(1, ages.clamp(0, FRAUD_MEMORY - 1))
        return self._load("sums", rows, 2 * count).unflatten(0, (count, 2)).mul_(decay.unsqueeze(1))

    def _load(self, name: str, rows: Tensor, count: int) -> Tensor:
        """[count, rows]: the first so many numbers of each row."""
        values = self._table[name].flatten(1)
        return take_rows(values, rows, values.new_empty(count, len(rows)).T).T

    def _store(self, name: str, rows: Tensor, values: Tensor) -> None:
        """From values [..., rows]."""
        self._table[name].index_copy_(0, rows, values.movedim(-1, 0).contiguous())


def _behaviour(
    sums: Tensor, ages: Tensor, counts: Tensor, amounts: Tensor, degrees: Tensor
) -> Tensor:
    """[`BEFORE_FRAUD`, accounts]. The constant and the usual amounts are no logarithms."""
    count, strangers = sums[_COUNT], sums[_OF_STRANGERS].flatten(0, 1)
    clocks = torch.stack(_age_and_quiet(ages.clamp(max=OLDEST_AGE).float()))
    usual = sums[_LOG_AMOUNT] / (count - sums[_FAILED]).clamp_(min=0).add_(1e-6)
    in_order = [count[:1], counts, count, clocks, amounts, usual, strangers, degrees[None].float()]
    columns = log1p_(torch.cat(in_order))
    columns[column(CONSTANT)] = 1
    columns.narrow(0, column("usual_paid"), 2).copy_(usual)
    return columns


def _fraud(sums: Tensor, count_now: Tensor) -> Tensor:
    """[8, accounts]: known fraud, and then its share of the transactions before this window."""
    earlier = torch.stack([sums[_COUNT], sums[_COUNT_LATELY]]).sub_(count_now).clamp_(min=0)
    shares = (sums[_OF_LABELS] / earlier.add_(1)).clamp_(max=1)
    return torch.cat([sums[_OF_LABELS].log1p(), shares]).flatten(0, 1)


def _age_and_quiet(ages: Tensor) -> tuple[Tensor, Tensor]:
    """Windows since an account's first transaction, and since its latest in an earlier window."""
    born, seen, seen_before, _ = ages.unbind()
    return born, seen.where(seen.bool(), seen_before)


def _slots(legs: Groups) -> Tensor:
    """Each leg's place in a flat [2, accounts], by its role."""
    return legs.group.add(legs.order & 1, alpha=len(legs.keys))


def _add_legs(
    sums: Tensor, slots: Tensor, log_amount: Tensor, new: Tensor, failed: Tensor
) -> Tensor:
    """Adds legs to sums [`SUMS`, slots], and gives how unusual each amount was before that."""
    count = (sums[_COUNT] - sums[_FAILED]).clamp_(min=0)
    habit = [pick(each, slots) for each in (count, sums[_LOG_AMOUNT], sums[_SQUARED])]
    paid, one, zero = log_amount - log_amount * failed, torch.ones_like(new), torch.zeros_like(new)
    in_order = [one, failed, paid, new, new, new, one, zero, zero, paid * paid]
    _add_up(sums, slots, torch.stack(in_order))
    return _standard_score(log_amount, *habit)


def _add_up(sums: Tensor, slots: Tensor, values: Tensor) -> Tensor:
    """Totals come first, since a large sum would round away each small value."""
    return sums.add_(torch.zeros_like(sums).scatter_add_(1, slots.expand_as(values), values))


def _standard_score(value: Tensor, count: Tensor, total: Tensor, squares: Tensor) -> Tensor:
    """How far a value lies from a habit, in deviations. A short history counts for less."""
    mean = total / (count + 1e-6)
    variance = ((squares - total * mean).clamp(min=0) + 1) / (count + 1)
    return asinh((value - mean) * (variance + 0.01).rsqrt() * count / (count + 1), value.dtype)
