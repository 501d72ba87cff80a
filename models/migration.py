"""Models of the released formats, as today's. A model's bytes, and so its id, stay as they are."""

from eddywatch.stream.state import State

MEMORY_DAYS_1 = 35, 35
"""The default memory of accounts and of pairs, which models of format 1 were trained with."""

PATTERNS_1 = ("cycle", "chain", "scatter_gather", "fan_in", "fan_out", "structuring")

# Format 1 did not say what it read, which was all that its release computed.
_FEATURES_1: State = {
    "views": {
        "activity": "sent_now received_now sent_live received_live sent_ever received_ever age"
        " quiet",
        "amounts": "paid_now earned_now paid_live earned_live usual_paid usual_earned",
        "counterparties": "new_receivers_now new_senders_now new_receivers_lately"
        " new_senders_lately new_receivers_ever new_senders_ever neighbours",
    },
    "account_fraud": "fraud_sent_ever fraud_received_ever fraud_sent_lately fraud_received_lately"
    " fraud_share_sent_ever fraud_share_received_ever fraud_share_sent_lately"
    " fraud_share_received_lately",
    "edge_behaviour": "amount refund self_transfer common_neighbours amount_for_sender"
    " amount_for_receiver sender_pause receiver_pause first_contact pair_before reverse_before"
    " pair_now reverse_now pair_pause amount_for_pair",
    "edge_fraud": "pair_fraud reverse_fraud",
}
_DRIFT_FEATURES_1 = (
    "amount refund self_transfer common_neighbours amount_for_sender amount_for_receiver"
    " sender_pause receiver_pause pair_now reverse_now pair_pause"
)


def upgrade_model(state: State) -> State:
    """Format 1 had a fixed slot for each kind of detector, recorded no memory, and had no
    arrival pass."""
    if "format" in state:
        return state
    threshold = state["reporting_threshold"]
    patterns = PATTERNS_1 if threshold else ()
    weights = {each["detector"]: each | _inputs_of(each) for each in state["static"]}
    weights |= {name: {} for name in patterns}
    weights["trees"] = {"text": state["trees"], "patterns": patterns, "profiles": {}}
    weights["dyngcn"] = dict(zip(("architecture", "tensors"), state["dyngcn"] or (), strict=False))
    weights["dyngcn"]["profiles"] = {}
    options = {"structuring": {"threshold": threshold}}
    edges, trained = state["histograms"]
    return {
        "format": 2,
        "window_us": state["window_us"],
        "label_delay_us": state["label_delay_us"],
        "memory": None,
        "features": _split(_FEATURES_1),
        "fields": [],
        "scaler": state["scaling"],
        "detectors": {
            name: {"options": options.get(name, {}), "weights": weights[name]}
            for name in state["signals"]
        },
        "calibration": _calibration(state["tails"]),
        "logistic": state["logistic"],
        "planted": None,
        "arrival": None,
        "fingerprint": None,
        "refit_of": None,
        "drift": {"features": _DRIFT_FEATURES_1.split(), "edges": edges, "trained": trained},
    }


def upgrade_scorer(state: State) -> State:
    """A `Scorer`'s state, from format 1."""
    gru = dict(zip(("first", "second"), state["panel"]["evolution"], strict=False))
    ensemble = {
        "replicated": {"dyngcn": gru} if gru else {},
        "baselines": state["panel"]["baselines"],
    }
    return {"ensemble": ensemble, "fusion": _calibration(state["tails"]), "drift": state["drift"]}


def _inputs_of(static: State) -> State:
    """A supervised static detector read known fraud too."""
    names = " ".join([*_FEATURES_1["views"].values(), _FEATURES_1["account_fraud"]]).split()
    return {"inputs": names[: static["features"]]}


def _calibration(tails: list[object]) -> State:
    return dict(zip(("signals", "vote"), tails, strict=True))


def _split(names: State) -> State:
    return {
        key: _split(each) if isinstance(each, dict) else each.split() for key, each in names.items()
    }
