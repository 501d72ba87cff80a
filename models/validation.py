"""Trying a model before it is trusted with a stream."""

import numpy as np
import torch

from eddywatch.models.model import Model
from eddywatch.models.scorer import Scorer
from eddywatch.stream.erasure import ErasureFilter
from eddywatch.stream.graph.live import LiveGraph
from eddywatch.stream.state import unpack
from eddywatch.stream.store.store import GraphStore
from eddywatch.stream.transactions import Transactions, Window


@torch.inference_mode()
def validate(model: Model) -> None:
    """Raises ValueError for numbers that are not finite, and whatever scoring with it raises.

    This also has its loops compiled, so that no live transaction waits for that.
    """
    if not _is_finite(unpack(model.data)):
        raise ValueError("some of its weights are not finite")
    cpu, store = torch.device("cpu"), GraphStore(model.window_us, model.memory)
    store.wait_for_labels(0)
    store.push(Window(-1, Transactions.of(["0"], ["D"], ["A"], ts_us=-1, label=1)))
    payments = Transactions.of([*"1234"], [*"ABCA"], [*"BCAD"], range(4), [100, 95, 90, np.nan])
    cut, arrival = store.push(Window(0, payments)), model.arrival_scorer()
    scorer, snapshot = Scorer(model, cpu), LiveGraph(model.window_us, cpu).advance(cut)
    if not (scored := scorer.score_if_finite(snapshot)):
        raise ValueError("its scores are not finite")
    scored.details([0])
    if arrival:
        if not arrival.score(cut.batch).fused.strength.isfinite().all():
            raise ValueError("its arrival scores are not finite")
        evidence = arrival.ensemble.evidence(cut.batch)
        for each in arrival.ensemble.detectors.values():
            each.attribute(cut.batch, evidence)
    store.erase(ErasureFilter(["A"]))


def _is_finite(value: object) -> bool:
    match value:
        case dict():
            return all(map(_is_finite, value.values()))
        case list():
            return all(map(_is_finite, value))
        case torch.Tensor() | np.ndarray() | float():
            return bool(np.isfinite(np.asarray(value)).all())
    return True
