import io
import re
import subprocess
import sys
from base64 import b64encode
from hashlib import sha256
from html.parser import HTMLParser

import pytest

from eddywatch.consumers.report.page import is_report
from tests.consumers.report.samples import SHAPES, alert, of_topics, page, result, withheld


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.parts = [], []
        self.feed(re.sub(r"<(style|script)>.*?</\1>", "", html, count=2, flags=re.DOTALL))
        self.text = " ".join(" ".join(self.parts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.parts.append(data)


def page_naming(name):
    ring = alert([(name, "B"), ("B", "C"), ("C", name)], case=name, typology=name)
    moved_on = [{"to": name, "amount": 5.0, "ids": [name]}]
    funds = {"account": name, "as_of": "1970-01-01T09:00:00Z", "received": 9.0, "remaining": 4.0}
    ring |= {"funds": funds | {"moved_on": moved_on}, "amount_currency": name}
    ring["recent"] = alert([(name, name)], case=f"{name}!")["evidence"]
    held_back = [withheld(alert([(name, name)], case=name), cause=name)]
    table = [{"detector": name, name: 0.5}]
    return page(result(alerts=[ring], held_back=held_back), title=name, table=table)


def test_the_page_needs_nothing_else_and_its_policy_admits_only_its_own_style_and_script():
    alerts = [alert(pairs, code, case=code) for code, pairs in SHAPES.items()]
    html = page(result(alerts=alerts, label=[1, 0, -1, 1, 0] * 2))
    allowed = ""
    for tag in "style", "script":
        (source,) = re.findall(f"<{tag}.*?>(.*?)</{tag}>", html, re.DOTALL)
        allowed += f" {tag}-src 'sha256-{b64encode(sha256(source.encode()).digest()).decode()}';"
    assert f"default-src 'none';{allowed}" in html
    assert not re.search(r'<link|url\(|@import|\s(src|style|on\w+)=|href="(?!#)', html)
    assert html.count('<svg class="graph') == 2 * len(SHAPES)  # in the list, and featured


def test_every_case_is_listed_with_its_evidence_and_only_the_largest_are_drawn(monkeypatch):
    monkeypatch.setattr("eddywatch.consumers.report.page.MOST_DRAWN", 3)
    monkeypatch.setattr("eddywatch.consumers.report.page.MOST_DETAILED", 38)
    alerts = [alert(["AB"], case=f"case-{n}", amount=10.0 + n) for n in range(40)]
    (listed,) = re.findall(
        '<table class="cases".*class="pager', of_topics(*alerts).html(), re.DOTALL
    )
    assert re.findall(r"<small>case-(\d+)", listed) == [str(n) for n in range(39, -1, -1)]
    assert re.findall(r"<td>case-(\d+)/0", listed) == [str(n) for n in range(39, 1, -1)]
    assert listed.count('<svg class="graph') == 3


def test_a_case_shows_roles_funds_recent_dealings_and_rarity_but_no_score():
    moved_on = [{"to": "C", "amount": 4000.0, "ids": ["t9"]}]
    funds = {"account": "M", "as_of": "1970-01-01T09:00:00Z", "received": 4200, "remaining": 200}
    scam = alert(["VM"], "scam", suspect="M", roles={"M": "mule", "V": "victim"}, one_in=41_000)
    scam |= {"funds": funds | {"moved_on": moved_on}, "probability": 0.99999}
    scam["recent"] = alert([("M", "Grocer")], case="other")["evidence"]
    text = Parsed(of_topics(scam).html()).text
    assert "950.00 Scam case-1 M mule V likely victim" in text
    assert "1 in 41,000 over 99% likely fraud Open" in text
    assert "Received by M 4,200.00 Sent on to C 4,000.00 Still there 200.00" in text
    assert re.search("Recent dealings of M : 1 other transaction .* Grocer", text)
    assert "0.99" not in text


def test_a_report_from_the_topics_sums_up_verdicts_and_what_stayed_withheld():
    fraud, clean, late, *held = (alert(["AB"], case=f"c{n}", amount=10.0**n) for n in range(5))
    held_back = [*map(withheld, [late, held[0], held[0]]), withheld(held[1], "case_limit")]
    report = of_topics(
        fraud, clean, late, held_back=held_back, verdicts=[(fraud, True), (clean, False)]
    )
    text = Parsed(report.html()).text
    assert "Money flagged 111.00" in text
    assert "Cases 3 from 3 alerts Withheld 2 had" in text
    assert "Fraud 1 1.00 Clean 1 10.00 Open 1 100.00" in text
    assert "The budget was spent 1 1,000.00" in text
    assert "Its case had alerts enough 1 10,000.00" in text
    assert "Precision" not in text


def test_a_report_from_the_topics_does_not_wait_for_torch():
    program = "import sys, eddywatch.consumers.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_page_is_known_again_whatever_its_size_but_not_with_additions():
    data = page(result()).encode()
    large = data.replace(b"<main>", b"<main>" + b" " * (1 << 20))
    pages = data, large, data + b"my notes", data[:-200], b"<!doctype html>\n</html>"
    assert [is_report(io.BytesIO(each)) for each in pages] == [True, True, False, False, False]


@pytest.mark.parametrize(
    "name", ["<script>alert(1)</script>", "=cmd()", "\"' onload='x", "</noscript></svg>&lt;{{ 1 }}"]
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
    text = Parsed(page(result(7, alerts, label=labels), result(9, label=0))).text
    assert "1970-01-01 07:00:00 to 1970-01-01 10:00:00" in text
    assert "Cases 4 from 4 alerts" in text
    assert "Transactions 20 in 2 windows of 1h" in text
    assert "Labelled fraud 2 1,900.00 Labelled clean 1 950.00 Open 1 950.00" in text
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


def test_each_alert_shows_when_it_was_raised():
    held = alert(["AB", "BC", "CD"], stage="window", held_until="1970-01-03T00:00:00Z")
    text = Parsed(of_topics(alert(["AB"]), alert(["AB", "BC"], stage="window"), held).html()).text
    assert "alert:case-1/0 · on arrival" in text
    assert "alert:case-1/1 · at its window\u2019s close" in text
    assert "alert:case-1/2 · held back until 1970-01-03 00:00:00" in text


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
        ([result(held_back=[withheld(alert(["AB"]))])], "all that had the evidence was withheld"),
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
