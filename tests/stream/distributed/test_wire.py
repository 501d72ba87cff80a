"""What workers send each other arrives as it was, and nothing else arrives at all."""

import pickle
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, get_args

import msgspec
import numpy as np
import pyarrow as pa
import pytest
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddywatch.consumers.engine import sharded
from eddywatch.consumers.engine.result import Result
from eddywatch.consumers.engine.runner import ShadowQuery
from eddywatch.consumers.kafka.outcomes import RecordOutcomes, RejectedRecord, TopicOutcomes
from eddywatch.consumers.service.processor import BatchSummary, PollResult
from eddywatch.consumers.service.sharded import checkpointer, processor, serving
from eddywatch.consumers.settings import Settings
from eddywatch.models.ensemble.ecdf import StreamingECDF
from eddywatch.models.model import Model
from eddywatch.models.scored_window import ScoreDetails, Shortlist
from eddywatch.models.scorer import Scorer
from eddywatch.stream.distributed import wire
from eddywatch.stream.distributed.procedures import procedures_of
from eddywatch.stream.store.memory import GraphMemory
from eddywatch.stream.fields import MEANING
from eddywatch.stream.graph.subgraph import Subgraph
from eddywatch.stream.labels import LabelBatch, Labels, Verdict
from eddywatch.stream.reading import Fields, InputProfile, TransactionDecoder
from eddywatch.stream.times import DAY_US
from eddywatch.stream.transactions import Transactions, Window
from eddywatch.stream.windowing.buffer import RecordTimes, Trigger
from tests.streams import CPU, day, snapshots

PROCEDURES = {
    procedure.name: procedure
    for module in (sharded, checkpointer, processor, serving)
    for kind in vars(module).values()
    if isinstance(kind, type)
    for procedure in procedures_of(kind)
}
ODD_RECORDS = [
    b"\xff\xfe\x00\x80",
    b'{"src": "\\ud800", "dst": "B", "ts": 1700000000}',
    b'{"\xed\xa0\x80": 1}',
    '{"src": "é\\u0000", "dst": "🦈", "ts": "yesterday"}'.encode(),
    b'{"src": "A", "dst": "B", "ts": "01/02/2024"}',
    b"",
]


def plain(value):
    """Something that == compares, with types, shapes and NaN."""
    match value:
        case Tensor():
            return Tensor, plain(value.detach().numpy())
        case np.ndarray():
            return value.dtype, value.shape, value.tobytes()
        case pa.Table():
            return value.schema, plain(value.to_pydict())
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


def summaries():
    """Of a batch of transactions that has rejects, and of a batch of labels."""
    values = [b'{"src": "A", "dst": "B", "ts": 1700000000}', *ODD_RECORDS]
    places = [f"in:0:{offset}" for offset in range(len(values))]
    decoded = TransactionDecoder(Fields()).decode(values, places, [0] * len(values))
    rejected = [*map(RejectedRecord, decoded.rejects, (values[at] for at in decoded.rejected))]
    outcomes = RecordOutcomes(TopicOutcomes(len(values), 0, rejected), from_future={"in:0": [3]})
    times = RecordTimes(decoded.transactions["ts_us"], np.array([True]), np.array([False]))
    verdicts = LabelBatch.of(Labels.none(), [Verdict("a1", True, 5, "labels:0:1")])
    return [
        BatchSummary("in:0", outcomes, times, decoded.profile),
        BatchSummary("labels:0", RecordOutcomes(), labels=verdicts),
    ]


@pytest.fixture(scope="module")
def examples(labelled_model):
    """For each type that a procedure takes or gives, a full value and an empty one."""
    window = day(0, "A>B 1000", "B>C 990", "C>A 980", "A>D")
    window = Window(window.index, window.transactions.with_columns(label=np.int8([1, 0, 1, -1])))
    (snapshot,) = snapshots([window])
    scored, refs = Scorer(labelled_model, CPU).score(snapshot), snapshot.new.tolist()
    past = StreamingECDF.of(torch.arange(9.0)[None])
    settings = Settings(step="1h", timezone="Europe/Paris").model_dump(include={*MEANING})
    return {
        type(None): (None, None),
        bool: (True, False),
        int: (-(2**63), 0),
        float: (float("inf"), 0.0),
        str: ("é🦈", ""),
        int | None: (2**63 - 1, None),
        list[int]: ([-(2**63), 2**63 - 1], []),
        list[str]: (["cycle"], []),
        set[str]: ({"in:0", "in:1"}, set()),
        dict[str, int]: ({"in:0": 2**40}, {}),
        dict[int, str]: ({-(2**63): "amounts"}, {}),
        dict[str, list[int]]: ({"in:0": [3, 4]}, {}),
        dict[str, Any]: (settings, {}),
        NDArray[np.int64]: (window.transactions["ts_us"], np.zeros(0, np.int64)),
        Tensor: (scored.contexts(refs, ["cycle"]), torch.zeros(0, 2, 5)),
        GraphMemory: (GraphMemory(20, 10, label_wait=3), GraphMemory()),
        Sequence[Model]: ([labelled_model], []),
        Labels: (Labels.of_history(window, DAY_US, 0), Labels.none()),
        ShadowQuery | None: (ShadowQuery({"abc": past}, past, 0.001), None),
        Result: (
            replace(Result.of(scored), unmatched=[Verdict("a1", True, 5, "")]),
            Result(0, Transactions.concat([]), 0, np.zeros(0), unmatched=[]),
        ),
        Shortlist | None: (scored.shortlist(0, []), None),
        list[ScoreDetails]: (scored.details(refs), []),
        Subgraph: (scored.subgraph(refs, snapshot.keys.tolist()), scored.subgraph([], [])),
        Trigger: (Trigger(3, 5), Trigger(-(2**62), 0)),
        list[Window]: ([window, day(1, stragglers=True)], []),
        list[BatchSummary]: (summaries(), []),
        tuple[PollResult, bool]: (
            (PollResult(summaries(), {"in:0": 7}), True),
            (PollResult(), False),
        ),
    }


def test_the_search_finds_the_procedures_of_each_module():
    owners = {name.partition(".")[0] for name in PROCEDURES}
    assert owners >= {"runner", "window", "partitions", "checkpoints", "metrics"}


@pytest.mark.parametrize("name", PROCEDURES)
def test_a_procedures_arguments_and_result_arrive_as_they_were(examples, name):
    procedure = PROCEDURES[name]
    for which, result in enumerate(examples[procedure.result]):
        arguments = tuple(examples[kind][which] for kind in get_args(procedure.arguments))
        assert plain(sent(arguments, procedure.arguments)) == plain(arguments)
        assert plain(sent(result, procedure.result)) == plain(result)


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


def test_a_slice_of_a_table_arrives_without_the_rest():
    table = day(0, *["A>B 5"] * 500).transactions.table
    assert plain(sent(table.slice(3, 2), pa.Table)) == plain(table.slice(3, 2))
    assert len(wire.encode(table.slice(3, 2))) < len(wire.encode(table)) / 10


@pytest.mark.parametrize("unseen", [None, frozenset(), frozenset({"id"})])
def test_an_input_profile_still_adds_up(unseen):
    undecided, senders = Counter(ambiguous_date=2), frozenset("AB")
    profile = InputProfile(
        3, 1, unseen, "'src'", undecided, {"ambiguous_date": "?"}, senders=senders
    )
    assert plain(sent(profile, InputProfile) + profile) == plain(profile + profile)


def test_a_reject_keeps_its_records_bytes():
    arrived, _ = sent(summaries(), list[BatchSummary])
    assert [each.value for each in arrived.outcomes.rejected] == ODD_RECORDS


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Trigger(3, 5), Labels),
        ({"through": "3", "sweep": 5}, Trigger),
        ((1, 2, 3), tuple[int, int]),
        (None, Result),
        ("text", Tensor),
        (7, NDArray[np.int64]),
        (("<i8", [3], bytes(16)), Tensor),
        (("no dtype", [1], bytes(8)), Tensor),
        (b"not Arrow", pa.Table),
        (b"", pa.Table),
        ({"undecided": ["bad_time"]}, InputProfile),
    ],
)
def test_a_message_of_another_type_is_refused(value, expected):
    with pytest.raises(msgspec.DecodeError):
        sent(value, expected)


def test_so_is_one_that_is_cut_short():
    with pytest.raises(msgspec.DecodeError):
        wire.decode(wire.encode(Labels.none())[:-1], Labels)


def test_so_is_a_table_whose_offsets_point_past_its_text():
    data = wire.encode(pa.table({"name": ["abc", "defg"]}))
    offsets, wrong = (np.int32([0, second, 7]).tobytes() for second in (3, 1 << 20))
    with pytest.raises(msgspec.DecodeError, match="offset"):
        wire.decode(data.replace(offsets, wrong), pa.Table)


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
    for value, expected in (pickled, pa.Table), (("O", [1], pickled), np.ndarray):
        with pytest.raises(msgspec.DecodeError):
            sent(value, expected)
    with pytest.raises(NotImplementedError, match="Touch cannot be sent"):
        wire.encode(Touch(path))
    assert not path.exists()
    pickle.loads(pickled)
    assert path.exists()
