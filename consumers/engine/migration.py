"""An engine's state in a released format, as today's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import pad

from eddywatch.consumers.alerts.migration import upgrade_policy
from eddywatch.models.migration import upgrade_scorer
from eddywatch.stream.edges import Edges
from eddywatch.stream.features.accounts import CLOCKS, SUMS
from eddywatch.stream.labels import LabelBatch, Labels, Verdict
from eddywatch.stream.state import State

FORMAT = 2

_SUMS = (
    "count",
    "log_amount",
    "log_amount_squared",
    "count_lately",
    "new",
    "new_lately",
    "new_now",
    "fraud",
    "fraud_lately",
)
"""An account's sums in format 1."""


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
        "device": {"sizes": [], "has_moved": False},
        "runner": upgrade_runner(state["shard"]),
        "labels": {"": waiting.to_bytes()} if waiting else {},
        "unmatched": [],
        "policy": upgrade_policy(policy, graphs[0]["replicated"]["counts"][0]),
        "rates": "",
        "warm_up": state["warm_up"],
        "screening": [None, 0, None],
        "refitter": {"schedule": [], "recent": None},
        "rollout": rollout | {"desired": rollout["wanted"]},
    }


def upgrade_runner(state: State) -> State:
    """From format 1, whose graph held what is now the store's too, and no sum of failures."""
    graph = state["graph"]
    index, _, limit, admitted = graph["replicated"]["counts"]
    return {
        "graph": {
            "replicated": {
                "counts": [index, limit, admitted, True],  # it may know of fraud
                "arrivals": graph["replicated"]["arrivals"],
            },
            "accounts": _upgrade_accounts(graph["accounts"]),
            "frames": [
                {"keys": each["keys"], "padded": pad(each["values"], (0, 0, 1, 0))}
                for each in graph["frames"]
            ],
            "edges": {name: graph["live"]["edges"][name] for name in Edges.__dataclass_fields__},
        },
        "scorers": {model_id: upgrade_scorer(each) for model_id, each in state["scorers"].items()},
    }


def _upgrade_accounts(saved: State) -> State:
    sums = pad(saved["sums"], (0, 0, 0, 1))[:, [(*_SUMS, "failed").index(name) for name in SUMS]]
    return saved | {"sums": sums, "clocks": torch.stack([saved[name] for name in CLOCKS], 1)}
