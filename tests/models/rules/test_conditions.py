"""The language of conditions: what they mean, what they read, and what is refused."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from eddywatch.models.rules import RuleSet, conditions, inputs, syntax
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.store.features import SCALES
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import Transactions, Window

FIELDS = Fields(
    attributes="channel,balance,vip,opened,card.Country", entities="device", failed="declined"
)
MONDAY = 20_514  # 2 March 2026


@pytest.fixture(scope="module")
def batch():
    paid = Transactions.of(
        [*"01234"],
        [*"AABCA"],
        [*"BBADE"],
        MONDAY * DAY_US + np.array([9, 10, 11, 12, 23]) * HOUR_US,
        [6000, 7000, 100, np.nan, 0],
        currency=["EUR", "EUR", "JPY", None, "EUR"],
        status=["ok", "ok", "ok", None, "declined"],
        failed=[0, 0, 0, 0, 1],
        attributes={
            "channel": ["web", "web", "app", None, "it's (a) case"],
            "balance": ["900", "10000", "n/a", None, "nan"],
            "vip": ["true", "true", "unknown", None, "false"],
            "opened": ["2026-03-02T10:00:00+01:00", "2026-03-02T10:00:00+01:00", "x", None, None],
            "card.Country": ["DE", "DE", "NG", "DE", "NG"],
        },
        entities={"device": ["d1", "d1", "d1", None, "d2"]},
    )
    return GraphStore(DAY_US).push(Window(MONDAY, paid)).batch


def rules_of(*conditions, fields=FIELDS):
    tables = (f'[[rule]]\nname = "r{n}"\nwhen = {json.dumps(c)}' for n, c in enumerate(conditions))
    return RuleSet.parse("\n".join(tables), fields)


MEANINGS = {
    "amount > 5000 and first_contact": "0",
    "AMOUNT >= 7e3 OR Currency = 'JPY' -- either": "12",
    "amount is null": "3",
    "not amount > 5000": "24",
    "amount / amount > 5": "",
    "amount between 100 and 6000": "02",
    "original_amount % 1000 = 0 and not failed": "01",
    "status <> 'ok'": "4",
    "channel in ('app', 'it''s (a) case')": "24",
    "channel not in ('web')": "24",
    "upper(channel) like 'W%' or regexp_matches(channel, '^a.p$')": "012",
    "coalesce(channel, 'none') = 'none'": "3",
    "balance > 1000": "1",
    "balance in (900, 5)": "0",
    "balance = 'n/a'": "2",
    "amount > 0.9 * balance": "0",
    "coalesce(balance, 0) < 1": "234",
    "left(balance, 2) = 10": "1",
    "cast(balance as integer) > 0 or channel = 'app'": "012",
    "sqrt(amount - 6500) > 1 or amount = 100": "12",
    "case when channel = 'web' then balance else 1 end < 1000": "0234",
    "card.country = 'NG' and attribute.channel = 'app'": "2",
    "ts >= '2026-03-02 12:00' and ts < timestamp '2026-03-02' + interval 20 hour": "3",
    "hour = 23 and weekday = 1 and extract(day from ts) = 2": "4",
    "pair_payments = 1 and pair_usual_amount between 5999 and 6001": "1",
    "reverse_payments = 2": "2",
    "sender_payments_sent_1h between 1.49 and 1.51": "1",
    "receiver_amount_received_30d > 12900 and currency = 'EUR'": "1",
    "sender_usual_amount between 5999 and 6001": "1",
    "sender_idle_seconds = 3600": "12",
    "sender_age_days = 0 and sender_idle_seconds is null": "03",
    "sender_known_fraud or device_known_fraud": "",
    "device_is_new": "4",
    "device_accounts > 1.5": "2",
    "sender_failures_1h >= 1": "4",
    "vip and amount > 5000": "01",
    "not lower(vip) or amount = 100": "24",
    "amount // 4000 = 1": "01",
    "cast(balance as double) > 1000 or trim(balance) > 1000": "1",
    "ts = '2026-03-02T12:00:00+02:00' or ts in ('2026-03-02T12:00:00Z')": "13",
    "ts < timestamp '2026-03-02 05:00:00-05:00'": "0",
    "cast(opened as timestamp) = ts and ts >= opened": "0",
    "cast(ts as time) > '17:00' and cast(ts as date) = '2026-03-02'": "4",
    "true": "01234",
}


def test_conditions_mean_what_they_say_in_a_batch_and_alone(batch):
    rules = rules_of(*MEANINGS)
    hits = rules.match(batch).hits
    found = ["".join(map(str, np.flatnonzero(each))) for each in hits]
    assert dict(zip(MEANINGS, found, strict=True)) == MEANINGS
    alone = [rules.match(batch.take(np.array([row]))).hits for row in range(len(batch))]
    assert (np.hstack(alone) == hits).all()


def test_a_condition_that_fails_as_a_whole_stops_no_other(batch, caplog):
    rules = rules_of("isodow(interval (amount) hour) = 1", "amount > 5000")
    for _ in range(2):
        assert rules.match(batch).hits.sum(1).tolist() == [0, 2]
    assert caplog.text.count("isodow(interval (amount) hour) = 1 failed") == 1


def test_a_row_that_fails_past_try_costs_no_other_its_match(batch, monkeypatch):
    rules = rules_of("case when amount = 100 then isodow(interval (amount) hour) else 1 end = 1")
    assert rules.match(batch).hits.tolist() == [[True, True, False, True, True]]
    monkeypatch.setattr(conditions, "MOST_RETRIES", 2)
    assert rules.match(batch).hits.tolist() == [[True, True, False, False, False]]


def test_the_last_instant_of_a_day_is_in_its_last_hour():
    paid = Transactions.of(["t"], ["A"], ["B"], (MONDAY + 1) * DAY_US - 1)
    batch = GraphStore(DAY_US).push(Window(MONDAY, paid)).batch
    assert rules_of("hour = 23 and weekday = 1").match(batch).hits.all()


def test_every_input_can_be_read_whether_or_not_the_batch_has_its_field(batch):
    names = inputs.inputs_of(FIELDS)
    rules = rules_of(" or ".join(f'"{name}" is null' for name in names))
    bare = GraphStore(DAY_US).push(Window(0, Transactions.of(["t"], ["A"], ["B"], 0))).batch
    for each in batch, bare:
        assert {*rules.match(each).values.schema.names} == {*names}


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("amout > 5", "no field 'amout'. The nearest is amount"),
        ("devise_is_new", "nearest is device_is_new"),
        ('channel = "web"', "single quotes"),
        ("amount", "gives DOUBLE"),
        ("amount >", "syntax error"),
        ("", "empty"),
        ("amount > 'many'", "many"),
        ("failed and ts > 'yesterday'", "yesterday"),
        ("regexp_matches(channel, '(')", "missing \\)"),
        ("lowr(channel) = 'a'", "nearest function is lower"),
        ("exists (select 1 from read_text('rules.toml'))", "subquery"),
        ("getenv('HOME') = channel", "may not call getenv"),
        ("random() < 0.5", "may not call random"),
        ("ts < now()", "may not call now"),
        ("ts < current_timestamp", "current_timestamp"),
        ("length(repeat(channel, 1000000000)) > 0", "may not call repeat"),
        ("amount > avg(amount)", "may not call avg"),
        ("row_number() over () = 1", "may not"),
        ("columns(*) is null", "star"),
        ("amount > $1", "one condition"),
        ("abs(x -> x) > 1", "may not"),
        ("channel::json is null", "casts to JSON"),
        ("true from range(100000000000)", "one condition"),
        ("true; select 2", "one condition"),
        ("true union select true", "one condition"),
        ("true, false", "one condition"),
        ("channel like src", "in quotes"),
        ("channel like '%a%a%a%a%_b'", "regexp_matches"),
        ("(amount between 1 and 2) in (true, failed)", "inside another"),
        ("case channel when 'a' then true end", "CASE WHEN"),
        ("(" * 13 + "true" + ")" * 13, "brackets"),
        ("not " * 2000 + "true", "deep|depth"),
        ("amount" + " + 1" * 100 + " > 0", "deep"),
        ("src in (" + "'A'," * 3000 + "'B')", "10,000 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_condition_is_refused_with_its_name_and_the_cause(condition, cause):
    with pytest.raises(EddywatchError, match=f"rule 'r1': .*({cause})"):
        rules_of("true", condition)


def test_a_field_that_is_not_mapped_is_refused():
    for condition, cause in ("failed", "needs --failed"), ("channel = 'web'", "--attributes"):
        with pytest.raises(EddywatchError, match=cause):
            rules_of(condition, fields=None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[rules]]\nname = "a"', "no key 'rules'. The nearest is rule"),
        ('[rule]\nname = "a"', "double brackets"),
        ('[[rule]]\nname = "a"\nwhn = "true"', "rule 'a': .* nearest is when"),
        ('[[rule]]\nwhen = "true"', "rule 1: name"),
        ('[[rule]]\nname = "a"\nwhen = "true"\naction = "block"', "rule 'a': action"),
        ('[[rule]]\nname = "a"\nwhen = "true"\n' * 2, "taken"),
        ('[[rule]]\nname = "a"\nwhen = "true"\n' * 501, "over 500"),
        ('[[watch]]\naccount = "A"', "entry 1: expected a reason"),
        ('[[watch]]\ndevise = "d"\nreason = "r"', "nearest is device"),
        ('[[watch]]\naccount = "A"\ndevice = "d"\nreason = "r"', "exactly one"),
        ('[[watch]]\naccount = ["A", ""]\nreason = "r"', "entry 1: expected text"),
        ('[[watch]]\ndevice = ["d", "N/A"]\nreason = "r"', "'N/A' is read as a missing"),
        ("amount > 5000", "line 1"),
        ("rule = " + "[" * 100_000, "line 1"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_with_its_path_and_the_cause(tmp_path, text, cause):
    (path := tmp_path / "rules.toml").write_text(text, "utf-8-sig")
    with pytest.raises(EddywatchError, match=f"(?s)rules.toml: .*{cause}"):
        RuleSet.read(path, FIELDS)


def test_a_watched_account_is_found_in_either_namespace_unless_it_names_one():
    fields = Fields(src_namespace="user", dst_namespace="shop")
    rules = RuleSet.parse('watch = [{account = [17, "shop:18"], reason = "r"}]', fields)
    paid = Transactions.of(
        [*"abc"], ["user:17", "user:18", "user:1"], ["shop:18", "shop:1", "shop:17"], 0
    )
    found = {each.column: each.rows.tolist() for each in rules.watch_list.find(paid)}
    assert found == {"src": [0], "dst": [0, 2]}


def test_the_manual_names_every_feature_and_function():
    page = (Path(__file__).parents[3] / "docs/rules.md").read_text("utf-8")
    named = set(re.findall(r"`(\w+)`", page))
    general = (re.sub(f"_({'|'.join(SCALES)})$", "_T", name) for name in inputs.FEATURES)
    features = {*general, *inputs.PROFILES["failed"]}
    assert {
        name.replace("receiver_", "sender_", name.startswith("rec")) for name in features
    } <= named
    assert {f"device_{name}" for name in inputs.PROFILES["entity."]} <= named
    functions = filter(str.isidentifier, syntax.FUNCTIONS)
    assert {name for name in functions if not name.startswith("to_")} <= named
