"""For each code of reason, a check of its figures against its evidence and the history."""

import itertools
import re
from collections import Counter
from datetime import datetime
from statistics import median

from eddywatch.models.explain.facts import MOST_SHOWN
from eddywatch.models.explain.wording import listed, money
from eddywatch.stream.store.edge import DUST

UNITS_S = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}


def seconds(record):
    return datetime.fromisoformat(record["ts"]).timestamp()


def total(legs):
    return money(sum(leg["amount"] for leg in legs))


def in_parts(hops):
    """Each hop is a list of its parts."""
    legs = [leg for hop in hops for leg in hop]
    return total(legs) + f" in {len(legs)} parts" * (len(legs) > len(hops))


def hops_of(legs):
    hops = {}
    for leg in legs:
        hops.setdefault((leg["src"], leg["dst"]), []).append(leg)
    return sorted(hops.values(), key=lambda hop: legs.index(hop[-1]))


def stated_s(text, lead="within"):
    """The least and the most that a span can have been before it was rounded up."""
    number, unit = re.search(rf"{lead} ([\d,]+) (second|minute|hour|day)", text).groups()
    return (int(number) - 1) * UNITS_S[unit], int(number) * UNITS_S[unit]


def check_span(text, legs):
    least_s, most_s = stated_s(text)
    assert least_s <= max(map(seconds, legs)) - min(map(seconds, legs)) <= most_s


def known_to(alert, records):
    """Of an account's transactions, those that had come by the time of this alert."""
    if alert["stage"] == "arrival":
        return records[: records.index(alert["transaction"]) + 1]
    return [each for each in records if seconds(each) < seconds({"ts": alert["window"]["end"]})]


def before(record, records):
    return records[: records.index(record)]


def check_trail(text, legs, alert, past):
    hops = hops_of(legs)
    for came, left in itertools.pairwise(hops):
        assert came[0]["dst"] == left[0]["src"]
        sums = ((hop[-1]["amount"], sum(leg["amount"] for leg in hop)) for hop in (left, came))
        assert any(0.7 <= paid / received <= 1.05 for paid, received in itertools.product(*sums))
    is_closed_ring = "returned to" in text and alert["stage"] == "window"
    assert alert["transaction"] in (legs if is_closed_ring else legs[-1:])
    assert legs[-1]["ts"] < alert["window"]["end"]
    assert f"through {listed([hop[0]['src'] for hop in hops[1:]])}" in text
    assert "returned to" not in text or legs[0]["src"] == legs[-1]["dst"]
    assert in_parts(hops[-1:]) in text
    check_span(text, legs)


def check_pass_through(text, legs, alert, past):
    receipt, *payments = hops_of(legs)
    source, mule = receipt[0]["src"], receipt[0]["dst"]
    assert {hop[0]["src"] for hop in payments} == {mule}
    assert text.startswith(f"{mule} received {in_parts([receipt])} from {source},")
    assert f"sent {in_parts(payments)} on to" in text
    assert all(hop[0]["dst"] in text for hop in payments)
    if "a new sender" in text:
        check_strange(receipt[0], past)
    check_span(text, legs)


def check_passed_on(text, legs, alert, past):
    receipt, *payments = legs
    assert alert["transaction"] in legs
    assert {leg["src"] for leg in payments} == {mule := receipt["dst"]}
    assert text.startswith(f"{mule} received {total([receipt])} from {receipt['src']}, and sent")
    assert f"sent {total(payments)} on to {payments[0]['dst']}" in text
    check_span(text, legs)


def check_scatter_gather(text, legs, alert, past):
    origin, spent, mules, passed, collector = re.match(
        r"(\S+) spread (.+) over (\d+) accounts, which passed (.+) on to (\S+)", text
    ).groups()
    out, back = (
        hops_of([leg for leg in legs if leg[end] == name])
        for end, name in [("src", origin), ("dst", collector)]
    )
    assert {hop[0]["dst"] for hop in out} == {hop[0]["src"] for hop in back}
    assert (in_parts(out), in_parts(back), len(back)) == (spent, passed, int(mules))
    check_span(text, legs)


def check_gather_scatter(text, legs, alert, past):
    hub = text.split()[0]
    came, left = ([leg for leg in legs if leg[end] == hub] for end in ("dst", "src"))
    assert legs == came + left
    assert f"gathered {total(came)} from {len(came)} new senders" in text
    assert f"spread {total(left)} over {len(left)} new receivers" in text
    for leg in legs:
        check_strange(leg, past)
    check_span(text, legs)


def check_strangers(text, legs, alert, past):
    hub, verb, amount, number = re.match(
        r"(\S+) (sent|received) ?(\S*) (?:to|from) (\d+) new", text
    ).groups()
    fan = [leg for leg in legs if leg["src" if verb == "sent" else "dst"] == hub]
    assert (len(fan), total(fan)) == (int(number), amount) or (len(fan), amount) == (MOST_SHOWN, "")
    check_span(text, fan)
    for leg in fan:
        check_strange(leg, past)
    if "no earlier history" in text:
        assert not before(fan[0], past[hub])
    for leg in legs:
        assert (
            leg in fan
            or f"{total([leg])} on to {leg['dst']}" in text
            or f"{total([leg])} from {leg['src']}" in text
        )


def check_strange(leg, past, dust=DUST):
    """Its two accounts had dealt in nothing but dust, for as long as a pair is remembered."""
    earlier = [each for each in before(leg, past[leg["src"]]) if each in past[leg["dst"]]]
    recent = [each for each in earlier if seconds(leg) - seconds(each) < 40 * 86_400]
    assert all(abs(each["amount"]) < dust * leg["amount"] for each in recent)


def check_structuring(text, legs, alert, past):
    assert all(7000 <= leg["amount"] < 10_000 for leg in legs)
    assert f"{len(legs)} payments just under 10,000.00" in text
    assert f"{total(legs)} in all" in text
    check_span(text, legs)


def check_first_contact(text, legs, alert, past):
    check_strange(alert["transaction"], past, dust=0)


def check_repeated(text, legs, alert, past):
    hub, verb = text.split()[:2]
    end, other = ("src", "dst") if verb == "sent" else ("dst", "src")
    assert text.startswith(f"{hub} {verb} {total(legs)} in {len(legs)} payments")
    assert {leg[end] for leg in legs} == {hub}
    others = {leg[other] for leg in legs}
    assert (f"{len(others)} new" if len(others) > 1 else f"{legs[0][other]}, a new") in text
    check_span(text, legs)
    if habit := re.search(r"its (\d+) other .* typically (\S+)", text):
        known = known_to(alert, past[hub])
        since_s = seconds(known[-1]) - stated_s(text, "the last")[1]
        own = (each for each in known if each[end] == hub != each[other] and each not in legs)
        rest = [each["amount"] for each in own if seconds(each) >= since_s and each["amount"] > 0]
        assert (len(rest), money(median(rest))) == (int(habit[1]), habit[2])


def check_payment(text, own):
    assert text.startswith(f"{own['src']} paid {total([own])} to {own['dst']}")


def check_amount(text, legs, alert, past):
    if "this stream's" in text:
        check_payment(text, own := alert["transaction"])
        typical = median(each["amount"] for records in past.values() for each in records)
        assert 0.2 < float(text.split()[-1]) / typical < 5 < own["amount"] / typical
        return
    account, verb, usual = re.search(
        r"what (\S+) usually (\w+), which is about (\S+)", text
    ).groups()
    own, usual = alert["transaction"], float(usual.replace(",", ""))
    end = "src" if verb == "sends" else "dst"
    earlier = [each for each in before(own, past[account]) if each[end] == account]
    amounts = [abs(each["amount"]) for each in earlier]
    assert min(amounts) - 0.02 <= usual <= max(amounts) + 0.02
    assert text.startswith(total([own]))
    assert own["amount"] < usual / 2.9 if "far below" in text else own["amount"] > 2.9 * usual
    assert all(leg in earlier for leg in legs)


def check_burst(text, legs, alert, past):
    account, verb, number = re.match(r"(\S+) (sent|received) (\d+) payments", text).groups()
    end = "src" if verb == "sent" else "dst"
    burst = [each for each in known_to(alert, past[account]) if each[end] == account]
    assert legs == burst[-min(int(number), MOST_SHOWN) :]
    check_span(text, burst[-int(number) :])


def check_overview(text, legs, alert, past):
    check_payment(text, own := alert["transaction"])
    account = re.search(r"\. (?:In the last \d+ \w+ )?(\S+) ", text)[1]
    recent = known_to(alert, past[account])
    if "no earlier history" in text:
        assert not before(own, recent)
        assert not any(each["text"] in text for each in alert["reasons"] if each["text"] != text)
    else:
        since_s = seconds(recent[-1]) - stated_s(text, "the last")[1]
        recent = [each for each in recent if seconds(each) >= since_s]
    if "counterpart" not in text:
        assert recent == [own]
        return
    others = {each[end] for each in recent for end in ("src", "dst")} - {account}
    sent, received = (sum(each[end] == account for each in recent) for end in ("src", "dst"))
    stated = {word: int(n) for word, n in re.findall(r" (sent|received|with) (\d+)", text)}
    assert Counter(stated) == Counter({"sent": sent, "received": received, "with": len(others)})


def check_timing(text, legs, alert, past):
    own = alert["transaction"]
    earlier = before(own, past[text.split()[0].removesuffix("'s")])
    if "no earlier history" in text:
        assert not earlier
    elif "began within" in text:
        check_span(text, [earlier[0], own])
    else:
        assert seconds(own) - seconds(earlier[-1]) >= stated_s(text, "at least")[1]


def check_haste(text, legs, alert, past):
    own, account = alert["transaction"], re.search(r"of (\S+)'s previous", text)[1]
    assert legs == before(own, past[account])[-1:]
    check_span(text, [*legs, own])


def check_cash_out(text, legs, alert, past):
    receipt, payment = legs
    assert (receipt["dst"], payment) == (payment["src"], alert["transaction"])
    received = f"{receipt['amount']:,.2f} from {receipt['src']}"
    if text != f"{payment['src']}'s receipt of {received} has alerted":
        assert f"sent {payment['amount']:,.2f} on to {payment['dst']}" in text
        assert f"receiving {received}" in text


def check_money(alert, past):
    """The accounts, the funds and the recent dealings are all as the history has them."""
    own, shown, funds = alert["transaction"], alert["evidence"], alert["funds"]
    assert [*alert["roles"]] == alert["accounts"]
    main_payee = {move["to"] for move in funds["moved_on"][:1]} if funds else set()
    in_evidence = {each[end] for each in shown for end in ("src", "dst")}
    assert main_payee <= {*alert["accounts"]} <= in_evidence | main_payee
    dealings = past[alert["accounts"][0]]
    assert all(each in dealings and each not in shown for each in alert["recent"])
    assert alert["amount_at_risk"] <= sum(max(each["amount"], 0) for each in shown) + 1e-6
    if own["amount"] > 0:
        assert min(alert["amount_at_risk"], funds["received"]) >= own["amount"] - 1e-6
        known = {each["id"]: each for each in known_to(alert, past[own["dst"]])}
        for move in funds["moved_on"]:
            paid = [known[id] for id in move["ids"]]
            assert {(each["src"], each["dst"]) for each in paid} == {(own["dst"], move["to"])}
            assert money(move["amount"]) == total(paid)


CHECKS = {
    "cycle": check_trail,
    "chain": check_trail,
    "scatter_gather": check_scatter_gather,
    "gather_scatter": check_gather_scatter,
    "pass_through": check_pass_through,
    "passed_on": check_passed_on,
    "repeated_payments": check_repeated,
    "fan_in": check_strangers,
    "fan_out": check_strangers,
    "new_senders": check_strangers,
    "new_receivers": check_strangers,
    "structuring": check_structuring,
    "first_contact": check_first_contact,
    "unusual_amount": check_amount,
    "burst": check_burst,
    "unusual_account": check_overview,
    "new_account": check_timing,
    "dormant_account": check_timing,
    "rapid": check_haste,
    "cash_out": check_cash_out,
}
