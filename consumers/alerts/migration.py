"""The policy's state in a released format, as today's."""

import math

from eddywatch.consumers.alerts.cases import Link
from eddywatch.consumers.alerts.cash_outs import CashOuts
from eddywatch.consumers.alerts.deferred import DeferredAlerts
from eddywatch.consumers.alerts.issued import IssuedAlerts
from eddywatch.consumers.alerts.money import UsualAmount
from eddywatch.consumers.alerts.screening import Screener
from eddywatch.models.migration import PATTERNS_1
from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER

_SIGNALS_1 = ("dyngcn", "dominant", "done", "alarm", "specae", "fdgars", "csgnn", "trees")


def upgrade_policy(state: State, index: int | None) -> State:
    """Format 1 kept no list of the alerts that had gone out, beyond those that could still get a
    verdict."""
    feedback, issued = state["feedback"], IssuedAlerts()
    issued.add((alert_id, NEVER + 1) for alert_id, *_ in feedback["raised"])
    raised = [[alert_id, keys, "", fraud] for alert_id, keys, fraud in feedback["raised"]]
    members = [[*each, math.nan, Link.PARTY] for each in state["cases"]["members"]]
    return state | {
        "feedback": feedback
        | {"signals": [*_SIGNALS_1, *PATTERNS_1], "raised": raised, "open": [], "held": []},
        "budget": state["budget"] | {"settled": [0.0, 0, index]},
        "issued": issued.state(),
        "cases": {"members": members, "alerts": [], "latest": -NEVER},
        "cash_outs": CashOuts().state(),
        "deferred": DeferredAlerts(UsualAmount()).state(),
        "chooser": {"usual": UsualAmount().state(), "in_vain": [0, 0, 0]},
        "swaps": {"left": state["swaps"]},
        "threshold": {
            "value": state["threshold"]["value"],
            "kind": {True: "probability", False: "rank"}.get(state["threshold"]["supervised"]),
        },
        "flood": {"used": 0, "block": 0},
        "screener": Screener(window_us=1).state(),
    }
