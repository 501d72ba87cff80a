import json
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddywatch.stream.reading import Fields, History, encode
from eddywatch.stream.reading.identifiers import IdentifierParser
from eddywatch.stream.reading.rejects import (
    MAX_NESTING,
    MAX_RECORD_BYTES,
    RejectCode,
    UnusableRecord,
)
from eddywatch.stream.transactions import UNLABELLED
from tests.stream.reading.forms import CLEAN, NOON_US, decode, load, write

PARTS = list(CLEAN)
DEBEZIUM = {part: f"payload.after.{part}" for part in PARTS}
DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}


def without(part):
    return {name: value for name, value in CLEAN.items() if name != part}


def change(after, op="c"):
    amount = {"field": "amount", "type": "bytes", **DECIMAL}
    schema = {"type": "struct", "fields": [{"field": "after", "fields": [amount]}]}
    return {"schema": schema, "payload": {"before": CLEAN, "after": after, "op": op}}


DEEP = "deep"


def deepened(message, opening=b"[", closing=b"]"):
    """With each `DEEP` nested about as far as is allowed, which is further than Python recurses."""
    depth = MAX_NESTING - 16
    nested = opening * depth + b"1" + closing * depth
    return json.dumps(message).encode().replace(json.dumps(DEEP).encode(), nested)


def test_nesting_one_past_the_limit_is_refused_without_a_second_parse(monkeypatch):
    monkeypatch.delattr("eddywatch.stream.reading.parsing.parse_exactly")
    nested = b"[" * MAX_NESTING + b"]" * MAX_NESTING
    decoded = decode('{"memo": "Zoë ]}", "deep": %s}'.encode() % nested)
    assert [each.code for each in decoded.rejects] == ["too_deep"]


def test_every_input_is_accounted_for():
    decoded = decode(b"?", CLEAN, None, CLEAN | {"dst": None}, without("src"), without("id"))
    assert decoded.kept.tolist() == [1, 5]
    assert decoded.skipped.tolist() == [2]
    assert decoded.rejected.tolist() == [0, 3, 4]
    assert [each.position for each in decoded.rejects] == [f"transactions/0/{n}" for n in (0, 3, 4)]
    assert decoded.transactions["id"].tolist() == ["t-1", "transactions/0/5"]


def test_no_messages_give_no_transactions():
    assert len(decode().transactions) == 0


def test_a_repeated_id_has_one_key_however_it_is_written():
    first, second = decode(CLEAN | {"id": 81}, CLEAN | {"id": "81"}).transactions["id_key"]
    assert first == second


def test_a_topic_carries_no_labels():
    transactions = decode(CLEAN | {"label": 1}, CLEAN | {"label": "?"}).transactions
    assert transactions["label"].tolist() == [UNLABELLED] * 2


def test_without_a_time_field_kafkas_time_can_be_used():
    [reject] = decode(without("ts")).rejects
    assert reject.code == "missing_field"
    assert "--kafka-time" in reject.message
    assert decode(without("ts"), kafka_time=True).transactions.records() == [CLEAN]
    assert decode(CLEAN, kafka_time=True, record_ts_us=-1000).rejected.tolist() == [0]


def test_a_missing_field_is_told_with_the_paths_that_are_there():
    [reject] = decode(change(CLEAN)).rejects
    assert "'payload.after.src'" in reject.message
    assert "--src" in reject.message


def test_a_key_may_have_a_dot_in_it():
    assert decode(CLEAN | {"a.b": "C"}, src="a.b").transactions["src"].tolist() == ["C"]


@pytest.mark.parametrize("amount", [12.5, "BOI=", {"scale": 2, "value": "BOI="}])
def test_change_data_capture(amount, tmp_path):
    records = [change(CLEAN | {"amount": amount}), change(None, op="d")]
    expected = [CLEAN | {"amount": 12.5}]
    assert decode(*records, **DEBEZIUM).transactions.records() == expected
    outcome = load(write(tmp_path / "changes.jsonl", records), **DEBEZIUM)
    assert (outcome.records, outcome.rejects) == (expected, [])


def test_the_schema_says_that_digits_are_base64():
    decoded = decode(*(change(CLEAN | {"amount": each}) for each in ("1234", "+x4=")), **DEBEZIUM)
    assert decoded.transactions["amount"].tolist() == [-26588.24, -12.5]


@pytest.mark.parametrize(
    "value",
    [
        None,
        b"null",
        {"schema": None, "payload": None},
        change(None, op="d"),
        change(None, op="t")["payload"],
        CLEAN | {"__deleted": "true"},
    ],
)
def test_tombstones_and_deletes_are_skipped(value):
    decoded = decode(value, CLEAN | {"__deleted": "false"})
    assert (decoded.skipped.tolist(), decoded.kept.tolist()) == ([0], [1])


@pytest.mark.parametrize(
    ("value", "code", "said"),
    [
        (b"", "empty", "empty"),
        (b"src,dst", "not_json", "src,dst"),
        (b'{"src": "A"', "not_json", "column 12"),
        (b'{"src": "\xff"}', "not_utf8", "UTF-8"),
        (CLEAN | {"src": "\ud800"}, "not_utf8", "src"),
        (b"[1, 2]", "not_object", "array"),
        (b"17", "not_object", "17"),
        (b"[" * 10_000 + b"]" * 10_000, "too_deep", "1,024"),
        (b'{"a":' * 10_000 + b"1" + b"}" * 10_000, "too_deep", "1,024"),
        (b'{"memo": "' + b'[\\"' * 10_000 + b'", ?}', "not_json", "memo"),
        (b'{"src": ' + b"9" * 100_000 + b"}", "not_json", "digits"),
        (CLEAN | {"memo": "x" * MAX_RECORD_BYTES}, "too_large", "1,048,576"),
        (b"\0\0\0\0\x07\x02A\x02B", "unexpected_avro", "--schema-registry"),
        (b"Obj\x01\x04\x14avro.codec", "unexpected_avro", "Avro"),
        (CLEAN | {"src": 1.5}, "bad_account", "1.5"),
        (CLEAN | {"src": 1e25}, "bad_account", "1e+25"),
        (CLEAN | {"src": True}, "bad_account", "true"),
        (CLEAN | {"src": ["A"]}, "bad_account", "['A']"),
        (CLEAN | {"amount": "BOI="}, "bad_amount", "BOI="),
        (CLEAN | {"amount": {"scale": -(10**9), "value": "BOI="}}, "bad_amount", "invalid"),
        (deepened(CLEAN | {"amount": {"scale": DEEP, "value": "BOI="}}), "bad_amount", "scale"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_message_is_rejected_and_the_stream_goes_on(value, code, said):
    decoded = decode(value, CLEAN)
    [reject] = decoded.rejects
    assert (reject.position, reject.code) == ("transactions/0/0", code)
    assert said in reject.message
    assert decoded.transactions.records() == [CLEAN]


def spelled(alphabet):
    return st.lists(st.sampled_from(alphabet.split("|")), max_size=9).map("".join)


scalars = (
    st.none()
    | st.booleans()
    | st.just(DEEP)
    | st.integers(-(10**40), 10**40)
    | st.floats()
    | st.text(st.characters(), max_size=12)
    | spelled("2026|03|1|0|13|-|/|T| |:|.|,|Z|+|mar|pm|W|e|$|(|)|'|\ud800|²|٣")
    | st.from_regex(r"\d{1,4}[-/]\d\d?[-/]\d{1,4}[T ]\d\d:\d\d[-+]\d\d", fullmatch=True)
)
keys = st.sampled_from(
    [*PARTS, "payload", "after", "op", "schema", "fields", "scale", "value", "eddywatch"]
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=6
)
decimals = st.fixed_dictionaries({"scale": scalars, "value": st.just("BOI=")})
records = st.dictionaries(keys, values, max_size=2).map(CLEAN.__or__)
records |= decimals.map(lambda amount: CLEAN | {"amount": amount})
objects = records | records.map(change)
messages = (
    st.none()
    | st.binary()
    | objects.map(deepened)
    | objects.map(lambda each: deepened(each, b'{"value":', b"}"))
)
mappings = st.sampled_from(
    [
        {},
        DEBEZIUM,
        {"step": "1d", "timezone": "Asia/Tokyo", "decimal_mark": "comma"},
        {"src": "src+value", "id": "id+src", "ts": "ts+op"},
        {"src_namespace": "user", "dst": "src+dst", "date_order": "day-first"},
        {"kafka_time": True, "amount": "none", "id": "none"},
    ]
)


@contextmanager
def usual_recursion_limit():
    """Hypothesis raises it, which would hide what deep nesting does."""
    raised = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    try:
        yield
    finally:
        sys.setrecursionlimit(raised)


@settings(max_examples=200, deadline=None)
@given(st.lists(messages, max_size=5), mappings)
def test_any_message_is_accounted_for_and_survives_publishing(values, mapping):
    with usual_recursion_limit():
        decoded = decode(*values, **mapping)
    indexes = np.concatenate([decoded.kept, decoded.rejected, decoded.skipped])
    assert sorted(indexes) == list(range(len(values)))
    assert all(each.message.isprintable() and len(each.message) < 3000 for each in decoded.rejects)
    published = encode(decoded.transactions, Fields(**mapping))
    for again in (decode(*published, record_ts_us=0, **each) for each in ({}, mapping)):
        assert again.transactions.records() == decoded.transactions.records()


@given(st.lists(st.text(max_size=3) | spelled("1|.|.0|5E|+|19| "), max_size=3))
def test_the_quick_test_for_names_agrees_with_the_rule(values):
    names, read = IdentifierParser("bad_account"), None
    with suppress(UnusableRecord):
        read = [names.read(value) for value in values]
    assert read == values or not names.leaves_as_is(values)


def test_published_messages_are_plain_by_default():
    transactions = decode(CLEAN).transactions
    assert [json.loads(each) for each in encode(transactions, Fields())] == [CLEAN]


@pytest.mark.parametrize("mapping", [{}, {"src": 1, "dst": 2, "ts": 4, "dst_namespace": "shop"}])
def test_a_file_is_published_to_the_microsecond_without_labels(mapping, tmp_path):
    record = {"src": "007", "dst": "B", "amount": 0.1, "ts": NOON_US + 1, "label": 1}
    with History(write(tmp_path / "a.csv", [record]), Fields(**mapping)) as history:
        [batch] = history.batches()
    [message] = encode(batch, Fields(**mapping))
    assert b"label" not in message
    for each in ({}, mapping):
        assert decode(message, **each).transactions.records() == batch.records()


def test_every_reject_code_is_documented():
    page = (Path(__file__).parents[3] / "docs" / "data.md").read_text(encoding="utf-8")
    assert [code for code in get_args(RejectCode) if f"| `{code}` |" not in page] == []


def test_updates_and_snapshots_are_marked():
    decoded = decode(b"?", *(change(CLEAN, op) for op in "cur"), **DEBEZIUM)
    assert decoded.is_update.tolist() == [False, True, False]
    assert decoded.is_snapshot.tolist() == [False, False, True]


def test_the_paths_that_are_shown_go_into_arrays_and_can_be_copied():
    account = {"DbtrAcct": {"Id": {"Othr": [{"Id": "C"}]}}}
    record = without("src") | {"Document": {"FIToFICstmrCdtTrf": {"CdtTrfTxInf": [account]}}}
    path = "Document.FIToFICstmrCdtTrf.CdtTrfTxInf.0.DbtrAcct.Id.Othr.0.Id"
    assert f"'{path}'" in decode(record).rejects[0].message
    assert decode(record, src=path).transactions["src"].tolist() == ["C"]


def test_a_message_that_was_serialised_twice_is_told_so():
    assert "inside a string" in decode(json.dumps(json.dumps(CLEAN)).encode()).rejects[0].message
