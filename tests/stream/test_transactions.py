import pickle

import pytest

from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.transactions import Transactions, Window

PLAIN = Transactions.of(["t0"], ["A"], ["B"], 0, 5.0)
WHOLE = Transactions.of(
    ["t1", "t2"],
    ["A", "A"],
    ["B", "C"],
    [1, 2],
    [100.0, 7.0],
    currency=["JPY", None],
    status=["declined", "settled"],
    failed=[True, False],
    attributes={"channel": ["web", None]},
    entities={"device": ["D1", "D2"]},
)


def test_a_record_shows_the_fields_that_it_has():
    first, second = WHOLE.records()
    assert (first["currency"], first["status"], first["failed"]) == ("JPY", "declined", True)
    assert (first["attributes"], first["entities"]) == ({"channel": "web"}, {"device": "D1"})
    assert not {"currency", "failed", "attributes"} & second.keys()


def test_a_record_shows_the_amount_before_it_was_converted():
    converted = WHOLE.with_columns(amount=[0.6, 7.0], original_amount=[100.0, None])
    assert [each["amount"] for each in converted.records()] == [100.0, 7.0]


def test_records_and_bytes_give_the_same_transactions_back():
    assert Transactions.from_records(WHOLE.records()).records() == WHOLE.records()
    assert Transactions.from_bytes(WHOLE.to_bytes()) == WHOLE


def test_batches_with_other_fields_join():
    both = Transactions.concat([PLAIN, WHOLE])
    assert both.records() == PLAIN.records() + WHOLE.records()
    assert both.failed.tolist() == [False, True, False]
    assert both.without_labels().fields == ["attribute.channel", "entity.device", "failed"]


def test_a_slice_has_its_own_columns_and_keys():
    keys, amounts = WHOLE.payment_keys.tolist(), WHOLE["amount"].tolist()
    assert (WHOLE[1:].payment_keys.tolist(), WHOLE[1:]["amount"].tolist()) == (
        keys[1:],
        amounts[1:],
    )
    assert WHOLE[:5] is WHOLE
    assert ("status" in WHOLE[1:], "status" in PLAIN) == (True, False)


def test_another_process_gets_only_the_table():
    paid = Transactions(WHOLE.table)
    before = pickle.dumps(paid)
    assert pickle.loads(before).payment_keys.tolist() == paid.payment_keys.tolist()
    assert pickle.dumps(paid) == before


def test_an_unknown_column_is_refused():
    with pytest.raises(KeyError, match="amuont"):
        PLAIN.with_columns(amuont=[1.0])


def test_the_log_keeps_every_field():
    store = GraphStore(60_000_000)
    store.push(Window(0, PLAIN))
    store.push(Window(1, WHOLE))
    assert [row["entity.device"] for row in store.log.rows([0, 1, 2])] == [None, "D1", "D2"]
