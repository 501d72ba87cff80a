"""The user's own rules and watch-list."""

from eddywatch.models.rules.rule_set import WATCH_LIST, Rule, RuleSet

__all__ = ["WATCH_LIST", "Rule", "RuleSet"]
