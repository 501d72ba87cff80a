import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddywatch.stream.store.order import in_arrival_order
from tests.streams import Row, transactions_of

rows = st.builds(
    Row,
    st.sampled_from("123"),
    st.sampled_from("AB"),
    st.sampled_from("AB"),
    st.integers(0, 3),
    st.sampled_from([math.nan, -5.0, 0.0, 5.0, 9.0]),
    st.just(-1),
    st.none(),
    st.booleans(),
)


def ordered(rows):
    return in_arrival_order(transactions_of(rows))


@given(st.lists(rows, max_size=30), st.data())
def test_it_is_by_time_whatever_order_they_came_in(rows, data):
    result = ordered(rows)
    assert result.records() == ordered(data.draw(st.permutations(rows))).records()
    assert result["ts_us"].tolist() == sorted(row.ts_us for row in rows)
    assert sorted(map(str, result.records())) == sorted(map(str, transactions_of(rows).records()))


def test_the_hops_of_a_trail_with_one_date_keep_their_order():
    hops = [Row(str(hop), f"a{hop}", f"a{hop + 1}", 0, 1000 * 0.98**hop) for hop in range(9)]
    assert ordered(hops[::-1])["id"].tolist() == [hop.id for hop in hops]


@pytest.mark.parametrize("amount", [1000.0, math.nan])
@pytest.mark.parametrize("accounts", [9, 10], ids=["a ring", "a chain"])
def test_so_do_hops_of_one_amount(amount, accounts):
    hops = [Row(str(hop), f"a{hop}", f"a{(hop + 1) % accounts}", 0, amount) for hop in range(9)]
    result = ordered(hops)
    assert result["dst"][:-1].tolist() == result["src"][1:].tolist()


@given(st.lists(rows, min_size=1, max_size=30), st.data())
def test_a_duplicate_moves_no_other_payment(rows, data):
    copies = data.draw(st.lists(st.sampled_from(rows), max_size=5))
    with_copies, without = (map(str, ordered(each).records()) for each in (rows + copies, rows))
    assert [*dict.fromkeys(with_copies)] == [*dict.fromkeys(without)]
