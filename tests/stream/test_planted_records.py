"""The optional columns of planted payments, whose meanings the planter does not know."""

from collections import Counter, defaultdict
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.rates import Rates
from eddywatch.stream.times import DAY_US, HOUR_US, SECOND_US
from eddywatch.stream.transactions import SCHEMA, Transactions
from eddywatch.stream.typologies import registry, scheme
from eddywatch.stream.typologies.planting import Planter
from eddywatch.stream.typologies.scene import DAY, Actor, Leg

LIBRARY = registry.built_in()
RING = {"device_ring": LIBRARY["device_ring"]}


def texts(*parts):
    return ["-".join(map(str, each)) for each in zip(*np.broadcast_arrays(*parts), strict=True)]


def sometimes(random, values, lost):
    return [None if random.random() < lost else each for each in values]


@pytest.fixture(scope="module")
def history():
    """Cards at shops. One payment in twenty is declined, and half of those are made again."""
    random, count = np.random.default_rng(0), 12_000
    card, shop = random.integers(400, size=count), random.integers(60, size=count)
    card[::20] = 1000 + np.arange(count // 20)  # visitors
    ts_us = random.integers(30 * DAY_US // SECOND_US, size=count) * SECOND_US
    amount, failed = random.lognormal(4, 1, count).round(2), random.random(count) < 0.05
    again = np.flatnonzero(failed)[::2]
    card, shop, amount = (np.append(each, each[again]) for each in (card, shop, amount))
    ts_us = np.append(ts_us, ts_us[again] + 40 * SECOND_US)
    failed, count = np.append(failed, np.zeros(len(again), bool)), len(card)
    city = np.where(random.random(count) < 0.9, card % 12, random.integers(12, size=count))
    phone = texts(card, ts_us > (card * 7 % 60) * DAY_US)
    balance = amount + 20 * (1 + card % 50) * random.uniform(0.9, 1.1, count)
    transactions = Transactions.of(
        texts("t", np.arange(count)),
        texts("card", card),
        texts("shop", shop),
        ts_us,
        amount,
        status=np.where(failed, "05", "00"),
        failed=failed,
        attributes={
            "trade": texts(5000 + shop % 9),
            "city": texts("city", city),
            "land": texts("land", city // 4),
            "fee": texts((amount / 50).round(2)),
            "funds": texts(balance.round(2)),
            "reason": np.where(failed, "no funds", None),
        },
        entities={
            "phone": sometimes(random, phone, 0.2),
            "request": texts("r", np.arange(count)),
            "network": texts("n", card % 3),
            "till": texts(shop, random.integers(2, size=count)),
        },
    )
    return transactions.take(ts_us.argsort(kind="stable"))


@pytest.fixture(scope="module", autouse=True)
def _without_evasions():
    with patch.object(scheme, "_EVASIVE_SHARE", 0):
        yield


def plant(history, typologies, payments=1000, threshold=10_000):
    planter = Planter(history, typologies, DAY_US, threshold)
    return planter.draw(np.random.default_rng(1), payments=payments)


def rows_by_scheme(planted):
    rows = iter(planted.transactions.table.to_pylist())
    return [[next(rows) for _ in range(len(each))] for each in planted.schemes]


def purchase(by):
    def typology(scene):
        ((card, usual),), (shop,) = scene.victims(1), scene.merchants(1)
        return [Leg(card, shop, usual * scene.between(0.5, 20), 0, by=by)]

    return {"purchase": typology}


@pytest.fixture(scope="module")
def purchases(history):
    """By who makes them."""
    return {by: plant(history, purchase(by), 600 if by else 2000) for by in Actor}


def share_new_to_sender(history, rows, column):
    """Among the rows with a value whose sender has had one before."""
    first = defaultdict(dict)
    for sender, value, ts_us in zip(*(history[c] for c in ("src", column, "ts_us")), strict=True):
        if value is not None:
            first[sender].setdefault(value, ts_us)
    is_new = [
        first[sender].get(value, ts_us) >= ts_us
        for sender, value, ts_us in zip(*(rows[c] for c in ("src", column, "ts_us")), strict=True)
        if value is not None and min(first[sender].values(), default=ts_us) < ts_us
    ]
    return np.mean(is_new)


@pytest.mark.parametrize("column", ["entity.phone", "attribute.city", "entity.network"])
def test_an_owner_has_a_new_value_about_as_often_as_real_ones_do(history, purchases, column):
    planted = purchases[Actor.OWNER].transactions
    real, found = (share_new_to_sender(history, each, column) for each in (history, planted))
    assert found == pytest.approx(real, rel=0.4, abs=0.002)


def test_each_field_gives_some_thieves_away_and_some_show_nothing(history, purchases):
    planted = purchases[Actor.THIEF].transactions
    assert 0.5 < share_new_to_sender(history, planted, "entity.phone") < 0.8
    assert 0.25 < share_new_to_sender(history, planted, "attribute.city") < 0.55


@pytest.mark.parametrize("by", Actor)
def test_no_field_shows_that_a_payment_was_planted(history, purchases, by):
    planted = purchases[by].transactions
    assert planted.table.schema == history.table.schema
    for name in history.table.schema.names:
        real, found = (each.table[name].null_count / len(each) for each in (history, planted))
        assert found == pytest.approx(real, abs=0.04), name

    def pairs(rows, *columns):
        return {*zip(*(rows[each] for each in columns), strict=True)}

    for columns in (
        ("dst", "attribute.trade"),
        ("attribute.city", "attribute.land"),
        ("failed", "status", "attribute.reason"),
    ):
        assert pairs(planted, *columns) <= pairs(history, *columns), columns
    assert len(pairs(planted, "dst", "entity.till") - pairs(history, "dst", "entity.till")) < 20
    assert {*planted["entity.network"]} == {*history["entity.network"]}
    assert len({*planted["entity.request"], *history["entity.request"]}) == len(planted) + len(
        history
    )
    paid = planted.take(~planted.failed)
    assert (paid["attribute.funds"].astype(float) >= paid["amount"]).all()
    assert np.median(abs(50 * paid["attribute.fee"].astype(float) / paid["amount"] - 1)) < 0.02


def test_a_balance_moves_on_from_the_accounts_last_as_far_as_real_ones_do(history, purchases):
    def moves(rows):
        """Of the small payments, whose balance never has to be raised."""
        funds = history["attribute.funds"].astype(float)
        for row in rows.take(np.flatnonzero(rows["amount"] < 60)[:150]).table.to_pylist():
            earlier = funds[
                (history["src_key"] == row["src_key"]) & (history["ts_us"] < row["ts_us"])
            ]
            yield from abs(np.log(float(row["attribute.funds"]) / earlier[-1:]))

    late = history.take(np.arange(6000, 8000))
    real, found = ([*moves(each)] for each in (late, purchases[Actor.OWNER].transactions))
    assert np.median(found) == pytest.approx(np.median(real), rel=0.5)


def test_fields_that_follow_the_time_do_so_in_planted_payments(history):
    day = history["ts_us"] // DAY_US
    dated = {"attribute.day": texts("day", day)}
    dated["entity.since"] = np.where(day >= 15, history["src"], None)
    planted = plant(history.with_columns(**dated), purchase(Actor.OWNER), 300).transactions
    day, since = planted["ts_us"] // DAY_US, planted["entity.since"]
    assert np.mean(planted["attribute.day"] == texts("day", day)) > 0.98
    assert not any(since[day < 14])
    assert np.mean(since[day > 15] == planted["src"][day > 15]) > 0.8


def test_a_new_account_keeps_one_phone_that_nobody_else_has(history):
    def newcomer(scene):
        shops, card = scene.merchants(4), int(scene.rng.integers(1 << 39, 1 << 40))
        return [Leg(card, shop, 5, at * DAY) for at, shop in enumerate(shops)]

    planted = plant(history, {"newcomer": newcomer}, 400)
    phones = [{row["entity.phone"] for row in rows} - {None} for rows in rows_by_scheme(planted)]
    assert max(map(len, phones)) == 1
    assert len(set().union(*phones) - {*history["entity.phone"]}) == sum(map(len, phones)) > 60


def test_a_rings_accounts_share_a_phone(history):
    shared = []
    for rows in rows_by_scheme(plant(history, RING)):
        used = {(row["entity.phone"], row["src"]) for row in rows if row["entity.phone"]}
        shared.append(max(Counter(phone for phone, _ in used).values(), default=0))
    assert np.mean(np.array(shared) >= 2) > 0.85


@pytest.mark.parametrize("kept", [[], ["entity.request", "entity.network", "entity.till"]])
def test_no_ring_is_planted_without_an_entity_to_share(history, kept):
    bare = Transactions(history.table.select([*SCHEMA.names, *kept]))
    assert Planter(bare, LIBRARY, DAY_US, 10_000).typologies.keys() == LIBRARY.keys() - RING.keys()
    with pytest.raises(EddywatchError, match="Cannot plant device_ring: expected a stream with"):
        plant(bare, RING)


def test_payments_fail_and_are_retried_as_real_ones_are(history, purchases):
    schemes = rows_by_scheme(purchases[Actor.OWNER])
    declined = [rows for rows in schemes if rows[0]["failed"]]
    retried = [rows for rows in declined if rows[1:]]
    assert len(declined) / len(schemes) == pytest.approx(0.05, abs=0.015)
    assert len(retried) / len(declined) == pytest.approx(0.5, abs=0.15)
    for first, second in retried:
        assert (first["amount"], first["entity.phone"]) == (
            second["amount"],
            second["entity.phone"],
        )
        assert 0 <= second["ts_us"] - first["ts_us"] <= HOUR_US
        assert not second["failed"]


def test_card_tests_fail_often_and_a_chains_money_gets_through(history):
    tests = plant(history, {"card_testing": LIBRARY["card_testing"]}).transactions
    assert 0.3 < tests.failed.mean() < 0.6
    for rows in rows_by_scheme(plant(history, {"chain": LIBRARY["chain"]})):
        paid = {row["dst"] for row in rows if not row["failed"]}
        assert len({row["src"] for row in rows} - paid) == 1


def test_nothing_fails_where_nothing_does(history):
    planted = plant(history.take(~history.failed), LIBRARY).transactions
    assert ({*planted["status"]}, planted.failed.any()) == ({"00"}, False)


def test_optional_columns_leave_the_schemes_as_they_are(history):
    bare = Transactions(history.table.select(SCHEMA.names))
    whole = bare.with_columns(
        currency=["EUR"] * len(bare), **{"attribute.city": history["attribute.city"]}
    )
    plain, recorded = (plant(each, LIBRARY, 500).transactions.table for each in (bare, whole))
    assert recorded.select(SCHEMA.names) == plain


@pytest.fixture(scope="module")
def in_two_currencies(history):
    is_yen = history["src_key"] % 4 == 0
    amount = np.where(is_yen, (history["amount"] * 160).round(), history["amount"])
    return history.with_columns(amount=amount, currency=np.where(is_yen, "JPY", "EUR"))


def test_a_scheme_has_one_currency_and_amounts_that_fit_it(in_two_currencies):
    planted = plant(in_two_currencies, LIBRARY, 4000)
    currencies = [{row["currency"] for row in rows} for rows in rows_by_scheme(planted)]
    assert Counter(map(len, currencies)).keys() == {1}
    assert currencies.count({"JPY"}) / len(currencies) == pytest.approx(0.25, abs=0.08)
    rows = planted.transactions
    yen, euros = (rows["amount"][rows["currency"] == each] for each in ("JPY", "EUR"))
    assert not (yen % 1).any()
    assert 50 < np.median(yen) / np.median(euros) < 500


def test_converted_amounts_follow_the_rates(in_two_currencies):
    rates = Rates.parse("currency,rate\nEUR,1\nJPY,0.00625")
    planted = plant(rates.convert(in_two_currencies), LIBRARY).transactions
    again = rates.convert(planted)
    assert planted["amount"] == pytest.approx(again["amount"])
    assert planted.table["base_currency"] == again.table["base_currency"]


def test_structuring_keeps_to_each_currencys_threshold(in_two_currencies):
    def structured(threshold):
        kinds = {name: LIBRARY[name] for name in ("structuring", "chain")}
        planted = plant(in_two_currencies, kinds, threshold=threshold)
        pairs = zip(planted.schemes, rows_by_scheme(planted), strict=True)
        firsts = (rows[0] for each, rows in pairs if each.typology == "structuring")
        return {(row["currency"], len(str(int(row["amount"])))) for row in firsts}

    assert structured(10_000) == {("EUR", 4)}
    assert structured("10000,JPY=1000000") == {("EUR", 4), ("JPY", 6)}


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("AB"),
            st.sampled_from([0, 1, 10**15]),
            st.sampled_from([np.nan, 0.0, 5.0]),
            st.sampled_from([None, "EUR", "JPY"]),
            st.booleans(),
            st.sampled_from([None, "", "7", "1e99", "x"]),
        ),
        min_size=1,
        max_size=5,
    ),
    st.booleans(),
)
def test_any_history_takes_schemes(rows, has_rates):
    src, ts_us, amount, currency, failed, values = map(list, zip(*rows, strict=True))
    groups = {"attributes": {"a": values}, "entities": {"e": values}}
    history = Transactions.of(
        src, src, src[::-1], ts_us, amount, currency=currency, failed=failed, **groups
    )
    history = Rates.parse("currency,rate\nEUR,1" * has_rates).convert(history)
    planted = plant(history, LIBRARY, 60).transactions
    assert planted.table.schema == history.table.schema
    assert {*planted["attribute.a"]} <= {*values}
