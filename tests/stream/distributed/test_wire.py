"""What workers send each other arrives as it was, and nothing else arrives at all."""

import pickle
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import get_args

import msgspec
import numpy as np
import pytest
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.consumers.engine import sharded
from eddywatch.consumers.engine.rollout import ShadowScores
from eddywatch.consumers.engine.runner import ShadowQuery
from eddywatch.consumers.service.checkpointing.parts import SavedParts
from eddywatch.consumers.service.sharded import checkpointer, heartbeat
from eddywatch.models.ensemble.details import ScoreDetails
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.model import Model
from eddywatch.models.scorer import Scorer
from eddywatch.stream.distributed import wire
from eddywatch.stream.distributed.procedures import procedures_of
from eddywatch.stream.graph.closed import ClosedWindow
from eddywatch.stream.labels import Labels, Verdict
from eddywatch.stream.transactions import Window
from tests.streams import CPU, Graph, day

PROCEDURES = {
    procedure.name: procedure
    for module in (sharded, checkpointer, heartbeat)
    for kind in vars(module).values()
    if isinstance(kind, type)
    for procedure in procedures_of(kind)
}


def plain(value):
    """Something that == compares, with types, shapes and NaN."""
    match value:
        case Tensor():
            return Tensor, plain(value.detach().numpy())
        case np.ndarray():
            return value.dtype, value.shape, value.tobytes()
        case dict():
            return type(value), {key: plain(each) for key, each in value.items()}
        case list() | tuple():
            return type(value), [plain(each) for each in value]
        case float():
            return repr(value)
    if is_dataclass(value):
        return type(value), [plain(getattr(value, each.name)) for each in fields(value)]
    return type(value), value


def sent(value, expected):
    return wire.decode(wire.encode(value), expected)


@pytest.fixture(scope="module")
def examples(labelled_model):
    """For each type that a procedure takes or gives, a full value and an empty one."""
    window = day(0, "A>B 1000", "B>C 990", "C>A 980", "A>D")
    window = Window(window.index, window.transactions.with_columns(label=np.int8([1, 0, 1, -1])))
    (graph := Graph()).store.wait_for_labels(0)
    scored, rows = Scorer(labelled_model, CPU).score(graph.advance(window)), [0, 1, 2, 3]
    cuts = [*map(graph.store.push, [day(1, "A>B 5", "E>A"), day(2)])]
    assert cuts[0].changes
    past = StreamingECDF.of(torch.arange(9.0)[None])
    shadows = {"abc": ShadowScores(past.counts, [3, 2, 1]), "def": None}
    return {
        type(None): (None, None),
        bool: (True, False),
        int: (-(2**63), 0),
        str: ("é🦈", ""),
        bytes: (b"\0\xff", b""),
        list[int]: ([-(2**63), 2**63 - 1], []),
        list[str]: (["cycle"], []),
        dict[int, str]: ({-(2**63): "amounts"}, {}),
        Tensor: (scored.contexts(rows, ["cycle"]), torch.zeros(0, 2, 5)),
        dict[str, Tensor]: ({labelled_model.id: torch.rand(2, 9)}, {}),
        Sequence[Model]: ([labelled_model], []),
        ClosedWindow: (*map(ClosedWindow.of, cuts),),
        ShadowQuery | None: (ShadowQuery({"abc": past}, past, 0.001), None),
        list[ScoreDetails]: (scored.details(rows), []),
        sharded.WindowReply | None: (sharded.WindowReply(scored.scores, shadows, b"0"), None),
        SavedParts: (SavedParts("1-a", "b", 2, True), SavedParts("", "", 1, False)),
    }


def test_the_search_finds_the_procedures_of_each_module():
    owners = {name.partition(".")[0] for name in PROCEDURES}
    assert owners >= {"runner", "window", "checkpoints", "heartbeat"}


@pytest.mark.parametrize("name", PROCEDURES)
def test_a_procedures_arguments_and_result_arrive_as_they_were(examples, name):
    procedure = PROCEDURES[name]
    returned = procedure.result
    for which, result in enumerate(examples[returned]):
        arguments = tuple(examples[kind][which] for kind in get_args(procedure.arguments))
        assert plain(sent(arguments, procedure.arguments)) == plain(arguments)
        assert plain(sent(result, returned)) == plain(result)


@pytest.mark.parametrize(
    "array",
    [
        pytest.param(np.zeros((2, 0, 3), np.float32), id="empty"),
        pytest.param(np.array(7), id="0-d"),
        pytest.param(np.arange(12).reshape(3, 4).T, id="transposed"),
        pytest.param(np.arange(12, dtype=np.int16).reshape(3, 4)[1:, ::2], id="strided"),
        pytest.param(np.array([[True, False], [False, False]]), id="bool"),
        pytest.param(np.array([np.nan, -np.inf, -0.0, 5e-324]), id="not finite"),
        pytest.param(np.array([0, 255], np.uint8), id="unsigned"),
    ],
)
def test_arrays_and_tensors_keep_their_dtype_their_shape_and_every_bit(array):
    assert plain(arrived := sent(array, NDArray[array.dtype.type])) == plain(array)
    assert arrived.flags.writeable
    assert plain(sent(tensor := torch.from_numpy(array), Tensor)) == plain(tensor)


def test_a_tensor_arrives_on_the_cpu_without_its_gradient(device):
    arrived = sent(torch.ones(1, device=device, requires_grad=True).expand(3) * 2, Tensor)
    assert (arrived.tolist(), arrived.device, arrived.requires_grad) == ([2, 2, 2], CPU, False)


def test_numpys_scalars_arrive_as_pythons():
    scalars = np.int64(-3), np.float32(0.5), np.float64("nan"), np.True_
    assert plain(sent(scalars, tuple[int, float, float, bool])) == plain((-3, 0.5, np.nan, True))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Verdict("a1", True, 5, ""), Labels),
        ({"alert_id": "a1", "fraud": True, "known_us": "5", "position": ""}, Verdict),
        ((1, 2, 3), tuple[int, int]),
        (None, ClosedWindow),
        ("text", Tensor),
        (7, NDArray[np.int64]),
        (("<i8", [3], bytes(16)), Tensor),
        (("no dtype", [1], bytes(8)), Tensor),
    ],
)
def test_a_message_of_another_type_is_refused(value, expected):
    with pytest.raises(msgspec.DecodeError):
        sent(value, expected)


def test_so_is_one_that_is_cut_short():
    with pytest.raises(msgspec.DecodeError):
        wire.decode(wire.encode(Labels.none())[:-1], Labels)


@pytest.mark.parametrize("dtype", ["O", "O,i8", "U2"])
def test_an_array_of_anything_but_numbers_is_neither_sent_nor_received(dtype):
    with pytest.raises(NotImplementedError, match="ndarray cannot be sent"):
        wire.encode(array := np.zeros(1, dtype))
    with pytest.raises(msgspec.DecodeError, match="expected an array of numbers"):
        sent((dtype, [1], bytes(array.nbytes)), np.ndarray)


class Touch:
    """Unpickling one makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickle_is_refused_and_runs_nothing(tmp_path):
    pickled = pickle.dumps(Touch(path := tmp_path / "ran"))
    for procedure in PROCEDURES.values():
        for expected in procedure.arguments, procedure.result:
            with pytest.raises(msgspec.DecodeError):
                wire.decode(pickled, expected)
    with pytest.raises(msgspec.DecodeError):
        sent(("O", [1], pickled), np.ndarray)
    with pytest.raises(NotImplementedError, match="Touch cannot be sent"):
        wire.encode(Touch(path))
    assert not path.exists()
    pickle.loads(pickled)
    assert path.exists()
