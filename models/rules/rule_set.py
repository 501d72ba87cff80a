"""A file of rules and watched accounts, and what it matches in a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import rtoml
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from eddywatch.models.rules.conditions import Condition, Evaluator
from eddywatch.models.rules.inputs import inputs_of
from eddywatch.models.rules.watch_list import Sighting, WatchList
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.fields import Fields
from eddywatch.stream.state import State
from eddywatch.stream.store.batch import Batch

WATCH_LIST = "watch_list"
"""The watch-list's reason code, and its name wherever rules are counted."""

MOST_RULES = 500
"""Each adds to the time of every batch, however small."""

MOST_BYTES = 128 << 20
"""Of a file: room for the longest watch-list, with a table for each entry."""

DEFAULT_LIMIT = 1000
"""Alerts in an hour: far more than analysts can review, and under a second's work to write."""

_READS = {"attributes", "entities", "status", "failed", "src_namespace", "dst_namespace"}
_READS |= {"label", "label_ts"}  # which `Fields` checks the others against


class BadRules(EddywatchError):
    """A rule or an entry of the watch-list is refused."""


class Rule(BaseModel, frozen=True, extra="forbid", strict=True):
    """One `[[rule]]` table.

    Attributes:
        name: What alerts, reports and metrics call it.
        when: Its condition, in SQL.
        action: What a match does. It alerts, is only counted, or suppresses the models' alerts.
        limit: The most alerts that it raises in an hour of event time, or in a longer window.
    """

    name: str = Field(max_length=100, pattern=r"^[^\s\p{C}][^\p{C}]*$")
    when: str
    action: Literal["alert", "shadow", "suppress"] = "alert"
    limit: int = Field(DEFAULT_LIMIT, ge=1, le=10**9)


@dataclass(frozen=True)
class Matches:
    """What a `RuleSet` found in a batch."""

    hits: NDArray[np.bool_]
    """[rules, rows]."""

    values: pa.Table | None
    """What the conditions read, by name."""

    sightings: list[Sighting]


class RuleSet:
    """Rules and a watch-list, for `Engine.set_rules`. `RuleSet()` has none, and is false.

    Args:
        text: TOML, with `[[rule]]` and `[[watch]]` tables.
        fields: The stream's field mapping. It gives the attributes, entities and status that a
            condition may read, and the accounts' namespaces. Default: none of those.
        source: What an error calls the text.

    Raises:
        EddywatchError: If any rule or entry is bad. It says which, and why.

    Example:
        >>> text = '[[rule]]\\nname = "abroad"\\nwhen = "amount > 500 and contry <> \\'DE\\'"'
        >>> RuleSet.parse(text.replace("contry", "country"), Fields(attributes="country")).names
        ['abroad']
        >>> RuleSet.parse(text, Fields(attributes="country"))
        Traceback (most recent call last):
        eddywatch.models.rules.rule_set.BadRules: Cannot use the rules: rule 'abroad': there is no
        field 'contry'. The nearest is country. ...
    """

    def __init__(
        self, text: str = "", fields: Fields | None = None, source: str = "the rules"
    ) -> None:
        self.text, self._fields = text, fields or Fields.model_validate({})
        self.rules: list[Rule] = []
        self.conditions: list[Condition] = []
        try:
            tables = _tables_of(text)
            self.watch_list = WatchList(tables["watch"], self._fields)
            self._evaluator = Evaluator(inputs_of(self._fields)) if tables["rule"] else None
            for number, table in enumerate(tables["rule"], 1):
                self._add(number, table)
        except ValueError as error:
            raise BadRules(f"Cannot use {source}: {error}.") from None

    @classmethod
    def parse(cls, text: str, fields: Fields | None = None) -> Self:
        """From the text of a rules file."""
        return cls(text, fields)

    @classmethod
    def read(cls, path: Path | str, fields: Fields | None = None) -> Self:
        """From a rules file, in UTF-8."""
        try:
            with Path(path).open("rb") as file:
                if len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
                    raise ValueError(f"it is over {MOST_BYTES >> 20} MiB")
            text = data.decode("utf-8-sig")
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise EddywatchError(f"Cannot use the rules {path}: {cause}.") from None
        return cls(text, fields, f"the rules {path}")

    def __bool__(self) -> bool:
        return bool(self.rules or self.watched)

    @property
    def watched(self) -> int:
        """The number of accounts and entities on the watch-list."""
        return len(self.watch_list)

    @property
    def names(self) -> list[str]:
        """Those of the rules, and then `WATCH_LIST` if anything is watched."""
        return [rule.name for rule in self.rules] + [WATCH_LIST] * bool(self.watched)

    @property
    def actions(self) -> dict[str, str]:
        """What a match does, by each rule's name and for the `WATCH_LIST`."""
        return {rule.name: rule.action for rule in self.rules} | {WATCH_LIST: "alert"}

    def match(self, batch: Batch) -> Matches:
        sightings = self.watch_list.find(batch.transactions)
        if not self._evaluator:
            return Matches(np.zeros((0, len(batch)), bool), None, sightings)
        values = self._evaluator.read(batch)
        return Matches(self._evaluator.matches(values), values, sightings)

    def state(self) -> State:
        return {"text": self.text, "fields": self._fields.model_dump(include=_READS)}

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(state["text"], Fields(**state["fields"]))

    def _add(self, number: int, table: Mapping[str, Any]) -> None:
        assert self._evaluator
        try:
            _check_keys(table, [*Rule.model_fields])
            rule = Rule.model_validate(table)
            if rule.name in (WATCH_LIST, *self.names):
                raise ValueError("that name is taken")
            self.conditions.append(self._evaluator.add(rule.when))
            self.rules.append(rule)
        except ValueError as error:
            cause = str(error)
            if isinstance(error, ValidationError):
                cause = f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}"
            raise ValueError(f"rule {table.get('name') or number!r:.102}: {cause}") from None


def _tables_of(text: str) -> dict[str, list[dict[str, Any]]]:
    tables: dict[str, Any] = {"rule": [], "watch": []} | rtoml.loads(text)
    _check_keys(tables, ["rule", "watch"])
    for name, each in tables.items():
        if not (isinstance(each, list) and {*map(type, each)} <= {dict}):
            raise ValueError(
                f"expected each {name} as a table under [[{name}]], in double brackets"
            )
    if len(tables["rule"]) > MOST_RULES:
        raise ValueError(f"there are over {MOST_RULES} rules")
    return tables


def _check_keys(table: Mapping[str, Any], known: list[str]) -> None:
    for key in table:
        if key not in known:
            (near,) = get_close_matches(key, known, 1, 0)
            raise ValueError(f"there is no key {key!r}. The nearest is {near}")
