"""What happens upstream: which records reach which partition, and when."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from random import Random

import orjson

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.service.configuration import Configuration
from eddywatch.consumers.service.context import RefitSource
from eddywatch.consumers.settings import Settings
from eddywatch.models.rules import RuleSet
from eddywatch.stream.rates import Rates
from eddywatch.stream.reading import TransactionDecoder
from eddywatch.stream.reading.label_messages import LabelDecoder
from eddywatch.stream.times import SECOND_US
from eddywatch.stream.transactions import Window
from tests.consumers.service.simulation.cluster import Arrival
from tests.consumers.toys import LARGE, WINDOW_US, ToyEngine, ToyModel

START_US = 1_700_000_000 * SECOND_US


@dataclass
class Story:
    settings: Settings
    new_engine: Callable
    load_model: Callable
    script: list[Arrival] = field(default_factory=list)
    files: Callable = lambda now_us: Configuration()
    """What --allow-list, --rules and --rates hold at that time."""

    offered: Callable = lambda now_us: DesiredModels()
    """What --model and --shadow-model hold at that time."""

    find_model: Callable = ToyModel
    new_refits: Callable = lambda settings, metrics, now_us: RefitSource()
    is_orderly: bool = True
    """Whether all comes within the grace, so that each record has only one right window."""

    is_backlog: bool = False
    """Whether all is there before the service starts, so that there is only one right outcome."""

    def add(self, at_us, partition, message):
        value = orjson.dumps(message) if isinstance(message, dict) else message
        self.script.append(Arrival(at_us, partition, value))

    def ideal_alerts(self):
        """What the engine says to whole windows, with no service around it."""
        engine, window_us = self.new_engine(), self.settings.window
        labels = self._decoded(LabelDecoder, "labels").batch
        engine.labels.add(labels, "labels")
        self.files(self.script[0].at_us).put_in_force(engine)
        transactions = self._decoded(TransactionDecoder, "transactions").transactions
        indexes = transactions["ts_us"] // window_us
        windows = [Window(i, transactions.take(indexes == i)) for i in sorted({*indexes.tolist()})]
        return [
            alert for each in windows for result in engine.push(each) for alert in result.alerts
        ]

    def _decoded(self, decoder, topic):
        times_us, _, values = zip(*(each for each in self.script if topic in each[1]), strict=True)
        kafka_us = [time_us // 1000 * 1000 for time_us in times_us]
        return decoder(self.settings).decode(values, [""] * len(values), kafka_us)


def toy_story(seed, amounts=(1, LARGE)):
    """Bursts and lulls. Odd seeds add late records, wrong clocks and edits to the three files.

    Two seeds in three change models, from a cold start or not, and go back to some.
    """
    random = Random(seed)
    interval = random.choice(["0s", "15s", "1m"])
    times = {"window": "10s", "grace": "2s", "idle_timeout": "3s", "checkpoint_interval": interval}
    settings = Settings(**times, scores_topic="scores" if seed % 5 else None)
    story = Story(settings, ToyEngine, ToyModel.load, is_orderly=seed % 2 == 0)
    partitions, now_us = random.randint(1, 4), START_US
    off_by_s = [0] if story.is_orderly else [0] * 12 + [-8, -40, -9000, 60, 9000]
    for number in range(80):
        now_us += random.randrange(2 * SECOND_US) + (random.random() < 0.02) * 3 * WINDOW_US
        ts_us = now_us + random.choice(off_by_s) * SECOND_US
        paid = {"id": f"t{number}", "src": "A", "dst": "B", "ts": ts_us}
        paid["amount"] = random.choice(amounts)
        for _ in range(random.choice([1] * 9 + [2])):  # a producer that tries again
            partition = f"transactions:{random.randrange(partitions)}"
            story.add(now_us + random.randrange(settings.grace), partition, paid)
        if random.random() < 0.1:
            junk = random.choice([b"{", None, {"src": "A"}])
            story.add(now_us, random.choice([partition, "labels:0"]), junk)
        if number == 40 or (number > 10 and random.random() < 0.2):
            story.add(now_us, f"labels:{random.randrange(2)}", _toy_label(random, number, ts_us))
    if not story.is_orderly:
        story.files = lambda now_us: _toy_files(now_us // (2 * WINDOW_US) % 30)
    if seed % 3:
        models = [None, None, *map(ToyModel, "ABC")]
        phases = [DesiredModels(random.choice(models), random.choice(models)) for _ in range(6)]
        if seed % 3 == 1:
            phases[0] = DesiredModels(ToyModel("A"))
        story.offered = in_turn(phases, START_US, random.choice([1, 2, 3]) * WINDOW_US)
    return story


def in_turn(phases, start_us, each_us):
    return lambda now_us: phases[min((now_us - start_us) // each_us, len(phases) - 1)]


def _toy_label(random, number, ts_us):
    about = f"t{random.randrange(number)}"
    message = random.choice([{"alert_id": about}, {"id": about, "src": "A", "dst": "B"}])
    label_ts = random.choice([None, ts_us + random.randint(-9 * SECOND_US, 30 * SECOND_US)])
    return message | {"label": random.randint(0, 1), "label_ts": label_ts}


@cache
def _toy_files(turn):
    """They change at different turns, and the rules and the rates are sometimes unset."""
    entry = {"reason": "known", "expires": "2100-01-01"}
    allowed = [entry | {"account": f"t{number}"} for number in range(turn // 2 % 5, 80, 5)]
    rules = '[[watch]]\naccount = "M"\nreason = "mule"\n' * (turn % 3)
    rates = ["", "currency,rate\nEUR,1", "currency,rate\nEUR,1\nUSD,0.9"][turn // 3 % 3]
    return Configuration(AllowList(allow=allowed), RuleSet.parse(rules), Rates.parse(rates))
