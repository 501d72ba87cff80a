"""Checkpoints of the released formats, as today's."""

from collections.abc import Sequence

import numpy as np

from eddywatch.consumers.engine.migration import upgrade_engine, upgrade_runner
from eddywatch.consumers.service.erasures import ErasureQueue
from eddywatch.stream.io.arrow import concat_tables, from_ipc, to_ipc
from eddywatch.stream.labels import SCHEMA
from eddywatch.stream.state import State
from eddywatch.stream.times import NEVER


def is_format_1(state: State) -> bool:
    return "buffer" not in state


def upgrade_checkpoint(state: State, parts: Sequence[State]) -> State:
    """From format 1, given the other workers' parts, each of which had records of its own.

    It kept labels from the topic, the allow-list and a cold start's records beside the engine. The
    last two were copies.
    """
    windower = state["windower"]
    engine = upgrade_engine(state["engine"], [part["engine"]["shard"] for part in parts])
    # For each partition it had a watermark and the last few timestamps, with NEVER for none yet.
    recent = {name: np.array(ts_us) for name, (_, ts_us) in windower["clocks"].items()}
    buffer = windower | {
        "held": [window for each in (state, *parts) for window in each["share"]["open"]],
        "timestamps": {name: ts_us[ts_us != NEVER] for name, ts_us in recent.items()},
        "snapshot_until": NEVER,
    }
    for partition, saved in state["labels"].items():  # which had fewer columns
        engine["labels"][partition] = to_ipc(concat_tables([SCHEMA.empty_table(), from_ipc(saved)]))
    kept = {name: state[name] for name in ("origin", "journal_offset", "workers", "token")}
    return kept | {
        "mapping_check": None,
        "published": np.zeros(0, np.int64),
        "buffer": buffer,
        "erasures": ErasureQueue().state(),
        "engine": engine,
    }


def runner_in(state: State) -> State:
    """The runner's state in a checkpoint or in a part, of any format."""
    if "runner" in state:
        return state["runner"]
    engine = state["engine"]
    return engine["runner"] if "runner" in engine else upgrade_runner(engine["shard"])
