"""Gives a day's payments the fields that a payments company records."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from eddywatch.stream.field_lists import ATTRIBUTE, ENTITY
from eddywatch.stream.simulator.ids import IdScrambler
from eddywatch.stream.simulator.payments import Ints, Payments
from eddywatch.stream.simulator.record import places
from eddywatch.stream.simulator.record.access import CHANNELS, NONE, ONLINE, STORE, Access, Habits
from eddywatch.stream.simulator.record.balances import Ledger
from eddywatch.stream.simulator.record.declines import attempts
from eddywatch.stream.simulator.record.traits import Traits
from eddywatch.stream.simulator.town import Town

APPROVED, DECLINED = "approved", "declined"
ATTRIBUTES, ENTITIES = ("channel", "country", "category", "balance"), ("device", "ip")

_SHOPS = {
    "groceries": 25,
    "restaurants": 20,
    "clothing": 12,
    "fuel": 8,
    "pharmacy": 8,
    "home": 8,
    "electronics": 6,
    "travel": 5,
    "games": 4,
    "jewellery": 2,
    "gambling": 2,
}
_CATEGORIES = (*_SHOPS, "wholesale", "rent", "utilities", "subscriptions")
_LOST_SHARE = 0.02  # of any field's values, for no reason


class Recorder:
    """A source of the optional columns, day by day.

    What a payment's record holds depends only on that payment, the balance aside. So honest
    payments keep their records whatever the scheme rate.
    """

    def __init__(self, rng: Generator, town: Town) -> None:
        self._town, self._traits = town, Traits(rng)
        self._habits, self._ledger = Habits(rng, town, self._traits), Ledger(town, self._traits)
        self._device_codes = IdScrambler(rng, "D-", 40)
        self._category = np.full(town.seat_count + 1, NONE)  # by seat, and last for outsiders
        self._category[town.shops] = self._traits.choice("sells", [*_SHOPS.values()], town.shops)
        others = town.suppliers, town.landlords, town.billers, town.services
        for category, seats in enumerate(others, len(_SHOPS)):
            self._category[seats] = category

    def record(self, planned: Payments, day: int) -> tuple[Payments, dict[str, Any]]:
        """The payments with their declined attempts, and the columns that `Transactions` take.

        The column `amount` is in each payment's own currency, and a balance is in euros.
        """
        traits = self._traits
        dice = traits.key("dice", planned.src, planned.dst, planned.ts_us, planned.cents)
        access = self._habits.access(planned, day, dice)
        payments, of, failed = attempts(traits, planned, access, dice)
        access, dice = Access(*(column[of] for column in access)), dice[of]
        currency, balance = (
            self._currency(payments, access),
            self._ledger.book(payments, failed, dice),
        )
        category = self._category[self._town.seats_of(payments.dst)]
        fields = {
            ATTRIBUTE + "channel": (access.channel, _named(CHANNELS, access.channel)),
            ATTRIBUTE + "country": (access.country, _named(places.COUNTRY_CODES, access.country)),
            ATTRIBUTE + "category": (category, _named(_CATEGORIES, category)),
            ATTRIBUTE + "balance": (balance, np.char.mod("%.2f", balance / 100)),
            ENTITY + "device": (access.device, np.array(self._device_codes(access.device))),
            ENTITY + "ip": (access.address, _addresses(access.address)),
        }
        return payments, {
            "amount": places.in_currency(payments.cents, currency, day),
            "currency": _named(places.CURRENCY_CODES, currency),
            "status": np.where(failed, DECLINED, APPROVED),
            "failed": failed,
        } | {
            name: pa.array(texts, mask=(values == NONE) | traits.has(name, _LOST_SHARE, dice))
            for name, (values, texts) in fields.items()
        }

    def _currency(self, payments: Payments, access: Access) -> Ints:
        """A shop is paid in the currency of where it is, and a transfer in the sender's."""
        home_of = self._habits.home_of
        country = np.select(
            [access.channel == STORE, access.channel == ONLINE],
            [access.country, home_of(payments.dst)],
            home_of(payments.src),
        )
        return places.CURRENCY_OF[country]


def _named(names: Sequence[str], positions: Ints) -> Any:
    return np.array(names)[positions]


def _addresses(keys: Ints) -> Any:
    """IPv6 addresses in the range that is kept for documentation."""
    high, middle, low = (np.char.mod("%x", keys >> shift & 0xFFFF) for shift in (32, 16, 0))
    return "2001:db8:" + high + ":" + middle + "::" + low
