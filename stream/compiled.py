"""Loops that Numba compiles, once for each installation."""

import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from xxhash import xxh3_64_hexdigest

Function = TypeVar("Function", bound=Callable[..., Any])

_STORE = Path(__file__).parent / "store"


def compiled(function: Function) -> Function:
    """Compiles a function at its first call, and keeps the machine code in Numba's cache.

    The function runs without Python's global lock, and divides by zero as NumPy does.

    Numba notices a change only in the function's own file, and not in those that it calls. So the
    name in the cache includes a digest of the function's folder and of the store.
    """
    function.__qualname__ += f"_{_digest(Path(inspect.getfile(function)).parent)}"
    return cast(Function, numba.njit(function, cache=True, nogil=True, error_model="numpy"))


def inlined(function: Function) -> Function:
    """The same for a helper of `compiled` functions, which becomes a part of each caller.

    A call that passes arrays counts their references, which would cost more than a step of a walk.
    """
    return cast(Function, numba.njit(function, inline="always", error_model="numpy"))


@cache
def _digest(folder: Path) -> str:
    files = sorted([*folder.glob("*.py")]) + sorted(_STORE.glob("*.py"))
    return xxh3_64_hexdigest(b"".join(each.read_bytes() for each in files))[:8]
