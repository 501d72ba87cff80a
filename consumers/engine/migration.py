"""An engine's state in a released format, as today's."""

import numpy as np

from eddywatch.consumers.alerts.issued import IssuedAlerts
from eddywatch.models.migration import PATTERNS_1, upgrade_scorer
from eddywatch.stream.keys import payment_key
from eddywatch.stream.labels import LabelBatch, Labels, Verdict
from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER

FORMAT = 2

_SIGNALS_1 = ("dyngcn", "dominant", "done", "alarm", "specae", "fdgars", "csgnn", "trees")


def upgrade_engine(state: State) -> State:
    """Format 1 queued labels in the graph and verdicts in the policy, and kept no list of the
    alerts that had gone out, beyond those that could still get a verdict."""
    if "format" in state:
        return state
    policy, rollout = state["policy"], state["roster"]
    feedback, issued = policy["feedback"], IssuedAlerts()
    issued.add((alert_id, NEVER + 1) for alert_id, *_ in feedback["raised"])
    known_us, ids, fraud, *ends = state["shard"]["graph"]["replicated"]["labels"]["waiting"].numpy()
    labels = Labels(ids, np.stack(ends), fraud.astype(bool), known_us)
    waiting = LabelBatch.of(labels, [Verdict(*each) for each in feedback["waiting"]])
    feedback = feedback | {"signals": [*_SIGNALS_1, *PATTERNS_1]}
    return {
        "format": 2,
        "runner": upgrade_runner(state["shard"]),
        "labels": {"": waiting.to_bytes()} if waiting else {},
        "policy": policy | {"feedback": feedback, "issued": issued.state()},
        "warm_up": state["warm_up"],
        "rollout": rollout | {"desired": rollout["wanted"]},
    }


def upgrade_runner(state: State) -> State:
    """From format 1, which told payments apart by their ids alone, and knew only the live ones."""
    replicated = dict(state["graph"]["replicated"])
    ledger = replicated.pop("labels")["ledger"]
    keys, order = payment_key(ledger["keys"], *ledger["ends"].T).sort()
    replicated["ledger"] = {name: rows[order] for name, rows in ledger.items()} | {"keys": keys}
    return {
        "graph": state["graph"] | {"replicated": replicated, "seen": None},
        "scorers": {model_id: upgrade_scorer(each) for model_id, each in state["scorers"].items()},
    }
