"""What the user's files put in force: the allow-list, the rules and the exchange rates."""

from dataclasses import dataclass, field
from typing import Any, Self

from eddywatch.consumers.alerts.allowing import AllowList
from eddywatch.consumers.engine import Engine
from eddywatch.consumers.service.journal import CannotResume, JournalEntry
from eddywatch.models.rules import RuleSet
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.rates import Rates


@dataclass(frozen=True)
class Configuration:
    """The contents of the three files, each of which is empty by default."""

    allowed: AllowList = field(default_factory=AllowList)
    rules: RuleSet = field(default_factory=RuleSet)
    rates: Rates = field(default_factory=Rates)

    @classmethod
    def in_force(cls, engine: Engine) -> Self:
        return cls(engine.allow_list, engine.rules, engine.rates)

    def put_in_force(self, engine: Engine) -> None:
        engine.allow(self.allowed)
        if self.rules.text != engine.rules.text:
            engine.set_rules(self.rules)
        if self.rates.text != engine.rates.text:
            engine.set_rates(self.rates)

    def changes_from(self, before: Self) -> dict[str, Any]:
        """The fields of the journal entry that leads from that one to this."""
        changes: dict[str, Any] = {}
        if self.allowed is not before.allowed and [*self.allowed.allow] != [*before.allowed.allow]:
            changes["allowed"] = self.allowed
        if self.rules.text != before.rules.text:
            changes["rules"] = self.rules.text
        if self.rates.text != before.rates.text:
            changes["rates"] = self.rates.text
        return changes

    def after(self, entry: JournalEntry, fields: Fields) -> Self:
        """With the changes that the entry records."""
        try:
            return type(self)(
                entry.allowed or self.allowed,
                self.rules if entry.rules is None else RuleSet.parse(entry.rules, fields),
                self.rates if entry.rates is None else Rates.parse(entry.rates),
            )
        except EddywatchError as error:
            cause = f"this release refuses a file that commit {entry.number} put in force"
            raise CannotResume(f"{cause} ({str(error).rstrip('.')})") from None
