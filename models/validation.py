"""Trying a model before it is trusted with a stream."""

import numpy as np
import torch

from eddywatch.models.model import Model
from eddywatch.models.scorer import Scorer
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.state import unpack
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.transactions import Transactions, Window


@torch.inference_mode()
def validate(model: Model) -> None:
    """Raises ValueError for numbers that are not finite, and whatever scoring with it raises."""
    if not _is_finite(unpack(model.data)):
        raise ValueError("some of its weights are not finite")
    cpu, senders = torch.device("cpu"), ["A", "B", "C", "A"]
    payments = Transactions.of([*"1234"], senders, [*"BCAD"], range(4), [100, 95, 90, np.nan])
    cut = GraphStore(model.window_us, model.memory).push(Window(0, payments))
    snapshot, arrival = LiveGraph(model.window_us, cpu).advance(cut), model.arrival_scorer()
    if not Scorer(model, cpu).score_if_finite(snapshot):
        raise ValueError("its scores are not finite")
    if arrival and not arrival.score(cut.batch).fused.strength.isfinite().all():
        raise ValueError("its arrival scores are not finite")


def _is_finite(value: object) -> bool:
    match value:
        case dict():
            return all(map(_is_finite, value.values()))
        case list():
            return all(map(_is_finite, value))
        case torch.Tensor() | np.ndarray() | float():
            return bool(np.isfinite(np.asarray(value)).all())
    return True
