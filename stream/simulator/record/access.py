"""How each payment is made: through which channel, from where, and on what device.

Every sign of fraud here has an honest look-alike. People buy new phones, clear their cookies,
travel, use a VPN and share a tablet, and a bookkeeper or a carer runs several accounts from one
computer. The shares are invented, and rest on no study.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from eddywatch.stream.simulator import draws
from eddywatch.stream.simulator.payments import Ints, Payments
from eddywatch.stream.simulator.record.places import FRAUD_WEIGHTS, HOME, HONEST_WEIGHTS
from eddywatch.stream.simulator.record.traits import Traits
from eddywatch.stream.simulator.town import Town
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.typologies.scene import Actor

CHANNELS = ("store", "online", "app", "web", "scheduled")
STORE, ONLINE, APP, WEB, SCHEDULED = range(len(CHANNELS))
NONE = -1

_CARRIER_ADDRESSES, _VPN_EXITS = (8, 5, 4, 2, 1, 1), 12


class Access(NamedTuple):
    """The columns for some payments. A device or an address is a key, or `NONE`."""

    channel: Ints
    country: Ints
    device: Ints
    address: Ints

    def where(self, mask: NDArray[np.bool_], other: Self) -> Self:
        """These columns, with the other's values where the mask is true."""
        return type(self)(*(np.where(mask, *pair) for pair in zip(other, self, strict=True)))


class Habits:
    """The ways in which a town's people, its visitors and its fraudsters pay."""

    def __init__(self, rng: Generator, town: Town, traits: Traits) -> None:
        self._town, self._traits, people = town, traits, len(town.people)
        self._household = np.repeat(town.people, rng.choice([1, 1, 2, 2, 3, 4, 5], people))[:people]

    def access(self, payments: Payments, day: int, dice: Ints) -> Access:
        """`dice` has a key for each payment, which decides what is left to chance."""
        traits, owners = self._traits, self._of_owners(payments, day, dice)
        is_hidden = np.where(
            payments.by == Actor.THIEF,
            traits.has("malware", 0.15, payments.gang),  # on the victim's own device
            traits.has("leaves it to the mule", 0.15, dice),
        )
        is_fraudster = (payments.by != Actor.OWNER) & ~is_hidden
        channel, country, device, address = owners.where(
            is_fraudster, self._of_fraudsters(payments, day)
        )
        is_remote = (channel != STORE) & (channel != SCHEDULED)
        has_wallet = (channel == STORE) & traits.has("pays by phone", 0.5, payments.src)
        return Access(
            channel,
            country,
            np.where(is_remote | has_wallet, device, NONE),
            np.where(is_remote, address, NONE),
        )

    def home_of(self, accounts: Ints) -> Ints:
        """Each account's country. A few of the town's are abroad, and more outsiders."""
        owner = self._owners(accounts)
        is_abroad = self._traits.has(
            "abroad", np.where(self._town.seats_of(owner) < 0, 0.25, 0.04), owner
        )
        return np.where(is_abroad, self._traits.choice("home", HONEST_WEIGHTS, owner), HOME)

    def is_to_shop(self, payments: Payments) -> NDArray[np.bool_]:
        return np.isin(self._town.seats_of(payments.dst), self._town.shops)

    def _of_owners(self, payments: Payments, day: int, dice: Ints) -> Access:
        traits, town, owner = self._traits, self._town, self._owners(payments.src)
        seat = town.seats_of(owner)
        is_person, is_business = (seat >= 0) & (seat < len(town.people)), seat >= len(town.people)
        person = np.where(is_person, seat, 0)
        household = np.where(is_person, self._household[person], -owner - 1)

        is_online = traits.share("online", dice) < traits.share("online", payments.dst) ** 2
        is_on_computer = traits.share("computer", dice) < traits.share("computer", owner) ** 3
        is_on_computer |= is_business
        is_scheduled = np.where(
            payments.recurs,
            traits.has("standing order", 0.65, owner, payments.dst),
            traits.has("dated", 0.04, dice),
        )
        is_to_shop = self.is_to_shop(payments)
        channel = np.select(
            [is_to_shop & is_online, is_to_shop, is_scheduled, is_on_computer],
            [ONLINE, STORE, SCHEDULED, WEB],
            APP,
        )
        is_remote = (channel != STORE) & (channel != SCHEDULED)

        is_away, trip = self._trips(owner, day)
        is_away &= is_person & (channel != SCHEDULED)
        has_helper = traits.has("helped", np.where(is_business, 0.3, 0.02), owner) & (seat >= 0)
        is_helped = is_remote & has_helper & traits.has("helped now", 0.7, dice)
        helper = np.where(is_business, seat // 20, -1 - seat // 250)  # of about five accounts
        has_tablet = is_person & traits.has("tablet", 0.35, household)
        forgets = np.where(traits.has("private browsing", 0.05, owner), 0.9, 0.03)
        device = _first(
            traits.renewed("phone", 200, 1200, owner, day),
            (is_helped, traits.renewed("helper's computer", 200, 1500, helper, day)),
            (
                is_remote & traits.has("at the library", 0.004, dice),
                traits.key("library", seat // 500),
            ),
            (
                is_remote & is_on_computer & traits.has("no cookie", forgets, dice),
                traits.key("browser", dice),
            ),
            (
                is_remote & has_tablet & traits.has("on the tablet", 0.2, dice),
                traits.renewed("tablet", 300, 1500, household, day),
            ),
            (is_remote & is_on_computer, traits.renewed("computer", 100, 1500, owner, day)),
        )

        hour = payments.ts_us % DAY_US // HOUR_US
        is_at_work = is_person & (hour >= 8) & (hour < 17) & (draws.weekday(day) < 5)
        is_on_vpn = is_remote & traits.has("vpn", 0.03, owner) & traits.has("vpn on", 0.5, dice)
        exit_address, exit_country = self._vpn(traits.key("exit", owner, day // 10))
        address = _first(
            traits.renewed("home address", 2, 300, household, day),
            (is_on_vpn, exit_address),
            (is_helped, traits.key("helper's address", helper)),
            (is_away, traits.key("hotel", trip)),
            (is_business, traits.key("office", seat)),
            (traits.has("in a cafe", 0.03, dice), traits.key("cafe", dice)),
            (
                is_at_work & traits.has("at the desk", 0.4, dice),
                traits.key("office", town.employer[person]),
            ),
            (~is_on_computer & traits.has("mobile data", 0.5, dice), self._carrier(owner, day)),
        )
        country = _first(
            self.home_of(payments.src),
            (is_on_vpn, exit_country),
            (is_away, traits.choice("destination", HONEST_WEIGHTS, trip)),
        )
        return Access(channel, country, device, address)

    def _of_fraudsters(self, payments: Payments, day: int) -> Access:
        traits, gang = self._traits, payments.gang
        is_online, is_on_computer = traits.has("orders", 0.75, gang), traits.has("types", 0.5, gang)
        channel = np.where(
            self.is_to_shop(payments),
            np.where(is_online, ONLINE, STORE),
            np.where(is_on_computer, WEB, APP),
        )
        is_careful = (payments.by == Actor.THIEF) & traits.has("wipes the device", 0.3, gang)
        second = traits.has("two devices", 0.25, gang) & traits.has("second", 0.5, payments.src)
        device = traits.key("fraudster's device", gang, np.where(is_careful, payments.src, second))

        is_abroad = traits.has("works abroad", 0.35, gang)
        on_vpn, on_mobile, on_proxies = (
            traits.choice("network", [20, 25, 20, 35], gang) == np.c_[:3]
        )
        exit_address, exit_country = self._vpn(traits.key("fraudster's exit", gang))
        address = _first(
            traits.renewed("fraudster's address", 2, 300, gang, day),
            (on_vpn, exit_address),
            (on_mobile & ~is_abroad, self._carrier(-gang, day)),
            (on_proxies, traits.key("proxy", payments.src, day)),
        )
        country = _first(
            np.where(is_abroad, traits.choice("base", FRAUD_WEIGHTS, gang), HOME),
            (on_vpn & (channel != STORE), exit_country),
            (on_proxies & (channel != STORE), self.home_of(payments.src)),
        )
        return Access(channel, country, device, address)

    def _owners(self, accounts: Ints) -> Ints:
        """A savings account is its owner's second."""
        is_savings = np.isin(self._town.seats_of(accounts), self._town.savings)
        return accounts - is_savings * len(self._town.people)

    def _trips(self, owner: Ints, day: int) -> tuple[NDArray[np.bool_], Ints]:
        """Whether each is abroad today, and the trip's key. A trip lasts up to two weeks."""
        traits = self._traits
        fortnight, days_in = np.divmod(day + traits.key("calendar", owner), 14)
        trip = traits.key("trip", owner, fortnight)
        goes = traits.has("goes", traits.between("travels", 0.01, 0.3, owner), trip)
        return goes & (days_in < traits.between("stays", 2, 14, trip)), trip

    def _carrier(self, customer: Ints, day: int) -> Ints:
        """One of the few addresses behind which a mobile carrier puts all its customers."""
        which = self._traits.choice("carrier", _CARRIER_ADDRESSES, customer)
        return self._traits.key(
            "carrier's address", which, self._traits.key("gateway", customer, day) % 2
        )

    def _vpn(self, key: Ints) -> tuple[Ints, Ints]:
        """An exit's address and country."""
        which = key % _VPN_EXITS
        return self._traits.key("vpn exit", which), self._traits.choice(
            "vpn country", FRAUD_WEIGHTS, which
        )


def _first(otherwise: Ints, *cases: tuple[NDArray[np.bool_], Ints]) -> Ints:
    """For each payment, the value of the first case that holds."""
    return np.select([mask for mask, _ in cases], [values for _, values in cases], otherwise)
