"""The `demo` command: the real service, on a local broker, fed by the simulator."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from eddywatch.consumers.cli.screen import print_alert, say, show_logs
from eddywatch.consumers.engine import STAGES, Engine
from eddywatch.consumers.engine.warm_up import ENOUGH_WINDOWS
from eddywatch.consumers.kafka.broker import BrokerUnavailable, local_broker
from eddywatch.consumers.kafka.follow import follow
from eddywatch.consumers.kafka.publish import Publisher
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.metrics.server import serving
from eddywatch.consumers.service.serving import serve
from eddywatch.consumers.settings import Settings
from eddywatch.consumers.systems import refuse_on_windows
from eddywatch.consumers.workers.signals import stop_on_signals, wait_for
from eddywatch.stream.simulator.simulation import simulate
from eddywatch.stream.times import DAY_US, now_us
from eddywatch.stream.transactions import Transactions, Window

_TOWN = {"people": 500, "days": 730, "scheme_rate": 1.5, "window": "1d", "alert_rate": 0.005}
_SECONDS_A_DAY = 1.0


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
    def publish() -> None:
        with Publisher(settings) as publisher:
            for day in _days(settings, stop):
                publisher.send(day)

    def show() -> None:
        for alert in follow(settings, stop):
            print_alert(alert)

    tasks: list[Callable[[], None]] = [publish, show, lambda: serve(settings, stop)]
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
    engine = Engine(settings, DAY_US, None, timer=metrics.timer)
    with serving(metrics, settings.metrics_host, settings.metrics_port):
        for day in _days(settings, stop):
            metrics.count_input(len(day), 0, [])
            metrics.health.beat("scoring")
            for result in engine.push(Window(int(day["ts_us"][0]) // DAY_US, day)):
                metrics.count_result(result)
                for alert in result.alerts:
                    print_alert(alert)
            model_id = engine.model.id if engine.model else None
            metrics.show_model(model_id, str(engine.device), engine.warm_up_progress)


def _days(settings: Settings, stop: threading.Event) -> Iterator[Transactions]:
    """The last two years: at once for the warm-up, and then at a pace that can be read."""
    say(
        f"Simulating a town of {settings.people} people, a day each second. eddywatch sees no"
        f" labels, and learns from the first {ENOUGH_WINDOWS} days. Ctrl-C stops."
    )
    start_us = now_us() - (settings.days + 1) * DAY_US
    for number, day in enumerate(simulate(settings, settings.seed, start_us)):
        if stop.wait(_SECONDS_A_DAY if number > ENOUGH_WINDOWS + 5 else 0):
            return
        yield day.transactions.without_labels()
