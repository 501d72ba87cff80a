"""The workers' communicator, on torch.distributed: collectives, and the leader's calls."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from eddywatch.stream.distributed import wire
from eddywatch.stream.distributed.procedures import (
    Failure,
    Procedure,
    procedure_of,
    procedures_of,
)
from eddywatch.stream.errors import EddywatchError, WorkerLost

Arguments = TypeVarTuple("Arguments")
Value = TypeVar("Value")

_NOTHING = memoryview(b"")


@dataclass(frozen=True)
class _Call:
    """A message from the leader. Without a procedure, it is the last."""

    procedure: str | None = None
    arguments: memoryview = _NOTHING
    may_fail: bool = False
    """Whether the group can go on after an error in it."""

    failure: Failure | None = None


class Communicator:
    """A process group, which must have been initialised.

    Worker 0 leads. It alone decides what happens next, while the others `serve` its calls. Only
    tensors and `wire` messages pass between them, never a pickle. Only one thread may use it at
    a time.

    Args:
        group: Default: all workers. Any other has only the collectives.
        peers: For a follower, the group of all followers, unless it is the only one.
    """

    def __init__(
        self, group: dist.ProcessGroup | None = None, peers: "Communicator | None" = None
    ) -> None:
        self._group, self.peers = group, peers
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self._exposed: dict[str, tuple[Procedure, object]] = {}
        self._sent_bytes, self._is_broken = 0, False

    @property
    def sent_bytes(self) -> int:
        """Of rows and messages, to other workers."""
        return self._sent_bytes + (self.peers.sent_bytes if self.peers else 0)

    # For the leader.

    def call_each(
        self,
        method: Callable[[*Arguments], Value],
        *args: *Arguments,
        own: Callable[[], Value] | None = None,
    ) -> list[Value]:
        """Has every worker call a `remote` method by itself, or the leader `own` in its place.

        Gives all their results by rank, or raises the first one's `EddywatchError`, after which the
        group can go on.
        """
        procedure = procedure_of(method)
        with self._calling(_Call(procedure.name, memoryview(wire.encode(args)), may_fail=True)):
            result, failure = _attempt(own, ()) if own else _attempt(method, args)
            replies = self._gather(_NOTHING)
        if failure:
            raise failure
        return [result, *(_result_in(each, procedure) for each in replies[1:])]

    def call_followers(
        self, method: Callable[[*Arguments], Value], *args: *Arguments
    ) -> list[Value]:
        """Has the others call a `remote` method, and gives their results by rank.

        They may use their `peers`' collectives in it, so any error breaks the group.
        """
        procedure = procedure_of(method)
        with self._calling(_Call(procedure.name, memoryview(wire.encode(args)))):
            replies = self._gather(_NOTHING)
        return [_result_in(each, procedure) for each in replies[1:]]

    def dismiss(self, error: EddywatchError | None = None) -> None:
        """Ends the others' `serve`, with this error if any, unless the group is broken."""
        if not self._is_broken:
            self._broadcast(wire.encode(_Call(failure=Failure.of(error) if error else None)))

    # For the others.

    def expose(self, target: object) -> None:
        """From now on, calls of this object's `remote` methods go to it."""
        self._exposed |= {each.name: (each, target) for each in procedures_of(type(target))}

    def serve(self, on_call: Callable[[], object] = lambda: None) -> None:
        """Answers the leader's calls until it is dismissed."""
        while (call := wire.decode(self._broadcast(_NOTHING), _Call)).procedure:
            on_call()
            self._answer(call)
        if call.failure:
            raise call.failure.error()

    # Collectives: for all workers at once, in the same order on each.

    def sum(self, values: Tensor) -> Tensor:
        values = values.clone(memory_format=torch.contiguous_format)
        with self._noticing_loss():
            dist.all_reduce(values, group=self._group)
        return values

    def count(self, number: int) -> int:
        return int(self.sum(torch.tensor(number)))

    def counts(self, sent: Sequence[int]) -> list[int]:
        """How many rows will come from each worker, given how many go to each."""
        one = [1] * self.size
        return self.all_to_all(torch.tensor(sent), one, one).tolist()

    def all_to_all(
        self, rows: Tensor, sent: Sequence[int], received: Sequence[int], out: Tensor | None = None
    ) -> Tensor:
        """Gives each worker its run of these rows, and returns their runs for us, end to end."""
        out = rows.new_empty(sum(received), *rows.shape[1:]) if out is None else out
        with self._noticing_loss():
            dist.all_to_all_single(out, rows.contiguous(), [*received], [*sent], self._group)
        self._sent_bytes += rows.nbytes // max(len(rows), 1) * (len(rows) - sent[self.rank])
        return out

    @contextmanager
    def all_or_none(self) -> Iterator[None]:
        """All workers raise an error that one meets in here, so that none waits for it in vain."""
        own = None
        try:
            yield
        except EddywatchError as error:
            own = error
        first = next(
            filter(None, self._gather(wire.encode(Failure.of(own)) if own else _NOTHING)), _NOTHING
        )
        if failure := self._broadcast(first):
            raise own or wire.decode(failure, Failure).error()

    def _answer(self, call: _Call) -> None:
        procedure, target = self._exposed[call.procedure or ""]
        args = target, *wire.decode(call.arguments, procedure.arguments)
        result, failure = _attempt(procedure.function, args)
        if failure and not call.may_fail:
            raise failure
        self._gather(wire.encode((failure and Failure.of(failure), wire.encode(result))))

    @contextmanager
    def _calling(self, call: _Call) -> Iterator[None]:
        self._broadcast(wire.encode(call))
        try:
            yield
        except BaseException:  # the others are somewhere in the middle of it
            self._is_broken = True
            raise

    def _broadcast(self, data: wire.Message) -> memoryview:
        """The leader's."""
        with self._noticing_loss():
            dist.broadcast(length := torch.tensor(len(data)), 0)
            buffer = torch.empty(int(length), dtype=torch.uint8) if self.rank else _tensor_of(data)
            if length:
                dist.broadcast(buffer, 0)
        self._sent_bytes += 0 if self.rank else len(data) * (self.size - 1)
        return buffer.numpy().data

    def _gather(self, data: wire.Message) -> list[memoryview]:
        """For the leader, every worker's by rank. The others get nothing."""
        sent = [len(data), *[0] * (self.size - 1)]
        received = self.counts(sent)
        parts = self.all_to_all(_tensor_of(data), sent, received).split(received)
        return [each.numpy().data for each in parts]

    @contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        lost = f"Worker {self.rank} has lost touch with another, which died, hung or was cut off."
        if self._is_broken:
            raise WorkerLost(lost)
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self._is_broken = True
            raise WorkerLost(f"{lost} torch says: {str(error).splitlines()[0]}") from error


def _attempt(function: Callable[..., Any], args: Any) -> tuple[Any, EddywatchError | None]:
    try:
        return function(*args), None
    except EddywatchError as error:
        return None, error


def _result_in(reply: memoryview, procedure: Procedure) -> Any:
    failure, result = wire.decode(reply, tuple[Failure | None, memoryview])
    if failure:
        raise failure.error()
    return wire.decode(result, procedure.result)


def _tensor_of(data: wire.Message) -> Tensor:
    """It shares the data's memory, if that is writable."""
    return torch.from_numpy(np.require(np.frombuffer(data, np.uint8), requirements="W"))
