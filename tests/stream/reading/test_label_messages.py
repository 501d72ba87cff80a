import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddywatch.stream.fields import Fields
from eddywatch.stream.labels import AccountLabel, IdLabel, LabelBatch, Verdict
from eddywatch.stream.reading import TransactionDecoder
from eddywatch.stream.reading.label_messages import LabelDecoder

KAFKA_US = 1_700_000_000_000_000
LABEL = {"id": "t-81", "src": "A", "dst": "B", "label": 1}


def decode(*messages, **fields):
    values = [orjson.dumps(each) if isinstance(each, dict) else each for each in messages]
    positions = [f"labels:0:{offset}" for offset in range(len(values))]
    return LabelDecoder(Fields(**fields)).decode(values, positions, [KAFKA_US] * len(values))


def test_labels_and_verdicts_count_from_their_own_time_or_else_kafkas():
    stated = LABEL | {"label": "false", "label_ts": "1970-01-01T00:00:01Z"}
    decoded = decode(LABEL, {"alert_id": " a1 ", "label": 0}, None, stated)
    batch = LabelBatch.from_bytes(decoded.batch.to_bytes())
    assert batch.labels().fraud.tolist() == [True, False]
    assert batch.labels().known_us.tolist() == [KAFKA_US, 1_000_000]
    assert batch.verdicts() == [Verdict("a1", False, KAFKA_US, "labels:0:1")]
    assert (decoded.kept.tolist(), decoded.skipped.tolist()) == ([0, 1, 3], [2])


@pytest.mark.parametrize("name", ["17", '" 17.0"', '"user:17"', '"e\\u0301"', str(2**70 + 1)])
def test_names_get_the_keys_that_they_have_in_a_transaction(name):
    message = f'{{"id": {name}, "src": {name}, "dst": {name}, "label": 1, "ts": 1700000000}}'
    fields = {"src_namespace": "user", "dst_namespace": "shop"}
    labels = decode(message.encode(), **fields).batch.labels()
    paid = TransactionDecoder(Fields(**fields)).decode([message.encode()], [""], [0]).transactions
    assert [*labels.ids, *labels.ends[:, 0]] == [paid[f"{n}_key"][0] for n in ("id", "src", "dst")]


@pytest.mark.parametrize(
    ("message", "code", "text"),
    [
        (b"{oops", "not_json", "expected JSON"),
        (b"[1]", "not_object", "one object"),
        ({"src": "A", "dst": "B", "label": 1}, "missing_field", "no field 'id' among 'src', 'dst'"),
        ({"id": " ", "label": 1}, "missing_field", "id: expected text"),
        ({"account": [], "label": 1}, "bad_account", "account: expected text"),
        ({"id": 991, "account": "M", "label": 1}, "bad_account", "give the account as src or dst"),
        ({"alert_id": "a"}, "missing_field", "no field 'label'"),
        (LABEL | {"label": None}, "bad_label", "label: expected 1 for fraud or 0 for none"),
        (LABEL | {"label": 2}, "bad_label", "got 2"),
        (LABEL | {"dst": []}, "bad_account", "dst: expected text"),
        ({"alert_id": "a" * 300, "label": 1}, "bad_id", "alert_id: expected at most 256"),
        (LABEL | {"label_ts": "soon"}, "bad_time", "label_ts: expected a time"),
    ],
)
def test_a_bad_message_is_rejected_with_its_position_and_a_code(message, code, text):
    decoded = decode(LABEL, message)
    [reject] = decoded.rejects
    assert (len(decoded.batch), reject.position, reject.code) == (1, "labels:0:1", code)
    assert text in reject.message


NAMES = [*LABEL, "account", "alert_id", "label_ts"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(), st.lists
)


@given(st.binary() | st.dictionaries(st.sampled_from(NAMES), VALUES))
def test_no_message_makes_it_raise(message):
    decoded = decode(message, LABEL | message if isinstance(message, dict) else None)
    assert sorted([*decoded.kept, *decoded.rejected, *decoded.skipped]) == [0, 1]
    batch = decoded.batch
    kinds = len(batch.labels()), len(batch.verdicts()), batch.lacks_accounts.sum()
    assert sum(kinds) == len(decoded.kept)


def test_a_label_may_name_only_an_id_or_only_an_account():
    blanks = dict.fromkeys(NAMES) | {"label": 1}
    forms = {"id": 81}, {"account": "A"}, {"src": "A"}, {"dst": "A"}
    labels = [IdLabel("81", True, KAFKA_US, "labels:0:0"), *[AccountLabel("A", True, KAFKA_US)] * 3]
    assert decode(*(each | {"label": 1} for each in forms)).batch == LabelBatch.of(labels)
    assert decode(*(blanks | each for each in forms)).batch == LabelBatch.of(labels)


def test_an_account_gets_the_namespace_if_there_is_one_and_must_say_which_if_there_are_two():
    bare, named = ({"account": name, "label": 1} for name in ("7", "user:7"))
    expected = LabelBatch.of([AccountLabel("user:7", True, KAFKA_US)])
    assert decode(bare, src_namespace="user", dst_namespace="user").batch == expected
    assert decode(named, src_namespace="user").batch == expected
    decoded = decode(bare, named, src_namespace="user", dst_namespace="shop")
    assert decoded.batch == expected
    assert "starts with shop: or user:" in decoded.rejects[0].message
