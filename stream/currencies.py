"""Currencies: one name for each, however it was written, and ISO 4217's minor units."""

import unicodedata

import iso4217

# The library has only the codes in use today, and a history may have these too: (number, exponent).
_WITHDRAWN = {"BGN": (975, 2), "HRK": (191, 2)}

_ISO = _WITHDRAWN | {each.code: (each.number, each.exponent) for each in iso4217.Currency}
_BY_NUMBER = {f"{number:03}": code for code, (number, _) in _ISO.items()}

EXPONENTS = {code: exponent for code, (_, exponent) in _ISO.items() if exponent is not None}
"""The decimal places of each currency's minor unit. Gold and the like have none."""

_OWN_SIGNS = {
    "AMD": "֏",
    "AUD": "A$ AU$",
    "AZN": "₼",
    "BDT": "৳",
    "BGN": "лв",
    "BRL": "R$",
    "BTC": "₿",
    "CAD": "CA$",
    "CNY": "CN¥ RMB",
    "CZK": "Kč",
    "EGP": "E£",
    "EUR": "€",
    "GBP": "£ GB£",
    "GEL": "₾",
    "GHS": "₵ GH₵",
    "HKD": "HK$",
    "HUF": "Ft",
    "IDR": "Rp",
    "ILS": "₪",
    "INR": "₹",
    "JPY": "円 JP¥",
    "KES": "KSh",
    "KHR": "៛",
    "KRW": "₩",
    "KZT": "₸",
    "MXN": "MX$",
    "MYR": "RM",
    "NGN": "₦",
    "NZD": "NZ$",
    "PHP": "₱",
    "PLN": "zł",
    "RUB": "₽",
    "SGD": "S$ SG$",
    "THB": "฿",
    "TRY": "₺ TL",
    "TWD": "NT$",
    "UAH": "₴ грн",
    "USD": "US$",
    "VND": "₫",
}
_SHARED_SIGNS = {
    "$": "ARS AUD BRL CAD CLP COP DOP HKD JMD MXN NZD SGD TWD USD UYU",
    "C$": "CAD NIO",
    "¥": "CNY JPY",
    "元": "CNY HKD TWD",
    "kr": "DKK ISK NOK SEK",
    "Fr": "CHF XAF XOF",
    "Rs": "INR LKR MUR NPR PKR",
    "lei": "MDL RON",
}
"""A sign that several currencies use is never guessed at: it is a currency of its own."""

_BY_SIGN = {sign.upper(): code for code, signs in _OWN_SIGNS.items() for sign in signs.split()}
_BY_SIGN |= {sign.upper(): sign for sign in _SHARED_SIGNS}

WORDS = sorted(
    sign for sign in (*" ".join(_OWN_SIGNS.values()).split(), *_SHARED_SIGNS) if sign.isalpha()
)
"""The signs that are made of letters, such as Ft."""


def currency_of(text: str) -> str:
    """A currency's one name: its ISO code, or else the sign or the name in capitals.

    Example:
        >>> from eddywatch.stream.currencies import currency_of
        >>> [currency_of(text) for text in (" eur", "978", "€", "US$", "btc", "$", "Kr.")]
        ['EUR', 'EUR', 'EUR', 'USD', 'BTC', '$', 'kr']
    """
    name = " ".join(unicodedata.normalize("NFKC", text).upper().split())
    if name[:3] in _ISO and name[3:] in ("", "$"):
        return name[:3]
    return _BY_SIGN.get(name.removesuffix(".")) or _BY_NUMBER.get(name.zfill(3), name)


def is_iso_code(text: str) -> bool:
    return text in _ISO


def is_shared_sign(name: str) -> bool:
    return name in _SHARED_SIGNS


def may_stand_for(sign: str, currency: str) -> bool:
    """Whether a name from `currency_of` is this currency, or a sign that it shares with others."""
    return sign == currency or currency in _SHARED_SIGNS.get(sign, "").split()
