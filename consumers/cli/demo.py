"""The `demo` command: the real service, on a local broker, fed by the simulator."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from eddywatch.consumers.cli.alert_text import print_alert
from eddywatch.consumers.cli.period import Period
from eddywatch.consumers.cli.screen import say, show_logs
from eddywatch.consumers.engine import STAGES, Engine
from eddywatch.consumers.kafka.broker import BrokerUnavailable, local_broker
from eddywatch.consumers.kafka.connecting import Admin
from eddywatch.consumers.kafka.follow import follow
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.metrics.server import serving
from eddywatch.consumers.service.serving import serve
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.systems import refuse_on_windows
from eddywatch.consumers.workers.signals import stop_on_signals, wait_for
from eddywatch.models.explain.wording import money
from eddywatch.stream.simulator.simulation import simulate
from eddywatch.stream.times import DAY_US, NEVER, now_us
from eddywatch.stream.transactions import Transactions, Window

_TOWN = {"people": 500, "days": 730, "scheme_rate": 1, "window": "1d", "alert_rate": 0.01}
"""The budget has room for the town's own schemes, so that some is left when a ring closes."""

_FIRST_DAYS = 12  # more than a warm-up takes
_SECONDS_A_DAY = 3.0  # time to read a day's alerts
_PAUSE_S = 0.5
_SMALL = 1000  # at risk. Card testing, for one, would fill the screen with cents
_AT_ONCE = 50  # transactions; a whole day at once would be taken for a backlog
_DAYS_BETWEEN_RINGS, _RING_HOPS, _RING_AMOUNT, _KEPT_AT_A_HOP = 15, 4, 48_000, 0.98


def run_demo(given: Settings, seconds: float | None) -> None:
    """Of the user's settings it takes only those that it has flags for, so that one who has
    pointed eddywatch at production can still run the demo."""
    refuse_on_windows("`eddywatch demo`")
    show_logs()
    chosen = given.model_dump(include={"device", "seed", "metrics_port"}, exclude_unset=True)
    settings = Settings.model_validate({"metrics_port": 0} | chosen | _TOWN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        try:
            address = stack.enter_context(local_broker())
        except BrokerUnavailable as error:
            say(f"{str(error).rstrip('.')}. Running the same engine without a broker.")
            _without_broker(settings, _stop_after(seconds))
        else:
            say(f"Kafka is ready on {address}.")
            state_dir = Path(stack.enter_context(TemporaryDirectory(prefix="eddywatch-demo-")))
            changes = {"bootstrap_servers": address, "state_dir": state_dir}
            _through_kafka(settings.model_copy(update=changes), _stop_after(seconds))
    say("Stopped.")


def _stop_after(seconds: float | None) -> threading.Event:
    stop = stop_on_signals()
    if seconds is not None:
        timer = threading.Timer(seconds, stop.set)
        timer.daemon = True
        timer.start()
    return stop


def _through_kafka(settings: Settings, stop: threading.Event) -> None:
    show = _Show(settings, stop)
    with closing(Admin(settings)) as admin:  # or `follow` would warn that it is missing
        admin.ensure(settings.alerts_topic)

    def publish() -> None:
        with Publisher(settings) as publisher:
            show.play(publisher.send)

    def watch() -> None:
        for alert in follow(settings, stop):
            show.print_alert(alert)

    tasks: list[Callable[[], None]] = [publish, watch, lambda: serve(settings, stop)]
    with ThreadPoolExecutor(len(tasks)) as pool:
        running = [pool.submit(task) for task in tasks]
        for each in running:
            each.add_done_callback(lambda _: stop.set())
        try:
            wait_for(stop)
        finally:
            stop.set()
    for each in running:
        each.result()


def _without_broker(settings: Settings, stop: threading.Event) -> None:
    metrics = Metrics(STAGES, (), Health(settings.stall_timeout, now_us))
    metrics.health.ready = True
    engine, show = Engine(settings, DAY_US, None, timer=metrics.timer), _Show(settings, stop)
    today = NEVER

    def take(transactions: Transactions) -> None:
        nonlocal today
        metrics.count_input(len(transactions), 0, [])
        metrics.health.beat("scoring")
        day, results, alerts = int(transactions["ts_us"][0]) // DAY_US, [], []
        if not engine.model:
            results = engine.push(Window(day, transactions))
        else:
            if NEVER < today < day:
                results = engine.push(Window(today, Transactions.concat([])))
            today, alerts = day, engine.score(transactions).alerts
        for result in results:
            metrics.count_result(result)
        alerts = [*(alert for result in results for alert in result.alerts), *alerts]
        metrics.count_alerts(alerts)
        for alert in alerts:
            show.print_alert(alert)
        model_id = engine.model.id if engine.model else None
        metrics.show_model(model_id, str(engine.device), engine.warm_up_progress)

    with serving(metrics, settings.metrics_host, settings.metrics_port):
        show.play(take)


class _Show:
    """The town's last two years, with a ring now and then that is published hop by hop."""

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings, self._stop = settings, stop
        self._published_s: dict[str, float] = {}  # the rings' payments, by their ids
        self._fraud: set[str] = set()  # the ids of all planted payments
        self._start_us = now_us() - (settings.days + 1) * DAY_US
        self._live = Period(since_us=(self._start_us // DAY_US + _FIRST_DAYS) * DAY_US)
        self._has_alerted = False

    def play(self, publish: Callable[[Transactions], None]) -> None:
        """The warm-up goes at once, and the rest at a pace that can be read."""
        settings, stop = self._settings, self._stop
        say(
            f"Simulating a town of {settings.people} people. eddywatch sees no labels, and learns"
            f" from the first {_FIRST_DAYS} days. Ctrl-C stops."
        )
        say(
            "Every later alert is shown, with the simulator's word on it: planted or false alarm."
            f" One with under {money(_SMALL)} at risk gets one line."
        )
        days = self._days()
        for day in islice(days, _FIRST_DAYS):
            publish(day)
        while not (self._has_alerted or stop.wait(_PAUSE_S)):
            pass
        for number, day in enumerate(days):
            size = min(_AT_ONCE, len(day) // _RING_HOPS)  # a ring's hop follows each of the first
            parts = [day.table.slice(start, size) for start in range(0, len(day), size)]
            has_ring = number % _DAYS_BETWEEN_RINGS == 0
            ring = [*dict.fromkeys(day["src"].tolist())][:_RING_HOPS] if has_ring else []
            for hop, part in enumerate(map(Transactions, parts), 1):
                if stop.wait(_SECONDS_A_DAY / len(parts)):
                    return
                publish(part)
                if hop <= len(ring):
                    self._publish_hop(publish, ring, hop, int(part["ts_us"][-1]))

    def print_alert(self, alert: dict[str, Any]) -> None:
        self._has_alerted = True
        if not self._live.covers((paid := alert["transaction"])["ts"]):
            return
        notes = [("planted", "green") if paid["id"] in self._fraud else ("false alarm", "yellow")]
        if alert["stage"] == "arrival" and (published_s := self._published_s.get(paid["id"])):
            latency_ms = 1000 * (time.perf_counter() - published_s)
            notes.append((f"{latency_ms:,.0f} ms after publishing", "green"))
        print_alert(alert, notes, in_full=alert["amount_at_risk"] >= _SMALL)

    def _days(self) -> Iterator[Transactions]:
        """Without their labels, which only the screen gets."""
        for day in simulate(self._settings, self._settings.seed, self._start_us):
            paid = day.transactions
            self._fraud.update(paid["id"][paid["label"] == 1])
            yield paid.without_labels()

    def _publish_hop(
        self, publish: Callable[[Transactions], None], ring: list[str], hop: int, ts_us: int
    ) -> None:
        """With a pause on either side, so that its alert stands apart from the town's."""
        src, dst = ring[hop - 1], ring[hop % len(ring)]
        id, amount = f"ring-{ts_us}-{hop}", round(_RING_AMOUNT * _KEPT_AT_A_HOP**hop, 2)
        if not self._stop.wait(_PAUSE_S):
            say(f"Publishing hop {hop} of a ring of {len(ring)}: {src} -> {dst}  {money(amount)}")
            self._fraud.add(id)
            self._published_s[id] = time.perf_counter()
            publish(Transactions.of([id], [src], [dst], ts_us, amount))
            self._stop.wait(_PAUSE_S)
