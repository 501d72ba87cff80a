"""The roster at work: its models on the shards, and the policy under the one that alerts."""

from eddywatch.consumers.alerts.policy import Policy
from eddywatch.consumers.engine.rollout import Rollout
from eddywatch.consumers.engine.runner import ModelRunner
from eddywatch.consumers.engine.setup import label_delay_of, memory_of
from eddywatch.consumers.settings import EngineSettings
from eddywatch.stream.transactions import Window


class Succession:
    def __init__(
        self, settings: EngineSettings, rollout: Rollout, shard: ModelRunner, policy: Policy
    ) -> None:
        self._settings, self._rollout, self._shard, self._policy = settings, rollout, shard, policy

    def follow_roster(self) -> None:
        """Has every worker run the roster's models, on a graph with their memory."""
        running = self._rollout.running
        if (memory := memory_of(self._settings, self._rollout.alerting)) != self._shard.memory:
            self._shard.group.together(self._shard.remember, memory)
        delays_us = (label_delay_of(self._settings, each) for each in running if each.supervised)
        self._shard.group.each(self._shard.use, running, max(delays_us, default=0))

    def choose_model(self, window: Window, *, replaying: bool) -> None:
        """Before a window is scored. Stragglers belong to the one before, and so to its model."""
        rollout, policy, model = self._rollout, self._policy, self._rollout.alerting
        assert model
        policy.threshold.dedicate(rollout.wanted.model or model, replaying=replaying)
        if (successor := rollout.successor) and not window.stragglers:
            outgoing = policy.change_model(model, successor.model, successor.strengths)
            rollout.promote(successor, outgoing)
            self.follow_roster()

    def try_standbys(self) -> None:
        """Once it is scored, and before the budget has taken it in."""
        rollout, shard, budget, trials = self._rollout, self._shard, self._policy.budget, {}
        if pasts := {model_id: each.strengths for model_id, each in rollout.standbys.items()}:
            trials = shard.group.together(shard.try_out, pasts, budget.strengths, budget.share)
        rollout.record(trials, is_new_window=shard.scored.found.snapshot.elapsed > 0)
        if len(rollout.standbys) != len(pasts):
            self.follow_roster()
