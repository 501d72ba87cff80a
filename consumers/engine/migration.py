"""An engine's state in a released format, as today's."""

from collections.abc import Sequence

import numpy as np

from eddywatch.consumers.alerts.issued import IssuedAlerts
from eddywatch.models.migration import PATTERNS_1, upgrade_scorer
from eddywatch.stream.edges import Edges
from eddywatch.stream.labels import LabelBatch, Labels, Verdict
from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER

FORMAT = 2

_SIGNALS_1 = ("dyngcn", "dominant", "done", "alarm", "specae", "fdgars", "csgnn", "trees")


def upgrade_engine(state: State, others: Sequence[State] = ()) -> State:
    """Format 1 had no store, and queued labels in the graph and verdicts in the policy.

    In place of a `store`, the result has the `released_graphs` to rebuild one from.

    Args:
        others: The `shard` of each other worker, if several saved it.
    """
    if "format" in state:
        return state
    policy, rollout = state["policy"], state["roster"]
    graphs = [each["graph"] for each in (state["shard"], *others)]
    known_us, ids, fraud, *ends = graphs[0]["replicated"]["labels"]["waiting"].numpy()
    labels = Labels(ids, np.stack(ends), fraud.astype(bool), known_us)
    waiting = LabelBatch.of(labels, [Verdict(*each) for each in policy["feedback"]["waiting"]])
    return {
        "format": 2,
        "store": None,
        "released_graphs": graphs,
        "arrival": {},
        "runner": upgrade_runner(state["shard"]),
        "labels": {"": waiting.to_bytes()} if waiting else {},
        "unmatched": [],
        "policy": _upgrade_policy(policy, graphs[0]["replicated"]["counts"][0]),
        "warm_up": state["warm_up"],
        "refitter": {"schedule": [], "recent": None},
        "rollout": rollout | {"desired": rollout["wanted"]},
    }


def upgrade_runner(state: State) -> State:
    """From format 1, whose graph held what is now the store's too."""
    graph = state["graph"]
    index, _, limit, admitted = graph["replicated"]["counts"]
    return {
        "graph": {
            "replicated": {
                "counts": [index, limit, admitted],
                "arrivals": graph["replicated"]["arrivals"],
            },
            "accounts": graph["accounts"],
            "frames": graph["frames"],
            "edges": {name: graph["live"]["edges"][name] for name in Edges.__dataclass_fields__},
        },
        "scorers": {model_id: upgrade_scorer(each) for model_id, each in state["scorers"].items()},
    }


def _upgrade_policy(state: State, index: int | None) -> State:
    """Format 1 kept no list of the alerts that had gone out, beyond those that could still get a
    verdict."""
    feedback, issued = state["feedback"], IssuedAlerts()
    issued.add((alert_id, NEVER + 1) for alert_id, *_ in feedback["raised"])
    raised = [[alert_id, keys, "", fraud] for alert_id, keys, fraud in feedback["raised"]]
    return state | {
        "feedback": feedback
        | {"signals": [*_SIGNALS_1, *PATTERNS_1], "raised": raised, "open": []},
        "budget": state["budget"] | {"settled": [0.0, 0, index]},
        "issued": issued.state(),
        "cases": state["cases"] | {"recent": [], "latest": -NEVER},
        "chooser": {"swaps": state["swaps"], "in_vain": [0, 0, 0]},
    }
