"""Payments to lay over a town's windows."""

from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window
from tests.streams import Row, window_of
from tests.trained import alerts_of


def planted(windows, payments):
    """`payments` has (day, sender, receiver, amount), and they come ten minutes apart or less."""
    pause_us = min(600_000_000, DAY_US // len(payments))
    for number, window in enumerate(windows):
        rows = [
            Row(f"planted-{n}", src, dst, window.index * DAY_US + n * pause_us, amount)
            for n, (on, src, dst, amount) in enumerate(payments)
            if on == number
        ]
        extra = window_of(window.index, rows).transactions
        yield Window(window.index, Transactions.concat([window.transactions, extra]))


def ring(on, accounts, amount):
    hops = zip(accounts, [*accounts[1:], accounts[0]], strict=True)
    return [(on, src, dst, amount * 0.99**n) for n, (src, dst) in enumerate(hops)]


def planted_alerts(results):
    return [each for each in alerts_of(results) if each["transaction"]["id"].startswith("planted")]
