"""Models that load, and cannot be used."""

from eddywatch.models.model import Model
from eddywatch.stream.state import pack, unpack


def with_infinite_scores(model):
    state = unpack(model.data)
    state["scaler"]["scale"] *= 1e30
    return Model(pack(state))
