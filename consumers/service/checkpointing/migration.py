"""Checkpoints of the released formats, as today's."""

import numpy as np

from eddywatch.consumers.engine.migration import upgrade_engine, upgrade_runner
from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER


def upgrade_checkpoint(state: State) -> State:
    """Format 1 kept labels from the topic, the allow-list and a cold start's records beside the
    engine. The last two were copies."""
    if "buffer" in state:
        return state
    windower, engine = state["windower"], upgrade_engine(state["engine"])
    # For each partition it had a watermark and the last few timestamps, with NEVER for none yet.
    recent = {name: np.array(ts_us) for name, (_, ts_us) in windower["clocks"].items()}
    buffer = windower | {
        "held": state["share"]["open"],
        "timestamps": {name: ts_us[ts_us != NEVER] for name, ts_us in recent.items()},
        "snapshot_until": NEVER,
    }
    engine["labels"] |= state["labels"]
    kept = {name: state[name] for name in ("origin", "journal_offset", "workers", "token")}
    return kept | {"mapping_check": None, "buffer": buffer, "engine": engine}


def upgrade_part(state: State) -> State:
    if "runner" in state:
        return state
    return {"held": state["share"]["open"], "runner": upgrade_runner(state["engine"]["shard"])}
