import re
from base64 import b64encode
from hashlib import sha256
from html.parser import HTMLParser

import pytest

from tests.consumers.report.samples import SHAPES, alert, page, result


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.parts = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.parts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.parts.append(data)


def page_naming(name):
    ring = alert([(name, "B"), ("B", "C"), ("C", name)], case=name)
    ring["detectors"] = {name: 0.5}
    return page(result(alerts=[ring]), title=name, table=[{"detector": name, name: 0.5}])


def test_the_page_needs_nothing_else_and_its_policy_admits_only_its_own_style():
    alerts = [alert(pairs, code, case=code) for code, pairs in SHAPES.items()]
    html = page(result(alerts=alerts, label=[1, 0, -1, 1, 0] * 2))
    (style,) = re.findall(r"<style>(.*?)</style>", html, re.DOTALL)
    digest = b64encode(sha256(style.encode()).digest()).decode()
    assert f"default-src 'none'; style-src 'sha256-{digest}';" in html
    assert not re.search(r"<script|<link|url\(|@import|\s(src|href|style)=", html)
    assert html.count('<svg class="graph') == len(SHAPES)


@pytest.mark.parametrize(
    "name", ["<script>alert(1)</script>", "=cmd()", "\"' onload='x", "</title></svg>&lt;{{ 1 }}"]
)
def test_users_text_stays_text(name):
    parsed = Parsed(page_naming(name))
    assert parsed.tags == Parsed(page_naming("plain")).tags
    assert f"Money went through {name}" in parsed.text


def test_characters_that_hide_or_reorder_are_spelled_out():
    html = page_naming("a\u202eb\x00c\nd")
    assert not re.search("[\u202e\x00]", html)
    assert r"a\u202eb\x00c\nd" in Parsed(html).text


def test_a_right_to_left_name_is_isolated_in_a_reason():
    assert "<bdi>بنك مصر</bdi>," in page_naming("بنك مصر")


def test_the_summary_counts_and_leaves_the_unlabelled_out_of_precision():
    alerts = [alert(["AB"], case=f"case-{n}") for n in range(4)]
    labels = [1, 1, 0, -1, 1, 1, 1, 0, -1, -1]
    text = Parsed(page(result(7, alerts, label=labels, withheld=3), result(9, label=0))).text
    assert "1970-01-01 07:00:00 to 1970-01-01 10:00:00" in text
    assert "Transactions 20 in 2 windows of 1h Alerts 4 20.0% of transactions Cases 4" in text
    assert "Held back 3 by the budget or the limit on a case" in text
    assert "Precision 66.7% 2 of 3 labelled alerts Recall 40.0% 2 of 5" in text
    assert "Unreviewed does not mean clean: 15.0% of transactions have no label" in text
    assert "train" not in text


def test_precision_keeps_apart_what_the_model_was_trained_on():
    seen = [alert(["AB"], case=f"seen-{n}") | {"warm_up": True} for n in range(2)]
    new = [alert(["AB"], case=f"new-{n}") for n in range(2)]
    first = result(0, seen, label=[1, 1] + [0] * 8, trained_on=10)
    text = Parsed(page(first, result(1, new, label=[1] + [0] * 9))).text
    assert "Precision with training data 75.0% 3 of 4 labelled alerts" in text
    assert "Precision on new data 50.0% 1 of 2 labelled alerts" in text
    assert "trained on 50.0% of these transactions, which raised 2 alerts" in text
    assert "Precision on new data" not in Parsed(page(first)).text


@pytest.mark.parametrize("order", [1, -1])
def test_each_alert_shows_its_stage(order):
    stages = {"arrival": "on arrival", "window": "at its window\u2019s close"}
    top, other = [*stages][::order]
    alerts = [alert(["AB"], score=0.999, stage=top), alert(["AB", "BC"], score=0.9, stage=other)]
    text = Parsed(page(result(alerts=alerts))).text
    assert f"Alerted {stages[top]}." in text
    assert f"score 0.9 {stages[other]}" in text


def test_with_only_fraud_labelled_precision_is_a_floor_and_not_a_perfect_score():
    alerts = [alert(["AB"], case=f"case-{n}") for n in range(4)]
    html = page(result(alerts=alerts, label=[1] + [-1] * 9))
    assert "Precision, at least 25.0% 1 of 4 alerts" in Parsed(html).text
    assert '<polyline class="precision"' not in html


@pytest.mark.parametrize(
    ("results", "says"),
    [
        ([], "No transactions were scored"),
        ([result(score=[])], "No transactions were scored"),
        ([result()], "No transaction has a label"),
        ([result(label=0)], "No transaction is labelled fraud"),
        ([result(score=[1.0], label=1)], "no transaction had enough evidence"),
        ([result(withheld=2)], "the budget held back all"),
    ],
)
def test_a_page_with_little_to_show_says_why(results, says):
    assert says in Parsed(page(*results)).text


def test_the_table_of_metrics():
    table = [
        {"detector": "blend", "average_precision": 0.7412, "alerts": 1200},
        {"detector": "done", "average_precision": float("nan")},
    ]
    expected = "detector average precision alerts blend 0.741 1,200 done n/a"
    assert expected in Parsed(page(result(), table=table)).text
