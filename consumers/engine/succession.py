"""The roster at work: its models on the shards, and the policy under the one that alerts."""

from eddywatch.consumers.alerts.policy import Policy
from eddywatch.consumers.engine.roster import Roster
from eddywatch.consumers.engine.setup import label_delay_of, memory_of
from eddywatch.consumers.engine.shard import Shard
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.transactions import Window


class Succession:
    def __init__(
        self, settings: EngineSettings, roster: Roster, shard: Shard, policy: Policy
    ) -> None:
        self._settings, self._roster, self._shard, self._policy = settings, roster, shard, policy

    def follow_roster(self) -> None:
        """Has every worker run the roster's models, on a graph with their memory."""
        running = self._roster.running
        if (memory := memory_of(self._settings, self._roster.alerting)) != self._shard.memory:
            self._shard.group.together(self._shard.remember, memory)
        delays_us = (label_delay_of(self._settings, each) for each in running if each.supervised)
        self._shard.group.each(self._shard.use, running, max(delays_us, default=0))

    def choose_model(self, window: Window, *, replaying: bool) -> None:
        """Before a window is scored. Stragglers belong to the one before, and so to its model."""
        roster, policy, model = self._roster, self._policy, self._roster.alerting
        assert model
        policy.threshold.dedicate(roster.wanted.model or model, replaying=replaying)
        if (successor := roster.successor) and not window.stragglers:
            outgoing = policy.change_model(model, successor.model, successor.strengths)
            roster.promote(successor, outgoing)
            self.follow_roster()

    def try_standbys(self) -> None:
        """Once it is scored, and before the budget has taken it in."""
        roster, shard, budget, trials = self._roster, self._shard, self._policy.budget, {}
        if pasts := {model_id: each.strengths for model_id, each in roster.standbys.items()}:
            trials = shard.group.together(shard.try_out, pasts, budget.strengths, budget.share)
        roster.record(trials, is_new_window=shard.scored.found.snapshot.elapsed > 0)
        if len(roster.standbys) != len(pasts):
            self.follow_roster()
