"""The metrics of the allow-list, the rules and the rates, and the log's lines about them."""

import logging
from collections import Counter as Counts
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine.result import Arrivals
from eddywatch.models.rules import RuleSet
from eddywatch.stream.currencies import is_iso_code
from eddywatch.stream.money import currencies_in
from eddywatch.stream.rates import Rates
from eddywatch.stream.times import HOUR_US, NEVER, now_us

OTHER_CURRENCY = "other"
"""Stands for any that is not in ISO 4217, since a record may give any text."""

TELL_FLOOD_EVERY_US = HOUR_US

logger = logging.getLogger(__name__)


@dataclass
class FileCounts:
    """What the rules and the rates made of some arrivals."""

    hits: Counts[tuple[str, str]] = field(default_factory=Counts)
    """By the rule's name and its action."""

    alerts: Counts[str] = field(default_factory=Counts)
    withheld: Counts[str] = field(default_factory=Counts)
    unrated: Counts[str] = field(default_factory=Counts)
    """By the currency."""

    def add(self, arrivals: Arrivals, rules: RuleSet, rates: Rates) -> None:
        """For arrivals that came under these."""
        actions = rules.actions if arrivals.rules else {}
        for name, count in arrivals.rules.items():
            self.hits[name, actions[name]] += count.hits
            self.alerts[name] += count.alerts
            self.withheld[name] += count.withheld
        if rates and len(arrivals.transactions):
            codes, places = currencies_in(arrivals.transactions)
            for code in {*codes}.difference(rates.currencies, [""]):
                shown = code if is_iso_code(code) else OTHER_CURRENCY
                self.unrated[shown] += int(np.count_nonzero(places == codes.index(code)))


class FileMetrics:
    """The metrics of the followed files. A rule has series only for as long as it is in force."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "eddywatch", registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, (), "eddywatch", registry=registry)

        self.broken = {
            name: gauge(f"{name}_broken", "1 while its file cannot be used.")
            for name in ("allow_list", "rules", "rates")
        }
        self._allowed = gauge("allow_list_entries", "Entries in the allow-list.")
        self._watched = gauge("watch_list_entries", "Accounts and entities on the watch-list.")
        self._rated = gauge("rated_currencies", "Currencies that have a rate.")
        self._hits = counter("rule_hits", "Transactions that matched.", "rule", "action")
        self._alerts = counter("rule_alerts", "Alerts that a rule raised.", "rule")
        self._withheld = counter("rule_withheld_alerts", "Alerts past a rule's limit.", "rule")
        self._unrated = counter("unrated_records", "Transactions with no rate.", "currency")
        self._unrated.labels(OTHER_CURRENCY)
        self._actions: dict[str, str] = {}
        self._told_flood_us: dict[str, int] = {}
        self._told_unrated: set[str] = set()
        self._has_shown = False
        self._show_rules(RuleSet().actions)

    def show(self, allowed: AllowList, rules: RuleSet, rates: Rates) -> None:
        """Once these are in force, and that is committed."""
        if allowed.allow or rules or rates or self._has_shown:
            logger.info(
                "In force: allow-list entries %d, rules %d, watch-list entries %d, currencies %d",
                *(len(allowed.allow), len(rules.rules), rules.watched, len(rates.currencies)),
            )
            self._has_shown = True
        self._allowed.set(len(allowed.allow))
        self._watched.set(rules.watched)
        self._rated.set(len(rates.currencies))
        self._show_rules(rules.actions)
        self._told_unrated -= {*rates.currencies}

    def count(self, counts: FileCounts) -> None:
        for (name, action), hits in counts.hits.items():
            if self._actions.get(name) == action:
                self._hits.labels(name, action).inc(hits)
        for name in counts.alerts.keys() & self._actions.keys():
            self._alerts.labels(name).inc(counts.alerts[name])
            self._withheld.labels(name).inc(counts.withheld[name])
            if counts.withheld[name]:
                self._tell_flood(name)
        for currency, count in counts.unrated.items():
            self._unrated.labels(currency).inc(count)
        if new := sorted(counts.unrated.keys() - self._told_unrated):
            logger.warning("--rates lacks %s, so each is judged on its own.", ", ".join(new))
            self._told_unrated.update(new)

    def _show_rules(self, actions: Mapping[str, str]) -> None:
        for name, action in self._actions.items() - actions.items():
            self._hits.remove(name, action)
        for name in self._actions.keys() - actions.keys():
            self._alerts.remove(name)
            self._withheld.remove(name)
            self._told_flood_us.pop(name, None)
        for name, action in actions.items():
            self._hits.labels(name, action)
            self._alerts.labels(name)
            self._withheld.labels(name)
        self._actions = dict(actions)

    def _tell_flood(self, name: str) -> None:
        if abs(now_us() - self._told_flood_us.get(name, NEVER)) >= TELL_FLOOD_EVERY_US:
            logger.warning("The rule %r has reached its limit, and its alerts are withheld.", name)
            self._told_flood_us[name] = now_us()
