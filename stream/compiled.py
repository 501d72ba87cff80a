"""Loops that Numba compiles, once for each installation."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.types.misc import unliteral
from numba.extending import intrinsic
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

Function = TypeVar("Function", bound=Callable[..., Any])

AHEAD = 8
"""So many steps of a loop take longer than a read from memory."""

_CACHE_LINE = 64
_PACKAGE = Path(__file__).parents[1]
_SHARED = _PACKAGE / "stream" / "store", _PACKAGE / "models" / "patterns"
"""The folders whose compiled functions others call."""


def compiled(function: Function) -> Function:
    """Compiles a function at its first call, and keeps the machine code in Numba's cache.

    The function runs without Python's global lock, and divides by zero as NumPy does.

    Numba notices a change only in the function's own file, and not in those that it calls. So the
    name in the cache includes a digest of the function's folder, the `_SHARED` ones and this file.
    """
    return _cached(function)


def in_place(function: Function) -> Function:
    """The same for a function that neither makes nor returns an array, and calls none that does.

    It counts no references, which is a fifth of the time of a loop over hash tables.
    """
    return _cached(function, _nrt=False)


def inlined(function: Function) -> Function:
    """The same for a helper of `compiled` functions, which becomes a part of each caller.

    A call that passes arrays counts their references, which would cost more than a step of a walk.
    """
    return cast(Function, numba.njit(function, inline="always", error_model="numpy"))


def _prefetch(_: object, address: Any) -> tuple[Any, Callable[..., None]]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flags = cgutils.voidptr_t, [*map(cgutils.int32_t, (0, 3, 1))]  # read, keep, data
        kind = ir.FunctionType(ir.VoidType(), [pointer, *(each.type for each in flags)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *flags])

    return numba.void(address), emit


prefetch: Callable[[Any], None] = intrinsic(_prefetch)
"""In compiled code, has the processor bring this address into its cache, and does not wait."""


@inlined
def fetch(array: NDArray[Any], at: int, size: int) -> None:
    """`prefetch` for the first so many bytes of an item."""
    start = np.int64(array.ctypes.data) + array.strides[0] * at
    for offset in range(0, size - 1, _CACHE_LINE):
        prefetch(start + offset)
    prefetch(start + size - 1)


def _njit(function: Function, **options: bool) -> Any:
    """Left to itself, Numba compiles a function anew for each constant that a caller gives it."""
    dispatcher: Any = numba.njit(function, error_model="numpy", no_cfunc_wrapper=True, **options)
    typed = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, named: typed([*map(unliteral, given)], named)
    return dispatcher


def _cached(function: Function, **options: bool) -> Function:
    if (file := Path(inspect.getfile(function))).is_file():  # not so in a notebook
        function.__qualname__ += f"_{_digest(file.parent)}"
    dispatcher = _njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # there is no folder to write to, so each start compiles
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


@cache
def _digest(folder: Path) -> str:
    files = (file for each in (folder, *_SHARED) for file in sorted(each.glob("*.py")))
    return xxh3_64_hexdigest(b"".join(map(Path.read_bytes, (Path(__file__), *files))))[:8]
