"""Statistics over many records, which show when a setting is mistyped or missing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import LABELS, OPTIONAL, REQUIRED, Fields
from eddywatch.stream.reading.nested import is_number
from eddywatch.stream.reading.rejects import nearest, show, show_names

_FEW = 2
"""Up to this many records that need a setting are only rejected, unless there are no others."""


class Unmapped(EddywatchError):
    """An error raised when the input lacks the fields that `parts` are mapped to."""

    def __init__(self, message: str, parts: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.parts = set(parts)


def lacking(fields: Fields, parts: Sequence[str], names: Sequence[str]) -> str:
    """For an error: these parts' fields and flags, and the nearest names to those set by hand."""
    wanted = ", ".join(f"{show(fields.mapping(part))} ({fields.flag_of(part)})" for part in parts)
    sources = [each for part in parts if fields.is_mapped(part) for each in fields.sources(part)]
    mistyped = [each for each in sources if not is_number(each) and each not in names]
    taken = {each for part in (*REQUIRED, *OPTIONAL) for each in fields.sources(part)}
    free = [name for name in names if name not in taken]
    return f"{wanted}." + "".join(nearest(source, free) for source in mistyped)


@dataclass(frozen=True)
class InputProfile:
    """A profile of the records read so far, from which `check` finds wrong settings.

    The profiles of batches add up with `+`. How a record is decoded never depends on one.
    """

    records: int = 0
    """The records with a sender, a receiver and a time, usable or not. Garbage and deletes are not
    counted, since they say nothing about the settings."""

    usable: int = 0
    unseen: frozenset[str] | None = None
    """The parts that the user mapped and that no record had. None before the first record."""

    names: tuple[str, ...] = ()
    """The field names of a record that lacked such a part, for the error message."""

    undecided: Counter[str] = field(default_factory=Counter)
    """How many records were rejected because a setting is missing, by reject code."""

    questions: dict[str, str] = field(default_factory=dict)
    """The first such message for each code. On a topic it quotes no value, since it is logged."""

    negative: int = 0
    positive: int = 0
    senders: frozenset[str] = frozenset()
    receivers: frozenset[str] = frozenset()
    """Up to two senders and two receivers, which is enough to tell one account from many."""

    decimal_marks: frozenset[str] = frozenset()
    """The decimal marks that some amount could only be read with."""

    bare_point: bool = False
    """Whether an amount such as 1.234 was taken to have a decimal point."""

    date_like: int = 0
    """How many times were read as epoch times far from today, but could be dates in digits."""

    fractional: int = 0
    """How many amounts in minor units were not whole."""

    @property
    def is_mostly_negative(self) -> bool:
        """Whether most amounts are negative. Half is enough in one account's bank statement."""
        if len(self.senders) == 1 < len(self.receivers) and self.negative >= self.positive > 0:
            return True
        return self.negative > max(self.positive, 1)

    def __add__(self, later: "InputProfile") -> "InputProfile":
        unseen = [each for each in (self.unseen, later.unseen) if each is not None]
        return InputProfile(
            records=self.records + later.records,
            usable=self.usable + later.usable,
            unseen=frozenset.intersection(*unseen) if unseen else None,
            names=self.names or later.names,
            undecided=self.undecided + later.undecided,
            questions=later.questions | self.questions,
            negative=self.negative + later.negative,
            positive=self.positive + later.positive,
            senders=frozenset(sorted(self.senders | later.senders)[:2]),
            receivers=frozenset(sorted(self.receivers | later.receivers)[:2]),
            decimal_marks=self.decimal_marks | later.decimal_marks,
            bare_point=self.bare_point or later.bare_point,
            date_like=self.date_like + later.date_like,
            fractional=self.fractional + later.fractional,
        )

    def without(self, accounts: Iterable[str]) -> "InputProfile":
        names = {*accounts}
        return replace(self, senders=self.senders - names, receivers=self.receivers - names)

    def check(self, fields: Fields) -> None:
        """Raises if these settings misread the records, or cannot read many of them."""
        self.check_mapping(fields)
        self._check_spellings()
        self._check_signs(fields)

    def check_mapping(self, fields: Fields) -> None:
        """Raises if an optional part was mapped by hand, and no record has it."""
        parts = (*OPTIONAL, *fields.columns, *LABELS)
        unseen = [part for part in parts if part in (self.unseen or ())]
        if unseen and self.records:
            found = f"The first has {show_names(list(self.names))}"
            raise Unmapped(f"no record has {lacking(fields, unseen, self.names)} {found}", unseen)

    def _check_spellings(self) -> None:
        for code, count in self.undecided.most_common():
            # Only large amounts are ambiguous, and those are the ones that matter.
            share = 0.1 if code in ("ambiguous_amount", "ambiguous_date") else 0.5
            if count > max(_FEW, share * self.records) or count == self.records:
                raise EddywatchError(
                    f"{count:,} of {self.records:,} records cannot be read with these settings."
                    f" {self.questions[code]}"
                )
        if self.bare_point and self.decimal_marks == {"comma"}:
            raise EddywatchError(
                "an amount such as 1.234 is ambiguous, since others have a decimal comma."
                " Set --decimal-mark comma or --decimal-mark point"
            )
        if self.fractional > max(_FEW, 0.5 * self.usable):
            raise EddywatchError(
                f"{self.fractional:,} of {self.usable:,} amounts have a fraction, so they do not"
                " count minor units. Leave out --minor-units"
            )
        if self.date_like >= self.usable > 0:
            raise EddywatchError(
                "every time looks like a date in digits, and is far from today as an epoch time."
                " Give its form, as in --ts-format %y%m%d%H%M, or for an epoch time its unit, as in"
                " --step 1s"
            )

    def _check_signs(self, fields: Fields) -> None:
        if fields.negative == "auto" and self.is_mostly_negative:
            raise EddywatchError(
                f"{self.negative:,} of {self.negative + self.positive:,} amounts are negative."
                " Set --negative debit if payments are written so, --negative statement if the"
                " sign gives the direction, or --negative refund if they are refunds"
            )
        in_columns = len(fields.sources("amount")) > 1 and min(fields.amount_signs) > 0
        if fields.negative == "statement" and in_columns and self.positive and not self.negative:
            raise EddywatchError(
                "--negative statement needs signs, and no amount is negative. Put a minus before"
                " the column of money going out, as in --amount credit+-debit"
            )
