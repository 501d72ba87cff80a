"""The sender's balance before each payment."""

import numpy as np
from numpy.typing import NDArray

from eddywatch.stream.simulator.payments import Floats, Ints, Payments
from eddywatch.stream.simulator.record.traits import Traits
from eddywatch.stream.simulator.town import Town

_DAILY_DRIFT = 0.03  # towards an account's usual balance, for all that happens outside the stream


class Ledger:
    """A running balance in cents for each seat. An outsider has only its usual one.

    Payments are planned without regard to funds, so a sender who is short is taken to have just
    paid in enough. That goes for fraud too.
    """

    def __init__(self, town: Town, traits: Traits) -> None:
        self._town, self._traits = town, traits
        self._usual = self._usual_of(np.arange(town.seat_count))
        self._usual[len(town.people) :] *= 5  # savings and businesses
        self._cents = self._usual.copy()

    def book(self, payments: Payments, failed: NDArray[np.bool_], dice: Ints) -> Ints:
        """Books a day's payments, and gives each sender's balance before its payment."""
        count, moved = len(failed), np.where(failed, 0, payments.cents)
        accounts = np.concatenate([payments.src, payments.dst])
        change = np.concatenate([-moved, moved])
        order = np.lexsort((np.tile(payments.ts_us, 2), accounts))
        before = np.cumsum(change[order]) - change[order]
        so_far = np.empty_like(before)
        so_far[order] = before - before[accounts[order].searchsorted(accounts[order])]

        seats = self._town.seats_of(accounts)
        opening = np.where(
            seats[:count] < 0, self._usual_of(payments.src), self._cents[seats[:count]]
        )
        enough = moved * (1 + self._traits.between("paid in", 0.01, 2, dice))
        balance = np.maximum(opening + so_far[:count], enough)

        self._cents += np.bincount(seats[seats >= 0], change[seats >= 0], len(self._cents))
        self._cents = np.maximum(self._cents, 0)
        self._cents += _DAILY_DRIFT * (self._usual - self._cents)
        return np.rint(balance).astype(np.int64)

    def _usual_of(self, holders: Ints) -> Floats:
        return self._traits.between("usual balance", 300_00, 15_000_00, holders)
