"""What a history shows of an attribute or an entity: what it follows, and how long values last."""

from collections.abc import Iterator
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eddywatch.stream.field_lists import ATTRIBUTE, ENTITY
from eddywatch.stream.typologies.background import SENDER, Floats, Ints
from eddywatch.stream.typologies.record.context import ROLES, Context, Guide
from eddywatch.stream.typologies.record.ordering import Ordering, shuffled

MISSING = -1
FOR_EVER = np.iinfo(np.int64).max

# Agreement is 0 where neighbouring rows are no more alike than any two, and 1 where they are equal.
_WEAK, _STRICT = 0.1, 0.8
_FEWEST_PAIRS = 20  # of neighbours, for their agreement to count
_MOST_CATEGORIES = 300  # beyond which text is an identifier, and a number is a measurement
_MOST_PRIVATE = 2  # accounts with a value, for it to be theirs alone and lent to no other
_TIE_ROWS = 5000  # on which every two columns are compared
_NUMBER = r"^-?\d{1,30}(\.\d*)?([eE][-+]?\d{1,2})?$"


class Field:
    """One column, or several attributes that determine one another and so go as one.

    Attributes:
        columns: Their names.
        codes: Each row's value as a number from 0, or `MISSING`. A last one stands for no row.
        numbers: Likewise its value as a number, or NaN.
        guide: What its value follows.
        presence_guide: What decides whether it has one.
        loyalty: How much a sender's successive values agree.
    """

    def __init__(self, context: Context, table: pa.Table, columns: list[str]) -> None:
        self.columns, self._context = columns, context
        self.is_entity = columns[0].startswith(ENTITY)
        codes = _joint([_codes(table[name]) for name in columns])
        self.codes, self.present = np.append(codes, MISSING), np.flatnonzero(codes != MISSING)
        self.numbers = np.append(_numbers(table[columns[0]]), np.nan)
        is_numeric = np.isfinite(self.numbers).sum() >= 0.9 * len(self.present)
        is_numeric = is_numeric and not (self.is_entity or columns[1:])
        self.firsts = self.present[np.unique(codes[self.present], return_index=True)[1]]
        is_varied = len(self.firsts) > min(_MOST_CATEGORIES, max(len(self.present) // 2, 20))
        self.is_measurement = bool(is_varied and is_numeric)
        self.is_identifier = self.is_entity or (is_varied and not is_numeric)

        ranks = self.numbers.argsort().argsort() if self.is_measurement else None
        self._follows = follows = {
            guide: _agreement(codes, ordering, ranks)
            for guide, ordering in context.orderings.items()
        }
        has_value = (codes != MISSING).astype(np.int64)
        self.loyalty = follows[Guide.SENDER]
        self.guide = _guide(follows, self.is_entity)
        self.presence_guide = _guide(
            {guide: _agreement(has_value, each) for guide, each in context.orderings.items()},
            is_entity=False,
            otherwise=Guide.KIND,
        )

    @property
    def is_category(self) -> bool:
        return not (self.is_measurement or self.is_identifier)

    @property
    def is_steady(self) -> bool:
        """Whether it is a measurement that stays near its account's last, as a balance does."""
        return self.is_measurement and self.guide in ROLES and self._follows[self.guide] > 0.5

    @property
    def is_shareable(self) -> bool:
        """Whether it names something that a sender keeps, and that few others have."""
        is_kept = self.is_entity and self.guide is Guide.SENDER and self.lifetime_us == FOR_EVER
        return is_kept and bool(self.is_private[self.firsts].mean() > 0.1)

    @cached_property
    def by_account(self) -> Ordering:
        """The rows with a value, by the account that it follows."""
        return Ordering(self._accounts, self._context.real.ts_us, self.codes[:-1] != MISSING)

    @cached_property
    def is_new(self) -> NDArray[np.bool_]:
        """For each row, whether its account had never had that value."""
        pairs = self._accounts[self.present] * len(self.firsts) + self.codes[self.present]
        is_new = np.zeros(len(self.codes), bool)
        is_new[self.present[np.unique(pairs, return_index=True)[1]]] = True
        return is_new

    @cached_property
    def has_past(self) -> NDArray[np.bool_]:
        """For each row, whether it has a value and its account has had one before."""
        has_past = np.zeros(len(self.codes), bool)
        has_past[self.by_account.neighbours()[1]] = True
        return has_past

    @cached_property
    def is_private(self) -> NDArray[np.bool_]:
        """For each row, whether another account must get a fresh name in place of its value."""
        accounts = np.bincount(self.codes[self.is_new], minlength=len(self.firsts) + 1)
        return (
            (accounts[self.codes] <= _MOST_PRIVATE) & (self.codes != MISSING) & self.is_identifier
        )

    @cached_property
    def lifetime_us(self) -> int:
        """How long an account keeps a value: 0 for a request's id, minutes for a session's, and
        `FOR_EVER` for one that outlasts the usual wait between payments."""
        before, after = self.by_account.neighbours()
        gaps_us = self._context.real.ts_us[after] - self._context.real.ts_us[before]
        kept_us = gaps_us[self.codes[before] == self.codes[after]]
        if len(gaps_us) < _FEWEST_PAIRS:
            return FOR_EVER
        if len(kept_us) < 0.02 * len(gaps_us):
            return 0
        is_lasting = 10 * np.quantile(kept_us, 0.9) >= np.quantile(gaps_us, 0.9)
        return FOR_EVER if is_lasting else int(2 * np.quantile(kept_us, 0.9)) + 1

    @cached_property
    def covers_amount(self) -> bool:
        """Whether it is hardly ever below an amount that was paid, as a balance or a limit is."""
        if not self.is_measurement:
            return False
        rows = self.present[~self._context.failed[self.present]]
        numbers, amount = self.numbers[rows], self._context.real.amount[rows]
        short, by_chance = (np.sum(each < amount) for each in (numbers, numbers[::-1]))
        return bool(by_chance >= _FEWEST_PAIRS and 4 * short < by_chance)

    @property
    def _accounts(self) -> Ints:
        return self._context.real.ends[ROLES.get(self.guide, SENDER)]


def fields_of(context: Context, table: pa.Table) -> Iterator[Field]:
    """Its attributes and entities, less any that never has a value."""
    singles = {
        name: Field(context, table, [name])
        for name in table.schema.names
        if name.startswith((ATTRIBUTE, ENTITY)) and table[name].null_count < len(table)
    }
    step = max(len(table) // _TIE_ROWS, 1)
    sampled = {name: each.codes[:-1:step] for name, each in singles.items() if each.is_category}
    by_value = {
        name: Ordering(codes, shuffled(len(codes)), codes != MISSING)
        for name, codes in sampled.items()
    }
    tied = {name: [name] for name in singles}
    for name, other in permutations(sampled, 2):
        if other not in tied[name] and _agreement(sampled[other], by_value[name]) > 0.9:
            together = sorted(tied[name] + tied[other])
            tied |= dict.fromkeys(together, together)
    for name, together in tied.items():
        if name == together[0]:
            yield Field(context, table, together) if together[1:] else singles[name]


def _guide(follows: dict[Guide, float], is_entity: bool, otherwise: Guide = Guide.SENDER) -> Guide:
    guide = max(follows, key=lambda each: round(follows[each], 2))
    if follows[guide] < _WEAK:
        return otherwise
    if is_entity:
        return guide if guide in ROLES else Guide.SENDER
    return guide if guide is Guide.SENDER or follows[guide] >= _STRICT else Guide.KIND


def _agreement(codes: Ints, ordering: Ordering, ranks: Ints | None = None) -> float:
    """Cohen's kappa between neighbouring rows' values, or else the correlation of their ranks."""
    has_value = codes[ordering.rows] != MISSING
    rows, group = ordering.rows[has_value], ordering.group[has_value]
    is_inside = group[1:] == group[:-1]
    before, after = rows[:-1][is_inside], rows[1:][is_inside]
    if len(before) < _FEWEST_PAIRS:
        return 0.0
    by_chance = np.square(np.bincount(codes[after]) / len(after)).sum()
    if by_chance > 0.999:
        return 0.0
    if ranks is not None:
        return float(np.corrcoef(ranks[before], ranks[after])[0, 1])
    return float((np.mean(codes[before] == codes[after]) - by_chance) / (1 - by_chance))


def _codes(column: Any) -> Ints:
    indices = column.combine_chunks().dictionary_encode().indices
    return indices.fill_null(MISSING).to_numpy().astype(np.int64)


def _joint(columns: list[Ints]) -> Ints:
    """One code for each combination. It is missing only where all are."""
    codes = columns[0]
    for each in columns[1:]:
        pairs = (codes + 1) * (each.max() + 2) + each + 1
        codes = np.unique(np.append(pairs, 0), return_inverse=True)[1][:-1] - 1
    return codes


def _numbers(column: Any) -> Floats:
    is_number = pc.match_substring_regex(column, _NUMBER)
    return pc.if_else(is_number, column, None).cast(pa.float64()).to_numpy()
