"""Stories for the real engine: a small one for each seed, and a simulated town's."""

from functools import cache, partial
from random import Random

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.service.configuration import Configuration
from eddywatch.consumers.settings import Settings
from eddywatch.models.model import Model
from eddywatch.models.rules import RuleSet
from eddywatch.models.training.fitting import train
from eddywatch.models.training.plan import Plan
from eddywatch.models.training.recipe import Recipe
from eddywatch.stream.fields import Fields
from eddywatch.stream.rates import Rates
from eddywatch.stream.times import DAY_US, HOUR_US
from eddywatch.stream.transactions import Window
from tests.consumers.service.simulation.stories import Story, in_turn
from tests.streams import FIRST, Row, window_of

DAYS, ACCOUNTS = 8, 40
DETECTORS = "arrival,cycle,trees"
FIELDS = {"attributes": "channel", "entities": "device", "failed": "declined"}
RULES = """
[[rule]]
name = "web"
when = "channel = 'web' and amount < 100"
limit = 2

[[rule]]
name = "declined"
when = "failed"
action = "shadow"

[[watch]]
device = "d{}"
reason = "stolen"
"""


def small_story(seed):
    """Eight days of random payments and rings. Odd seeds add late records, and edit the files.

    Of every five seeds, one starts cold, one changes its model, and the rest keep one model.
    One in four is a backlog, and the others erase accounts. One in three
    has whole records, with rules and rates.
    """
    random, plain, labelled = Random(seed), *_small_models()
    starts_cold, changes_model = seed % 5 == 3, seed % 5 == 4
    interval = random.choice(["0s", "2d", "4d"])
    fields = FIELDS if (is_whole := seed % 3 == 0) else {}
    settings = _settings(
        checkpoint_interval=interval, detectors=DETECTORS, alert_rate=0.3, **fields
    )
    model = None if starts_cold else random.choice([plain, labelled])
    story = _story(settings, None if changes_model else model, is_orderly=seed % 2 == 0)
    story.is_backlog = seed % 4 == 0 and not changes_model
    story.files = lambda at_us: _files(0 if story.is_orderly else at_us // (2 * DAY_US), is_whole)
    if changes_model:
        other = plain if model == labelled else labelled
        phases = [DesiredModels(model), DesiredModels(model, other), DesiredModels(other)]
        _offer(story, phases, FIRST * DAY_US, DAY_US)
    _tell(story, _days_with_rings(random, DAYS), model, random)
    for day in () if story.is_backlog else (0.5, 3.2, 5.9):
        request = {"erase": f"a{random.randrange(ACCOUNTS)}"}
        story.add(int((FIRST + day) * DAY_US), f"labels:{random.randrange(2)}", request)
    return story


def cold_story(is_backlog):
    """The same days each time, for a service that has no model. Each refit has alerts."""
    settings = _settings(checkpoint_interval="3d", detectors="arrival,cycle", alert_threshold=0.01)
    story, random = _story(settings, None, is_backlog=is_backlog), Random("cold")
    _tell(story, _days_with_rings(random, DAYS), None, random)
    return story


def town_story(windows, model):
    settings = _settings(checkpoint_interval="4d", detectors="patterns,trees", alert_rate=0.02)
    story = _story(settings, model := model.only(settings.chosen_detectors))
    _tell(story, windows, model, Random(0))
    return story


def town_with_changes(village, plain_model, labelled_model):
    """The labelled model is the shadow from day 4, is asked for on day 8, and gives way again."""
    story = town_story(windows := village[0][:40], plain_model)
    story.new_engine = partial(Engine, settings := story.settings, DAY_US, None)
    old, new = (each.only(settings.chosen_detectors) for each in (plain_model, labelled_model))
    phases = [
        DesiredModels(old),
        DesiredModels(old, new),
        *[DesiredModels(new)] * 3,
        *[DesiredModels(new, old)] * 2,
        DesiredModels(old),
    ]
    _offer(story, phases, windows[0].index * DAY_US, 4 * DAY_US)
    return story


def _settings(**options):
    times = {"window": "1d", "grace": "1h", "idle_timeout": "2h"}
    return Settings(**times, device="cpu", scores_topic="scores", **options)


def _story(settings, model, **options):
    return Story(settings, partial(Engine, settings, DAY_US, model), Model.load, **options)


def _offer(story, phases, start_us, each_us):
    story.offered = in_turn(phases, start_us, each_us)
    story.find_model = {model.id: model for each in phases for model in each.models}.get


def _tell(story, windows, model, random):
    """Chargebacks take three days, and an analyst answers in one each alert that `model` gives.

    Some chargebacks name only an id, some an id that nothing has, and some only an account.
    """
    fraud = {id for w in windows for id in w.transactions["id"][w.transactions["label"] == 1]}
    late_by_days = [0] if story.is_orderly else [0] * 20 + [2, 15]
    engine = Engine(story.settings, DAY_US, model)
    for window in windows:
        paid = window.transactions
        for record, ts_us in zip(paid.records(), paid["ts_us"].tolist(), strict=True):
            if story.settings.columns:
                record.update(_rest_of(record))
            for _ in range(random.choice([1] * 19 + [2])):  # a producer that tries again
                delay_us = random.randrange(HOUR_US) + random.choice(late_by_days) * DAY_US
                story.add(ts_us + delay_us, f"transactions:{random.randrange(3)}", record)
            if record["id"] in fraud:
                story.add(ts_us + 3 * DAY_US, "labels:0", _chargeback(record))
        results = engine.push(Window(window.index, paid.without_labels()))
        for alert in (alert for result in results for alert in result.alerts):
            is_fraud = alert["transaction"]["id"] in fraud
            verdict = {"alert_id": alert["alert_id"], "label": int(is_fraud)}
            story.add((window.index + 1) * DAY_US + random.randrange(DAY_US), "labels:1", verdict)


def _rest_of(record):
    random = Random(record["id"])
    status = random.choice(["paid"] * 9 + ["declined"] * (record["amount"] < 200))
    rest = {"channel": random.choice(["web", "shop", None]), "device": f"d{random.randrange(20)}"}
    return rest | {"status": status, "currency": random.choice(["EUR", "EUR", "CHF", "GBP"])}


def _chargeback(record):
    forms = [record] * 3 + [{"id": record["id"]}] * 3 + [{"id": "typo"}, {"account": record["dst"]}]
    return Random(record["id"]).choice(forms) | {"label": 1}


def _days_with_rings(random, days):
    """Each has twenty small payments, and six large sums that go round three accounts."""
    windows = []
    for index in range(FIRST, FIRST + days):
        payments = [
            (*(f"a{n}" for n in random.sample(range(ACCOUNTS), 2)), random.randint(5, 200), 0)
            for _ in range(20)
        ]
        for _ in range(6):
            ring = [f"m{n}" for n in random.sample(range(10 * ACCOUNTS), 3)]
            amount, at = random.randint(5000, 9000), random.randrange(len(payments))
            payments[at:at] = [(ring[n - 1], ring[n], amount, 1) for n in range(3)]
        times_us = sorted(random.sample(range(index * DAY_US, (index + 1) * DAY_US), len(payments)))
        rows = [
            Row(f"t{ts_us}", src, dst, ts_us, amount, label)
            for ts_us, (src, dst, amount, label) in zip(times_us, payments, strict=True)
        ]
        windows.append(window_of(index, rows))
    return windows


@cache
def _small_models():
    """One trained without labels, and one with."""
    windows = _days_with_rings(Random("history"), 20)
    recipe = Recipe(DAY_US, 2 * DAY_US, tuple(DETECTORS.split(",")))
    plans = (Plan.of(lambda: windows, use_labels=each) for each in (False, True))
    return [train(lambda: windows, recipe, plan) for plan in plans]


@cache
def _files(turn, is_whole):
    """The allow-list has one in twenty of the rings' accounts."""
    entry = {"reason": "known", "expires": "2100-01-01"}
    listed = range(turn % 20, 10 * ACCOUNTS, 20)
    allowed = AllowList(allow=[entry | {"account": f"m{number}"} for number in listed])
    if not is_whole:
        return Configuration(allowed)
    rules = RuleSet.parse(RULES.format(turn % 20), Fields(**FIELDS))
    return Configuration(allowed, rules, Rates.parse(f"currency,rate\nEUR,1\nCHF,1.0{turn % 3}"))
