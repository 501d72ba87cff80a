"""A group of workers on torch.distributed."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from eddywatch.stream.errors import EddywatchError, WorkerLost
from eddywatch.stream.group import Arguments, Group, Value

_KEEP_ALIVE_EVERY_S = 1


class Communicator(Group):
    """The default process group, which must have been initialised."""

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._is_broken = False
        self._called_roll_s = monotonic()
        self.stop = threading.Event()
        """Once it is set on one worker, `keep_alive` sets it on all."""

    def each(
        self, method: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> list[Value]:
        outcomes: list[Any] = self._order(self._alone, method, args, kwargs)
        for outcome in outcomes:
            if isinstance(outcome, EddywatchError):
                raise outcome
        return outcomes

    def together(
        self, method: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Value:
        return self._order(self._jointly, method, args, kwargs)

    def keep_alive(self) -> None:
        if monotonic() - self._called_roll_s > _KEEP_ALIVE_EVERY_S:
            self.together(self._call_roll)

    def dismiss(self, error: EddywatchError | None = None) -> None:
        """Ends the others' `follow`, with this error if any, unless they are past hearing."""
        if not self._is_broken:
            self._broadcast(error)

    def follow(self, *objects: object, heard: Callable[[], object] = lambda: None) -> None:
        """For all but the leader: calls these objects' methods as it says, until dismissed."""
        by_class = {type(each).__name__: each for each in (self, *objects)}
        while (order := self._broadcast(None)) is not None:
            if isinstance(order, EddywatchError):
                raise order
            heard()
            manner, owner, name, args, kwargs = order
            getattr(self, manner)(getattr(by_class[owner], name), args, kwargs)

    def sum(self, values: Tensor) -> Tensor:
        values = values.clone(memory_format=torch.contiguous_format)
        with self._in_step():
            dist.all_reduce(values)
        return values

    def total(self, count: int) -> int:
        return int(self.sum(torch.tensor(count)))

    def all(self, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size
        with self._in_step():
            dist.all_gather_object(values, value)
        return values

    def gather(self, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size
        with self._in_step():
            dist.gather_object(value if self.rank else None, None if self.rank else values, dst=0)
        return [] if self.rank else [value, *values[1:]]

    def counts(self, sent: Sequence[int]) -> list[int]:
        """How many rows will come from each worker, given how many go to each."""
        one = [1] * self.size
        return self.swap(torch.tensor(sent), one, one).tolist()

    def swap(
        self, rows: Tensor, sent: Sequence[int], received: Sequence[int], out: Tensor | None = None
    ) -> Tensor:
        """Gives each worker its run of these rows, and returns their runs for us, end to end."""
        out = rows.new_empty(sum(received), *rows.shape[1:]) if out is None else out
        with self._in_step():
            dist.all_to_all_single(out, rows.contiguous(), list(received), list(sent))
        self.sent_bytes += rows.nbytes // max(len(rows), 1) * (len(rows) - sent[self.rank])
        return out

    def _call_roll(self) -> None:
        self._called_roll_s = monotonic()
        if self.total(int(self.stop.is_set())):
            self.stop.set()

    def _order(self, manner: Callable[..., Any], method: Any, *arguments: Any) -> Any:
        owner = type(method.__self__).__name__
        self._broadcast((manner.__name__, owner, method.__name__, *arguments))
        try:
            return manner(method, *arguments)
        except BaseException:  # the others are somewhere in the middle of it
            self._is_broken = True
            raise

    def _alone(self, method: Callable[..., Any], args: Any, kwargs: Any) -> list[Any]:
        try:
            outcome = method(*args, **kwargs)
        except EddywatchError as error:
            outcome = error
        return self.gather(outcome)

    def _jointly(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return method(*args, **kwargs)

    def _broadcast(self, order: object) -> Any:
        orders = [order]
        with self._in_step():
            dist.broadcast_object_list(orders, src=0)
        return orders[0]

    @contextmanager
    def _in_step(self) -> Iterator[None]:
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
