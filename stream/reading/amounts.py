"""Parses amounts: numbers, and money as people write it, such as "€1.234,50"."""

import math
import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eddywatch.stream.currencies import WORDS, currency_of
from eddywatch.stream.fields import Fields
from eddywatch.stream.reading.cells import TEXT, Column, as_array, as_mask, joined, matching, only
from eddywatch.stream.reading.conventions import Convention
from eddywatch.stream.reading.rejects import (
    MAX_VALUE_CHARS,
    check_encoding,
    needs_setting,
    unexpected,
)

MAX_AMOUNT = 1e36  # under the largest float32, 3.4e38

_MARKS = {"point": (".", ","), "comma": (",", ".")}  # before decimals, and between thousands
_CODE = re.compile("USD[CT]|[A-Z]{3}")
_CURRENCY = rf"(?:[A-Z]{{0,3}}[$¢£¤¥֏؋৳฿៛\u20a0-\u20c0]|{_CODE.pattern}|(?:{'|'.join(WORDS)})\.?)"
_MONEY = re.compile(
    rf"(?P<before>[-+(]? ?(?:{_CURRENCY} ?)?[-+(]?)"
    r"(?P<number>[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][-+]?[0-9]{1,3})?)"
    rf"(?P<after>[-)]?(?: ?{_CURRENCY})?[-)]?)"
)
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/]{2}|[A-Za-z0-9+/]=|==)")
# AZH0 is a decimal in base64, and USD5 is money. Where there is no doubt, any code will do.
_COMMON_CURRENCIES = re.compile(
    "AED|ARS|AUD|BDT|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|GHS|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|"
    "MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|TZS|UAH|UGX|USD|VND|XAF|XOF|ZAR"
)
_SIGNS = {"": "+", "+": "+", "-": "-", "()": "-"}
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")


def _number_with(mark: str, other: str) -> re.Pattern[str]:
    group = f"[{other}' ]"  # groups of two are India's lakhs and crores
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}}"
    return re.compile(rf"({whole})(?:[{mark}]([0-9]+))?([eE].+)?")


def _plain_with(mark: str, other: str) -> re.Pattern[str]:
    bare = rf"[0-9]{{1,30}}(?:[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,30}}))?"
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}}){{1,4}}[{mark}][0-9]{{1,4}}"
    return re.compile(f"-?(?:{bare}|{grouped})")


_NUMBERS = {name: _number_with(*marks) for name, marks in _MARKS.items()}
_PLAIN = {name: _plain_with(*marks) for name, marks in _MARKS.items()}
"""By decimal mark, numbers that cannot mean anything else under the other."""


class WrittenMoney(NamedTuple):
    """An amount's text in its parts. Signs and currencies stand before and after its digits."""

    before: str
    digits: str
    after: str
    sign: str

    def readings(self) -> dict[str, str]:
        """The number as Python writes it, under each decimal mark that can read it."""
        return {
            mark: f"{self.sign}0{re.sub('[^0-9]', '', n[1])}.{n[2] or 0}{n[3] or ''}"
            for mark, pattern in _NUMBERS.items()
            if (n := pattern.fullmatch(self.digits))
        }


def split_money(text: str) -> WrittenMoney | None:
    money = _MONEY.fullmatch(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).strip())
    sign = money and _SIGNS.get(re.sub("[^-+()]", "", money["before"] + money["after"]))
    if not money or not sign:
        return None
    return WrittenMoney(money["before"], money["number"], money["after"], sign)


class Money(float):
    """An amount whose text named a currency."""

    __slots__ = ("currency",)
    currency: str


class AmountParser:
    """A parser of amounts. A missing amount is valid and gives NaN, and a tuple is added up."""

    def __init__(self, fields: Fields) -> None:
        self._signs = fields.amount_signs
        self._reads_currencies = bool(fields.sources("currency"))
        self._marks = [name for name in _MARKS if fields.decimal_mark in (name, "auto")]
        self.has_given_money = False
        """Whether any amount so far has been `Money`."""

        question = "decimals or thousands? Set {flag} point or {flag} comma"
        self.convention = Convention(
            "decimal_mark", fields.decimal_mark, "ambiguous_amount", question
        )

    def read(self, value: Any) -> float:
        kind = type(value)
        if kind is float or kind is int:
            amount = value
        elif kind is str:
            for name in self._marks:
                if _PLAIN[name].fullmatch(value):
                    mark, other = _MARKS[name]
                    if mark in value:
                        self.convention.proven.add(name)
                    return float(value.replace(other, "").replace(mark, "."))
            if not value.strip():
                return math.nan
            amount = self._money(value)
        elif value is None:
            return math.nan
        elif kind is Decimal:
            amount = float(value)
        elif kind is tuple:
            amount = self._sum(value)
            if math.isnan(amount):
                return amount
        else:
            amount = None
        if amount is None:
            if kind is str:
                check_encoding(value)
            raise unexpected("bad_amount", "a number", value)
        if not -MAX_AMOUNT < amount < MAX_AMOUNT:
            raise unexpected("bad_amount", f"a finite number under {MAX_AMOUNT:g}", value)
        return amount if type(amount) is Money else float(amount)

    def read_at_once(self, values: Column) -> pa.Array | None:
        """What `read` gives for the plain numbers among these, and null for the others."""
        if (array := as_array(values)) is None:
            return None
        if array.type == TEXT:
            amounts = self._plain_among(array, self._marks[0])
            if amounts.null_count and len(self._marks) > 1:
                return pc.coalesce(amounts, self._plain_among(array, self._marks[1]))
            return amounts
        if pa.types.is_decimal(array.type):  # by its digits, which rounds it as Python does
            array = array.cast(TEXT)
        elif not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
            return None
        amounts = array.cast(pa.float64(), safe=False)
        return only(amounts, np.abs(amounts.to_numpy(False)) < MAX_AMOUNT)

    def _plain_among(self, texts: pa.Array, name: str) -> pa.Array:
        """Those that are plain under this decimal mark, as numbers."""
        mark, other = _MARKS[name]
        plain = only(texts, matching(texts, _PLAIN[name]))
        if name not in self.convention.proven and as_mask(pc.match_substring(plain, mark)).any():
            self.convention.proven.add(name)
        if b"," in joined(plain)[0]:
            plain = pc.replace_substring(pc.replace_substring(plain, other, ""), mark, ".")
        return plain.cast(pa.float64())

    def _sum(self, values: tuple[Any, ...]) -> float:
        """Adds up several columns. A subtracted one counts as negative, whatever its sign."""
        amounts = [math.nan if each in ("-", " - ") else self.read(each) for each in values]
        terms = [
            amount if sign > 0 else -abs(amount)
            for sign, amount in zip(self._signs, amounts, strict=True)
            if not math.isnan(amount)
        ]
        total = float(sum(map(Decimal, map(repr, terms)))) if terms else math.nan
        named = [each for each in amounts if isinstance(each, Money)]
        currencies = {each.currency for each in [*filter(None, named)] or named[:1]}
        return self._in(currencies, total, values)

    def _in(self, currencies: Collection[str], amount: float, written: object) -> float:
        """The amount as `Money`, if it named a currency."""
        if not currencies or not self._reads_currencies:
            return amount
        if len(currencies) > 1:
            raise unexpected("bad_currency", "an amount in one currency", written)
        money, self.has_given_money = Money(amount), True
        [money.currency] = currencies
        return money

    def _money(self, text: str) -> float | None:
        if len(text) > MAX_VALUE_CHARS:
            return None
        if _is_base64(text):
            way_out = (
                "it looks like a Kafka Connect decimal without its schema, so set the connector's "
                "decimal.handling.mode to string, or its converter's schemas.enable to true"
            )
            raise needs_setting("bad_amount", "a number", text, way_out)
        if not (money := split_money(text)):
            return None
        readings = {mark: float(number) for mark, number in money.readings().items()}
        # A bare 1.234 is how every program writes a fraction, but €1.234 is a person's spelling.
        bare = "." in text and not (money.before + money.after).strip("+-")
        amount = self.convention.choose(text, readings, usual="point" if bare else None)
        if amount is None:
            return None
        return self._in(_currencies_in(money.before, money.after), amount, text)


@lru_cache(1024)
def _currencies_in(before: str, after: str) -> frozenset[str]:
    """The currencies around a number. In "$12 CAD" the code says what the sign stands for."""
    written = [text for each in (before, after) if (text := each.strip("-+() "))]
    return frozenset(map(currency_of, [*filter(_CODE.fullmatch, written)] or written))


def _is_base64(text: str) -> bool:
    if not _BASE64.fullmatch(text) or (_COMMON_CURRENCIES.match(text) and text[3:].isdigit()):
        return False
    is_word = text.isalpha() and text[1:].islower()
    return not is_word and (text[0].isalpha() or not _MONEY.fullmatch(text))
